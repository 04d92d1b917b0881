"""What an auditor can tell from a saved report alone."""

import csv

import pytest
import yaml

from guard_defaults import __version__
from tests.support.objects import ACTIVATE, ON
from tests.support.reporting import BLOCKING, Shop

ENFORCE = ON | {"mode": "Enforce"}
EXEMPTION = {"mode": "Exempt", "workloads": ["shop/a"], "reason": "SEC-142"}
ENDED = EXEMPTION | {"expires": "2029-01-01T00:00:00Z"}


def saved(shop):
    """The only workload, as JSON and as CSV."""
    (line,) = csv.DictReader(shop.report("-o", "csv").out.splitlines())
    return shop.report("-o", "json").by_name["a"], line


@pytest.mark.parametrize(
    ("policies", "mode"),
    [
        ({"cluster": ENFORCE}, "Enforce"),
        ({"cluster": ON}, "Default"),
        ({"cluster": ON | {"mode": "Audit"}}, "Audit"),
        ({"cluster": ENFORCE, "free": EXEMPTION}, "Default"),
        ({"cluster": ENFORCE, "free": ENDED}, "Enforce"),
        ({"cluster": ENFORCE, "free": EXEMPTION | {"keepDefaults": False}}, None),
        ({"cluster": ON, "b": {"mode": "Enforce", "templateAnnotations": {"a": "b"}}}, "Default"),
        ({}, None),
    ],
)
def test_it_says_whether_a_workload_may_opt_out(policies, mode):
    shop = Shop(**policies)
    shop.deploy("a")
    item, line = saved(shop)
    assert item["guardPolicy"] == (mode and {"name": "cluster", "mode": mode})
    assert (line["guardPolicy"], line["guardMode"]) == (("cluster", mode) if mode else ("", ""))


@pytest.mark.parametrize(
    ("deploy", "action"),
    [
        ({"annotations": {ACTIVATE: "disable"}}, "none"),
        ({"automountServiceAccountToken": False}, "none"),
        ({"shares": []}, "none"),
        ({"shares": [0, 100]}, "unknown"),
    ],
)
def test_it_shows_no_guardian_where_guard_is_not_known_to_run(deploy, action):
    shop = Shop(cluster=ON)
    shop.deploy("a", **deploy)
    shop.guardian("a", BLOCKING)
    item, line = saved(shop)
    assert item["guardian"] == {"name": None, "action": action}
    assert (line["guardian"], line["guardianAction"]) == ("", action)


@pytest.mark.parametrize("policy", [ON, ENFORCE])
def test_it_names_an_expired_exemption_for_as_long_as_the_workload_uses_it(policy):
    shop = Shop(cluster=policy, free=EXEMPTION)
    shop.deploy("a", annotations={ACTIVATE: "disable"})
    assert saved(shop)[0]["expiredExemption"] is None

    shop.policies["free"] = ENDED
    item, line = saved(shop)
    assert item["exemption"] is None
    assert item["expiredExemption"] == {
        "name": "free",
        "reason": "SEC-142",
        "expires": "2029-01-01T00:00:00Z",
        "keepDefaults": True,
    }
    columns = "expiredExemption", "expiredExemptionReason", "expiredExemptionExpires"
    assert [line[column] for column in columns] == ["free", "SEC-142", "2029-01-01T00:00:00Z"]
    assert 'shop/a was exempt by free, until 2029-01-01T00:00:00Z: "SEC-142"' in shop.report().out
    assert shop.report("--fail-on=unguarded", "--allow-exceptions").code == 1

    shop.deploy("a")
    assert saved(shop)[0]["expiredExemption"] is None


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
            "keepDefaults": True,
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
        "guardPolicy": "cluster",
        "guardMode": "Default",
        "expiredExemption": "",
        "expiredExemptionReason": "",
        "expiredExemptionExpires": "",
        "blocksFrom": "",
    }
