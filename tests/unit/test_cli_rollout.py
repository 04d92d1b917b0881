"""A rollout's plan, how it is printed, and the cases that a cluster shows only by chance."""

import sys

import pytest

from guard_defaults.api.names import POD_INFO
from guard_defaults.cli.deployments import Deployment
from guard_defaults.cli.rollout import display, plan
from guard_defaults.cli.rollout.proof import proven_by
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.policy import record
from tests.support.command import run, unwrapped
from tests.support.deciding import policy_set
from tests.support.objects import ACTIVATE, GUARDED, INTERVAL, ON, RECORD, URL, service
from tests.support.workloads import index_of, revision_of, traffic, workloads_of

EXEMPT = {"mode": "Exempt", "priority": 5, "workloads": ["default/a"]}
HIDING = EXEMPT | {"keepDefaults": False}
TUNED = {"guard": {"enabled": True, "podMonitorInterval": "2s"}}


def ours(values):
    """The values, with the record that a policy gave them."""
    entries = {key: record.Entry(value, record.FromPolicy("on")) for key, value in values.items()}
    return values | {RECORD: record.write(entries)}


def running(values=None, **fields):
    return Deployment(values or {}, True, True, False, None)._replace(**fields)


def step_for(specs, annotations=None, include=(), name="a", namespace="default", has_pods=False):
    """The step for a Service's one Revision."""
    obj = service(name, namespace, annotations=annotations) | traffic({f"{name}-00001": 100})
    (workload,) = workloads_of(index_of([obj, revision_of(obj)]))
    planner = plan.Planner({f"{namespace}/{name}-00001"} if has_pods else (), (), (), include)
    assessment = Assessor(policy_set(specs), {}).assess(workload)
    return next(planner.steps(workload, assessment, []))


def outcome(step):
    return " ".join([step.result, *step.reasons, *step.warnings])


@pytest.mark.parametrize("flags", [[""], ["-n", ""], ["-n", "a,"], ["--namespace-selector", " "]])
def test_an_empty_name_is_refused_before_it_can_widen_a_rollout(flags):
    with pytest.raises(SystemExit, match="2"):
        run("rollout", "--yes", "--kubeconfig=/nowhere", *flags)


@pytest.mark.parametrize("flag", ["--selector", "--from-policy"])
def test_a_blank_filter_is_refused_before_it_can_widen_a_rollout(flag):
    assert f"{flag} is empty" in run("rollout", "--yes", "--kubeconfig=/nowhere", flag, " ").err


@pytest.mark.parametrize(
    ("specs", "reason"),
    [
        ({}, "switch-off"),
        ({"on": {"guard": {"enabled": False}}}, "switch-off"),
        ({"on": ON, "free": HIDING}, "exempt"),
        # The exemption is not the cause if the policy is gone as well.
        ({"free": HIDING}, "switch-off"),
    ],
)
def test_an_extension_is_switched_off_only_if_the_cause_is_included(specs, reason):
    other = {"switch-off": "exempt", "exempt": "switch-off"}[reason]
    assert outcome(step_for(specs, ours(GUARDED), [other])) == f"skipped {reason}"
    assert outcome(step_for(specs, ours(GUARDED), [reason])) == "planned switches-off"


@pytest.mark.parametrize(
    ("specs", "annotations", "expected"),
    [
        ({"on": ON, "free": EXEMPT}, None, "skipped exempt"),
        ({"on": TUNED, "free": EXEMPT}, ours(GUARDED), "planned"),
        ({"on": ON | {"priority": 9}, "free": EXEMPT}, None, "planned"),
        ({"on": ON, "free": HIDING}, None, "ready"),
    ],
)
def test_an_exempt_workload_is_not_given_an_extension_but_takes_other_changes(
    specs, annotations, expected
):
    assert outcome(step_for(specs, annotations)) == expected


@pytest.mark.parametrize(
    ("spec", "own", "expected"),
    [
        (ON, {ACTIVATE: "disable"}, "ready"),
        (ON, {ACTIVATE: "true"}, "skipped violating"),
        (ON | {"mode": "Enforce"}, {ACTIVATE: "disable"}, "skipped violating"),
        (ON | {"mode": "Enforce"}, {URL: "https://elsewhere"}, "planned violating"),
        ({"templateAnnotations": {"a": "b"}}, None, "ready"),
    ],
)
def test_a_teams_own_value_stays_and_is_named_if_a_deploy_would_be_refused(spec, own, expected):
    assert outcome(step_for({"on": spec}, own)) == expected


def test_only_a_pod_that_reads_a_value_proves_it():
    step = step_for({"on": TUNED}, ours(GUARDED))
    tuned = GUARDED | {INTERVAL: "2s"}
    assert step.needs_proof_of <= proven_by([running(tuned)])
    for no_proof in [
        running(GUARDED),
        running(tuned | {ACTIVATE: "disable"}),
        running(tuned | {POD_INFO: "disabled"}),
        running(tuned, token_setting=False),
        running(tuned, service_account="default/bare"),
        running(tuned, has_pods=False),
        running(tuned, is_replacing=True),
    ]:
        assert not step.needs_proof_of <= proven_by([no_proof], {"default/bare"})


def test_switching_an_extension_on_needs_proof_of_our_options_but_not_of_the_teams():
    with_ours = step_for({"on": TUNED}, ours({INTERVAL: "2s"}))
    with_theirs = step_for({"on": TUNED}, {INTERVAL: "7s"})
    proven = proven_by([running(GUARDED)])
    assert (with_ours.needs_proof_of <= proven, with_theirs.needs_proof_of <= proven) == (
        False,
        True,
    )
    assert not step_for({}, ours(GUARDED), ["switch-off"]).needs_proof_of


def test_a_status_about_an_earlier_template_is_neither_success_nor_failure():
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
    counts = dict.fromkeys(["replicas", "updatedReplicas", "availableReplicas"], 1)
    deployment = Deployment.of(
        {
            "metadata": {"generation": 2},
            "spec": {"replicas": 1, "template": {"metadata": {"annotations": GUARDED}}},
            "status": {"observedGeneration": 1, "conditions": [failure], **counts},
        }
    )
    assert (deployment.waits_for(GUARDED), deployment.failure) == (
        "its new pods are not ready",
        None,
    )


def test_a_new_failure_stops_every_namespace_and_an_old_one_its_own():
    here, there, new = (step_for({"on": ON}, namespace=name) for name in ("x", "y", "x"))
    old = step_for({"on": ON}, ours(GUARDED), namespace="x", has_pods=True)
    new.result = old.result = "failed"
    assert plan.startable([here, there, old], 1) == [there]
    assert plan.startable([here, there, new], 1) == []
    assert plan.startable([here, there, new, old], 2) == [there]


def test_the_plan_counts_the_pods_to_replace_and_gives_each_change_and_reason_once(capsys):
    specs = {"on": TUNED, "free": EXEMPT}
    steps = [
        step_for(specs),
        step_for(specs, name="b", has_pods=True),
        step_for(specs, ours(GUARDED), name="c", has_pods=True),
        step_for(specs, name="d"),
    ]
    display.show_plan(steps, sys.stdout)
    assert unwrapped(capsys.readouterr().out) == unwrapped(f"""
        The pods of 2 Revisions will be replaced:
          default/b-00001, default/c-00001
        1 Revision with no pods will be changed:
          default/d-00001
        Changes to annotations:
          add features.knative.dev/queueproxy-podinfo: "enabled" (only default/b-00001,
            default/d-00001)
          add {ACTIVATE}: "enable" (only default/b-00001, default/d-00001)
          add {INTERVAL}: "2s"
        1 skipped: exempt, and guard would be switched on (to go ahead, add --include exempt)
          default/a-00001
    """)
