"""How a workload's Revisions and template compare with the policies of now."""

import pytest

from guard_defaults.coverage.assessment import Assessor
from guard_defaults.policy import revisions
from guard_defaults.policy.policies import Dormant, PolicySet
from tests.support.deciding import policy_set
from tests.support.objects import ACTIVATE, INTERVAL, ON, POD_INFO, owned, service
from tests.support.workloads import deployed, index_of, newest, revision_of, traffic, workloads_of


def sets(value, key="k", **more):
    return {"templateAnnotations": {key: value}, **more}


A1 = {"a": sets("1")}
ELSEWHERE = {"objectSelector": {"matchLabels": {"not": "here"}}}
ENFORCE, AUDIT = {"mode": "Enforce"}, {"mode": "Audit"}
HIDING = {"mode": "Exempt", "keepDefaults": False, "workloads": ["shop/hello"]}

# The policies at the deploy, the user's annotations, the policies now, and the states.
CASES = {
    "deployed under it": (A1, {}, A1, "current", {"a": "current"}),
    "the user has the same value": ({}, {"k": "1"}, A1, "current", {"a": "current"}),
    "older than the policy": ({}, {}, A1, "outdated", {"a": "outdated"}),
    "the value changed": (A1, {}, {"a": sets("2")}, "outdated", {"a": "outdated"}),
    "the policy was only renamed": (A1, {}, {"b": sets("1")}, "current", {"b": "current"}),
    "the user has another value": (A1, {"k": "9"}, A1, "overridden", {"a": "overridden"}),
    "another policy wins": (
        both := A1 | {"b": sets("2", priority=1)},
        {},
        both,
        "current",
        {"a": "overridden", "b": "current"},
    ),
    "only another policy is behind": (
        A1,
        {},
        A1 | {"b": sets("2", "other")},
        "outdated",
        {"a": "current", "b": "outdated"},
    ),
    "it carries a deleted policy's value": (
        A1 | {"gone": sets("2", "other")},
        {},
        A1,
        "outdated",
        {"a": "outdated", "gone": "outdated"},
    ),
    "it is no longer selected": (
        A1,
        {},
        {"a": sets("1", **ELSEWHERE)},
        "outdated",
        {"a": "outdated"},
    ),
    "exempted, and not yet deployed": (
        A1,
        {},
        A1 | {"x": HIDING},
        "outdated",
        {"a": "outdated", "x": "outdated"},
    ),
    "exempted": (
        exempt := A1 | {"x": HIDING},
        {},
        exempt,
        "current",
        {"a": "overridden", "x": "current"},
    ),
    "Enforce would fill it in": (
        {},
        {},
        {"a": sets("1", **ENFORCE)},
        "outdated",
        {"a": "outdated"},
    ),
    "Enforce would refuse it": (
        {},
        {"k": "9"},
        {"a": sets("1", **ENFORCE)},
        "violating",
        {"a": "violating"},
    ),
    "Audit counts a gap": ({}, {}, {"a": sets("1", **AUDIT)}, "unmatched", {"a": "outdated"}),
    "Audit counts a refusal": (
        {},
        {"k": "9"},
        {"a": sets("1", **AUDIT)},
        "unmatched",
        {"a": "violating"},
    ),
    "no policy": ({}, {"k": "9"}, {}, "unmatched", {}),
}


SERVING = traffic({"hello-00001": 100})
GUARD, ENFORCED = {"a": ON}, {"a": ON | ENFORCE}
BARE = service("hello", "shop")


def assessed(policies, *objects, **cluster):
    """The Compliance of the first workload. `policies` is a PolicySet, or specs by name."""
    policies = policies if isinstance(policies, PolicySet) else policy_set(policies)
    workload = workloads_of(index_of(objects, policies))[0]
    return Assessor(policies, {}, **cluster).assess(workload).compliance


def keys(changes):
    return [change.key for change in changes]


@pytest.mark.parametrize("runs", [True, False], ids=["by its Revision", "by its template"])
@pytest.mark.parametrize("name", CASES)
def test_a_workload_gets_a_state_overall_and_under_each_policy(name, runs):
    then, own, now, state, by_policy = CASES[name]
    stored = deployed(then, annotations=own)
    result = assessed(now, *([stored | SERVING, revision_of(stored)] if runs else [stored]))
    assert (result.state, result.by_policy) == (state, by_policy)


@pytest.mark.parametrize("then", [{}, {"a": {"guard": {"podMonitorInterval": "2s"}}}])
def test_after_a_rollout_nothing_is_outdated_though_the_template_is_as_it_was(then):
    stored = deployed(then) | SERVING
    running = revision_of(stored)
    before = assessed(GUARD, stored, running)
    assert before.state == "outdated"

    patch = revisions.annotations_patch(running, before.of_revision("hello-00001").in_place)
    patched = running["metadata"]["annotations"] | patch
    running["metadata"]["annotations"] = {key: value for key, value in patched.items() if value}
    after = assessed(GUARD, stored, running)
    assert (after.state, after.by_policy, after.changes) == ("current", {"a": "current"}, [])
    assert ACTIVATE in keys(after.template_changes)


@pytest.mark.parametrize(
    ("status", "state"),
    [
        (traffic({"hello-00001": 1, "hello-00002": 99}), "outdated"),
        (traffic({"hello-00001": "tag", "hello-00002": 100}), "outdated"),
        (traffic({"hello-00002": 100}), "current"),
        (newest("hello-00001"), "outdated"),
        (newest("hello-00002"), "current"),
        (
            {"status": newest("hello-00001")["status"] | traffic({"hello-00002": 9})["status"]},
            "current",
        ),
    ],
)
def test_the_reachable_revisions_count_or_with_none_the_newest(status, state):
    stored = deployed(GUARD)
    made = revision_of(BARE), revision_of(stored, "00002")
    assert assessed(GUARD, stored | status, *made).state == state


def test_a_tools_service_counts_by_its_revisions_and_never_by_its_bare_template():
    tools = owned(BARE, "InferenceService")
    assert assessed(ENFORCED, tools).state == "current"
    result = assessed(ENFORCED, tools | SERVING, revision_of(deployed(GUARD)))
    assert (result.state, result.template_changes) == ("current", [])
    assert assessed(ENFORCED, tools | SERVING, revision_of(BARE)).state == "outdated"


def test_a_missing_template_annotation_is_outdated_and_is_not_for_rollout():
    result = assessed({"a": ON | sets("1")}, BARE | SERVING, revision_of(BARE))
    (running,) = result.revisions
    assert (keys(running.in_place), keys(running.at_deploy)) == ([POD_INFO, ACTIVATE], ["k"])
    only_that = assessed({"a": ON | sets("1")}, BARE | SERVING, revision_of(deployed(GUARD)))
    assert (only_that.state, keys(only_that.changes)) == ("outdated", ["k"])


def test_an_old_revision_that_opted_out_overrides_the_policy():
    opted_out = revision_of(deployed(GUARD, annotations={ACTIVATE: "disable"}))
    result = assessed(GUARD, deployed(GUARD) | SERVING, opted_out)
    assert (result.state, result.by_policy) == ("overridden", {"a": "overridden"})
    assert result.overridden == [ACTIVATE]


def test_a_value_that_the_team_has_pinned_stays_after_its_policy_is_gone():
    stored = deployed(A1) | SERVING
    manager = {"f:spec": {"f:template": {"f:metadata": {"f:annotations": {"f:k": {}}}}}}
    stored["metadata"]["managedFields"] = [{"operation": "Apply", "fieldsV1": manager}]
    assert assessed({}, stored, revision_of(stored)).changes == []


def test_another_workloads_revision_is_outdated_there_and_not_here():
    other = service("other", "shop")
    routing = deployed(ENFORCED) | traffic({"other-00001": 100})
    result = assessed(ENFORCED, routing, other, revision_of(other))
    assert (result.state, result.revisions[0].lacks_enforced) == ("current", True)
    assert assessed(ENFORCED, other, routing, revision_of(other)).state == "outdated"


@pytest.mark.parametrize("template", [BARE, deployed(GUARD)], ids=["bare", "defaulted"])
def test_what_a_dormant_policy_gave_is_not_outdated(template):
    running = template | newest("hello-00001"), revision_of(deployed(GUARD))
    kept = assessed(PolicySet([], [Dormant("a", 0)]), *running)
    assert (kept.changes, kept.decision.values[ACTIVATE]) == ([], "enable")
    assert assessed({}, *running).state == "outdated"


@pytest.mark.parametrize(
    ("policies", "pod", "state"),
    [
        (ENFORCED, {}, "violating"),
        (ENFORCED, {"serviceAccountName": "hello"}, "current"),
        (ENFORCED, {"automountServiceAccountToken": True}, "current"),
        (GUARD, {}, "current"),
    ],
)
def test_a_tokenless_service_account_violates_enforce(policies, pod, state):
    stored = deployed(GUARD, **pod) | SERVING
    result = assessed(policies, stored, revision_of(stored), tokenless={"shop/default"})
    assert (result.state, result.revisions[0].lacks_enforced) == (state, state == "violating")


def test_an_audit_policy_counts_by_the_revisions_too():
    audit = {"a": {"guard": {"podMonitorInterval": "2s"}} | AUDIT}
    stored = deployed({}, annotations={INTERVAL: "2s"}) | SERVING
    assert assessed(audit, stored, revision_of(stored)).by_policy == {"a": "current"}
    trial = assessed(audit, stored, revision_of(BARE)).trials["a"]
    assert (trial.state, keys(trial.changes)) == ("outdated", [INTERVAL])
