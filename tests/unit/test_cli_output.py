"""What the commands print for programs and auditors, and when they use colour."""

import contextlib
import csv
import io
from datetime import UTC, datetime

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from guard_defaults import __version__
from guard_defaults.cli import output
from guard_defaults.cli.files.budget import Budget
from guard_defaults.cli.files.syntax import Parser
from guard_defaults.cli.findings import print_finding
from guard_defaults.cli.output import StatusWord
from guard_defaults.cli.report import formats
from guard_defaults.policy.policies import NO_POLICIES
from guard_defaults.policy.strict_traffic import rollback_exemption_command
from tests.support.objects import ON
from tests.support.reporting import Shop

# Pieces that mean something to YAML, or that PyYAML and kubectl read differently.
PIECES = [*"\n\n\n \t\r#:-|'\"a\x85\u2028\ufeff\x1b\u00e9", "...", "---", "y", "1e3", "~", "<<"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


def printed(function, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        function(*arguments)
    return out.getvalue()


@settings(max_examples=60)
@given(TEXTS, TEXTS)
@example("a\n\n", "a")
@example("a", "\n")
def test_any_text_comes_back_from_yaml_and_json_as_it_was(first, second):
    items = [{"value": first}, {first: second, "last": [second]}]
    trailer = {"cluster": {"context": first}, "version": second}
    for function in (formats.print_yaml, formats.print_json):
        text = printed(function, iter(items), lambda: trailer)
        assert yaml.safe_load(text) == {"items": items, **trailer}
        ((as_kubectl_reads, _, _),) = Parser("report", Budget()).parse(text)
        assert as_kubectl_reads == {"items": items, **trailer}


@pytest.fixture
def exempted():
    exemption = {
        "mode": "Exempt",
        "workloads": ["shop/legacy"],
        "reason": "=SEC-142",
        "expires": "2999-03-01T01:00:00+01:00",
    }
    shop = Shop(cluster=ON, base=exemption)
    shop.deploy("api")
    shop.deploy("legacy")
    return shop


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_saved_report_says_where_it_is_from_and_why_a_workload_is_exempt(exempted, form):
    report = yaml.safe_load(exempted.report("-o", form).out)
    assert report["cluster"] == {"context": "prod", "server": "https://example.com", "uid": "1-2-3"}
    assert report["version"] == __version__
    assert [item["exemption"] for item in report["items"]] == [
        None,
        {
            "name": "base",
            "reason": "=SEC-142",
            "expires": "2999-03-01T00:00:00Z",
            "keepDefaults": False,
        },
    ]


def test_csv_keeps_its_released_columns_and_has_the_evidence_after_them(exempted):
    released = ["namespace", "name", "kind", "state", "traffic", "protection", "unguardedBecause"]
    released += ["guardian", "guardianAction", "detail", "generatedAt"]
    heading, _, legacy = csv.reader(exempted.report("-o", "csv").out.splitlines())
    assert heading[: len(released)] == released
    assert dict(list(zip(heading, legacy, strict=True))[len(released) :]) == {
        "blocking": "false",
        "exemption": "base",
        "exemptionReason": "'=SEC-142",
        "exemptionExpires": "2999-03-01T00:00:00Z",
        "clusterContext": "prod",
        "clusterServer": "https://example.com",
        "clusterUID": "1-2-3",
        "version": __version__,
    }


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-key", "'-key"),
        ('it is "a;=1+1"', 'it is "a;\'=1+1"'),
        ("\t=1\r\n", "\\t=1\\r\\n"),
        ("30%-behind", "30%-behind"),
    ],
)
def test_no_csv_cell_is_a_formula(cell, written):
    assert formats.as_spreadsheet_text(cell) == written


@pytest.mark.parametrize(
    ("is_terminal", "environment", "status"),
    [
        (True, {}, "\x1b[31munguarded\x1b[0m"),
        (True, {"NO_COLOR": ""}, "\x1b[31munguarded\x1b[0m"),
        (True, {"NO_COLOR": "1"}, "unguarded"),
        (True, {"TERM": "dumb"}, "unguarded"),
        (False, {}, "unguarded"),
    ],
)
def test_colour_only_tints_a_status_word_and_only_on_a_terminal(
    monkeypatch, is_terminal, environment, status
):
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in ({"TERM": "xterm"} | environment).items():
        monkeypatch.setenv(name, value)
    file = io.StringIO()
    file.isatty = lambda: is_terminal
    output.table([["failed", StatusWord("unguarded"), "note"]], file=file)
    assert file.getvalue() == f"failed   {status}   note\n"


def test_only_our_own_command_gets_a_line_to_itself():
    now = datetime(2030, 1, 2, tzinfo=UTC)
    command = rollback_exemption_command(NO_POLICIES, "shop/cart", now, keep_defaults=True)
    text = f'it has "run: echo a", or "x run: echo b"; or have an admin run: {command}'
    first, second = printed(print_finding, "refused", text).splitlines()
    assert first.endswith("or have an admin run:")
    assert second.strip() == command
