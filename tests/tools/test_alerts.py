"""Which alerts fire in which situation, as a real Prometheus evaluates their expressions."""

import re
import time

import pytest

from tests.support.guard_service import listening
from tests.support.objects import ROOT
from tests.support.prometheus import ALERTS, RULES, Prometheus

NOW = int(time.time())
DAY = 86400
EXPIRY = 'policy_expiry_timestamp_seconds{policy="(others)"}'


def condition(kind):
    return f'policy_condition{{policy="a",condition="{kind}"}}'


def unguarded(*reasons):
    return {f'unguarded_workloads{{reason="{reason}"}}': 1 for reason in reasons}


WELL = {
    **dict.fromkeys(["ready", "leader"], 1),
    **{condition(kind): 1 for kind in ("Ready", "WebhooksReady", "Counted")},
}
NOT_READY = {condition("Ready"): 0}
CUT_OFF = {condition("WebhooksReady"): 0}
ERRORS = 'reporting_errors_total{loop="counting"}'
REPORTS = "policy_report_write_failures_total"

# The alerts that fire, and the metrics by how many minutes ago they were scraped.
SITUATIONS = {
    "all is well": ("", {0: WELL}),
    "no replica was ever seen": ("Down", {}),
    "the replicas are gone": ("Down", {20: WELL}),
    "no replica is ready": ("Down", {2: WELL | {"ready": 0}}),
    "the API server does not reach them": ("Unreachable", {2: WELL | CUT_OFF}),
    "unguarded by choice": ("", {0: WELL | unguarded("exempt", "opted-out", "excluded")}),
    "unguarded by accident": ("WorkloadsUnguarded", {0: WELL | unguarded("no-token")}),
    "a Revision fails": ("WorkloadsUnknown", {0: WELL | {'workloads{protection="unknown"}': 1}}),
    "an exemption has eight days": ("", {0: WELL | {EXPIRY: NOW + 8 * DAY}}),
    "an exemption has six days": ("ExemptionExpiring", {0: WELL | {EXPIRY: NOW + 6 * DAY}}),
    "a policy is invalid": ("PolicyNotReady", {0: WELL | NOT_READY}),
    "counts are stale": ("CountsStale", {0: WELL | {condition("Counted"): 0}}),
    "reporting fails": ("ReportingFailing", {2: {ERRORS: 1}, 0: WELL | {ERRORS: 2}}),
    "reports are not written": ("PolicyReportsFailing", {2: {REPORTS: 1}, 0: WELL | {REPORTS: 2}}),
    "reporting failed long ago": ("", {30: {ERRORS: 0}, 9: {ERRORS: 2}, 0: WELL | {ERRORS: 2}}),
}


def prefix(situation):
    """Each situation has metric names of its own, so that one Prometheus holds them all."""
    return re.sub(r"\W", "_", situation) + ":"


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    samples = "".join(
        f"{prefix(situation)}{series} {value} {(NOW - 60 * minutes) * 1000}\n"
        for situation, (_, history) in SITUATIONS.items()
        for minutes, metrics in history.items()
        for series, value in metrics.items()
    )

    def answer(connection):
        connection.recv(65536)
        connection.sendall(f"HTTP/1.0 200 OK\r\n\r\n{samples}".encode())

    with listening(answer) as port, Prometheus(tmp_path_factory.mktemp("alerts"), port) as running:
        yield running


@pytest.mark.parametrize("situation", SITUATIONS)
def test_only_the_fitting_alert_fires(prometheus, situation):
    firing = [
        name.removeprefix("GuardDefaults")
        for name, query in ALERTS.items()
        if prometheus.query(query.replace("guard_defaults_", prefix(situation)), time=NOW)
    ]
    assert firing == SITUATIONS[situation][0].split()


def test_the_alerts_and_the_dashboard_read_only_metrics_that_the_manual_lists():
    listed = set(re.findall(r"guard_defaults_\w+", (ROOT / "docs/monitoring.md").read_text()))
    for file in ("alerts.yaml", "dashboard.json"):
        read = re.findall(r"guard_defaults_\w+", (ROOT / "manifests" / file).read_text())
        assert {name.removesuffix("_bucket") for name in read} <= listed


@pytest.mark.parametrize("rule", RULES["groups"][0]["rules"], ids=lambda rule: rule["alert"])
def test_each_runbook_is_a_section_of_the_manual(rule):
    page, anchor = rule["annotations"]["runbook"].split("#")
    headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text(), re.M)
    assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
