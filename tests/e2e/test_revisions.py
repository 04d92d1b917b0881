"""Every Revision gets its values, also where its template is stored as a tool wrote it."""

import pytest

from tests.support.api import Refused, attempt, ref
from tests.support.deciding import INACTIVE
from tests.support.objects import (
    ACTIVATE,
    CONTROLLER,
    GUARDED,
    INTERVAL,
    MUTATING,
    ON,
    PAUSED,
    RECORD,
    annotations,
    owned,
    policy,
    revision,
    service,
    values,
)
from tests.support.sandbox import metric
from tests.support.waiting import eventually

ENFORCE = ON | {"mode": "Enforce"}


def parents(namespace, **fields):
    return owned(service("hello", namespace, **fields), "InferenceService")


def values_on(obj):
    found = obj["metadata"]["annotations"]
    return {key: found[key] for key in (*GUARDED, INTERVAL) if key in found}


def test_a_parents_service_is_stored_as_written_and_its_revisions_follow_the_policy(team):
    cluster, serving, namespace = team.cluster, team.serving, team.namespace
    cluster.set_policy(**ENFORCE)
    assert serving.deploy(parents(namespace))["spec"]["template"] == service()["spec"]["template"]
    assert values_on(serving.revision("hello-00001")) == GUARDED

    shorthand = {"guard.knative.dev/pod-monitor-interval": "3s"}
    with pytest.raises(Refused, match="no policy sets"):
        serving.deploy(parents(namespace, annotations=shorthand))
    cluster.set_policy(**ON)
    assert annotations(serving.deploy(parents(namespace, annotations=shorthand))) == shorthand
    assert values_on(serving.revision("hello-00002")) == GUARDED | {INTERVAL: "3s"}


def test_a_parents_service_that_was_defaulted_before_waits_for_a_real_change(team):
    cluster, serving, namespace = team.cluster, team.serving, team.namespace
    cluster.set_policy(**ON)
    serving.deploy(service("hello", namespace))

    def parent_writes(**fields):
        with serving.paused():
            wanted, stored = parents(namespace, **fields), team.get("hello")
            wanted["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
            cluster.api.replace(wanted)
        return serving.settled("hello")

    assert values(parent_writes()) == GUARDED
    assert serving.revisions() == ["hello-00001"]
    assert annotations(parent_writes(image="app:2")) == {}
    assert values_on(serving.revision("hello-00002")) == GUARDED


def test_an_inactive_policy_keeps_what_it_gave_and_a_deleted_one_is_warned_of(team):
    cluster, serving, namespace = team.cluster, team.serving, team.namespace
    cluster.set_policy(**ON)
    serving.deploy(parents(namespace))
    serving.deploy(service("plain", namespace))
    cluster.api.apply(policy(**ON, **INACTIVE))
    cluster.wait_for("cluster", "Ready", "False", "APIMissing")

    assert cluster.defaults() == {}
    assert values(serving.deploy(service("plain", namespace, image="app:2"))) == GUARDED
    serving.deploy(parents(namespace, image="app:2"))
    assert values_on(serving.revision("hello-00002")) == GUARDED

    cluster.delete_policies()
    assert values(cluster.api.apply(service("plain", namespace, image="app:3"))) == {}
    assert 'switches Guard off: GuardDefaults "cluster" was deleted' in cluster.api.warnings
    cluster.api.apply(parents(namespace, image="app:3"))
    assert 'switches Guard off: GuardDefaults "cluster" was deleted' in cluster.api.warnings


def test_a_revision_that_knative_makes_again_from_an_older_template_gets_its_values(team):
    cluster, serving = team.cluster, team.serving
    team.deploy("plain")
    team.deploy("out", annotations={ACTIVATE: "disable"})
    cluster.set_policy(**ENFORCE)
    for name, expected in (("plain", GUARDED), ("out", {ACTIVATE: "disable"})):
        cluster.api.delete(serving.revision(f"{name}-00001"))
        assert annotations(serving.settled(name)).keys() <= {ACTIVATE}
        assert values_on(serving.revision(f"{name}-00001")) == expected


def test_a_revision_that_knative_makes_again_keeps_a_value_that_the_team_has_pinned(team):
    cluster, serving = team.cluster, team.serving
    cluster.set_policy(guard={"podMonitorInterval": "5s"})
    team.deploy("follows", "pins")
    team.deploy("pins", annotations={INTERVAL: "5s"})
    cluster.set_policy(guard={"podMonitorInterval": "9s"})
    for name, expected in (("follows", "9s"), ("pins", "5s")):
        cluster.api.delete(serving.revision(f"{name}-00001"))
        serving.settled(name)
        assert values_on(serving.revision(f"{name}-00001")) == {INTERVAL: expected}


def test_knatives_controller_is_reviewed_once_a_revision_and_changes_none_that_is_current(
    team, operator
):
    def reviews(**labels):
        return metric(operator, "guard_defaults_reviews_total", **labels)

    team.cluster.set_policy(**ENFORCE)
    before = reviews(), reviews(webhook="revision", result="allowed")
    team.deploy("hello")
    # The Service is one call for the defaults and one for Enforce.
    assert (reviews(), reviews(webhook="revision", result="allowed")) == (
        before[0] + 3,
        before[1] + 1,
    )
    made = team.serving.revision("hello-00001")["metadata"]["annotations"]
    assert made[RECORD] == annotations(team.get("hello"))[RECORD]


def test_a_restored_revision_gets_its_values_unless_it_contradicts_enforce(cluster, namespace):
    cluster.set_policy(**ENFORCE)
    assert values_on(cluster.api.create(revision("a", namespace))) == GUARDED
    opted_out = revision("b", namespace, annotations={"guard.knative.dev/enabled": "false"})
    with pytest.raises(Refused, match=r'403.*"guard.knative.dev/enabled" is "false"'):
        cluster.api.create(opted_out)
    assert values_on(cluster.client(CONTROLLER).create(opted_out)) == {ACTIVATE: "disable"}


def test_no_template_is_stored_bare_while_revisions_do_not_reach_us(cluster):
    def stored_for_a_parent():
        return values(cluster.api.create(parents("default"), dryRun="All"))

    cluster.set_policy(**ENFORCE)
    assert stored_for_a_parent() == {}
    entries = [
        each for each in cluster.api.get(MUTATING)["webhooks"] if "revision" not in each["name"]
    ]
    cluster.api.patch(
        MUTATING, {"metadata": {"annotations": {PAUSED: "true"}}, "webhooks": entries}
    )
    try:
        # If the edit reaches us between a write's two reviews, Enforce refuses the bare template.
        eventually(lambda: attempt(stored_for_a_parent) == GUARDED)
    finally:
        cluster.api.patch(MUTATING, {"metadata": {"annotations": {PAUSED: None}}})
    eventually(lambda: stored_for_a_parent() == {})


@pytest.mark.oldest
def test_only_an_admins_rollout_is_not_reviewed(cluster, namespace):
    cluster.set_policy(**ENFORCE)
    cluster.api.create(revision("a", namespace))
    role = ref("ClusterRole", f"edits-{namespace}")
    role["rules"] = [{"apiGroups": ["serving.knative.dev"], "resources": ["*"], "verbs": ["*"]}]
    cluster.api.create(role)
    cluster.kubectl(
        "create",
        "rolebinding",
        "team",
        "-n",
        namespace,
        "--user=team",
        f"--clusterrole=edits-{namespace}",
    )

    def takes_guard_off(*flags):
        return cluster.run_kubectl(
            "annotate", "revision", "a", "-n", namespace, f"{ACTIVATE}-", *flags
        )

    as_rollout = "--field-manager=guard-defaults-rollout"
    assert "cannot be taken off" in takes_guard_off().stderr
    eventually(lambda: "cannot be taken off" in takes_guard_off(as_rollout, "--as=team").stderr)
    assert takes_guard_off(as_rollout).returncode == 0
