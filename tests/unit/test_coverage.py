"""The sums, metrics and PolicyReports that the leader makes of the workloads' results."""

from guard_defaults.controller.coverage import reports
from guard_defaults.controller.coverage.metrics import ProtectionMetrics
from guard_defaults.controller.coverage.tally import Tally, WorkloadResult, coverage_of
from guard_defaults.coverage.protection import Protection

GUARDED = WorkloadResult((("cluster", "current"),), (), Protection("guarded"))
BEHIND = WorkloadResult(
    (("cluster", "current"),), ("cluster",), Protection("partly", ("old-revision",))
)
EXEMPT = WorkloadResult((), ("cluster",), Protection("unguarded", ("exempt", "no-token")))


def test_the_sample_is_refilled_when_a_named_workload_is_mended():
    tally = Tally()
    for number in reversed(range(12)):
        tally.put(f"shop/{number:02}", BEHIND if number % 2 else EXEMPT)
    tally.put("shop/00", GUARDED)
    coverage = coverage_of(tally.by_policy()["cluster"], with_unguarded=True)
    assert (coverage["matched"], coverage["unguarded"]) == (7, 11)
    assert coverage["sample"] == {"unguarded": [f"shop/{number:02}" for number in range(1, 11)]}


def test_the_metrics_count_a_workload_once_and_name_no_namespace():
    tally = Tally()
    for number in range(150):
        tally.put(f"team-{number}/a", EXEMPT)
    tally.put("team-149/b", BEHIND)
    assert [
        (*sample.labels.values(), sample.value)
        for family in ProtectionMetrics(lambda: tally).collect()
        for sample in family.samples
        if sample.value
    ] == [("partly", 1), ("unguarded", 150), ("exempt", 150), ("old-revision", 1)]


async def test_a_policy_report_counts_everything_and_holds_the_worst():
    results = {f"shop/a{number}": GUARDED for number in range(1000)}
    body = await reports.body_of(results | {"shop/z (Configuration)": BEHIND, "shop/y": EXEMPT})
    assert body["summary"] == {"fail": 1, "error": 0, "warn": 0, "skip": 1, "pass": 2001}
    assert len(body["results"]) == reports.MAX_RESULTS
    assert [(r["result"], r["resources"][0]["kind"]) for r in body["results"][:2]] == [
        ("fail", "Configuration"),
        ("skip", "Service"),
    ]


async def test_a_policy_report_does_not_let_guarded_pass_for_blocking():
    guarded = (await reports.body_of({"shop/a": GUARDED}))["results"][0]
    assert (guarded["rule"], guarded["result"]) == ("guarded", "pass")
    assert "does not mean that it blocks" in guarded["message"]
