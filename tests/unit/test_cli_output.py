"""What the commands print for programs and auditors, and when they use colour."""

import contextlib
import io
import os
from datetime import UTC, datetime

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from guard_defaults.cli import output
from guard_defaults.cli.files.budget import Budget
from guard_defaults.cli.files.syntax import Parser
from guard_defaults.cli.findings import print_finding
from guard_defaults.cli.output import StatusWord
from guard_defaults.cli.report import formats
from guard_defaults.flags.commands import build_parser
from guard_defaults.flags.shared import kubectl_flags
from guard_defaults.policy.policies import NO_POLICIES
from guard_defaults.policy.strict_traffic import rollback_exemption_command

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


def test_a_printed_command_asks_for_a_kubeconfig_that_came_from_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    arguments = build_parser().parse_args(["report", f"--kubeconfig={tmp_path / 'pipe'}"])
    assert kubectl_flags(arguments) == ["--kubeconfig=YOUR-KUBECONFIG"]


def test_only_our_own_command_gets_a_line_to_itself():
    now = datetime(2030, 1, 2, tzinfo=UTC)
    command = rollback_exemption_command(NO_POLICIES, "shop/cart", now)
    text = f'it has "run: echo a", or "x run: echo b"; or have an admin run: {command}'
    first, second = printed(print_finding, "refused", text).splitlines()
    assert first.endswith("or have an admin run:")
    assert second.strip() == command
