"""What `kubectl get gd` and `describe` say."""

import json

import pytest

from guard_defaults.crd import definition as crd
from tests.support import guard_service
from tests.support.api import Refused, ref
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    INTERVAL,
    ON,
    ROLLOUT,
    conditions,
    owned,
    policy,
    service,
)
from tests.support.sandbox import metric, running, stopped
from tests.support.waiting import eventually
from tests.support.webhook import Webhook

KNATIVE_WORKLOADS = "services.serving.knative.dev,configurations"


def status(cluster, name="cluster"):
    return cluster.api.get(ref("GuardDefaults", name)).get("status", {})


def message(cluster, name, condition):
    return conditions({"status": status(cluster, name)})[condition]["message"]


def assert_coverage(cluster, name, **counts):
    def check():
        found = status(cluster, name).get("coverage", {})
        expected = dict.fromkeys(["current", "outdated", "overridden", "violating"], 0) | counts
        totals = {"matched": sum(counts.values()), "unguarded": 0}
        assert {k: v for k, v in found.items() if k != "sample"} == expected | totals
        return found

    return eventually(check, timeout=30)


def test_a_ready_policy_shows_its_conditions_annotations_columns_and_events(cluster):
    cluster.set_policy(guard={"enabled": True, "podMonitorInterval": "2s"})
    stored = cluster.wait_for("cluster", "Counted", "True")
    assert {kind: each["status"] for kind, each in conditions(stored).items()} == {
        "Accepted": "True",
        "RequirementsMet": "True",
        "WebhooksReady": "True",
        "PrerequisitesMet": "Unknown",
        "Counted": "True",
        "Ready": "True",
    }
    assert stored["status"]["annotations"] == GUARDED | {INTERVAL: "2s"}
    assert_coverage(cluster, "cluster")
    header, row = (line.split() for line in cluster.kubectl("get", "gd").splitlines())
    assert " ".join(header) == "NAME MODE READY REASON OUTDATED VIOLATING UNGUARDED"
    assert " ".join(row) == "cluster Default True KnativeConfigNotFound 0 0 0"
    header, row = (line.split() for line in cluster.kubectl("get", "gd", "-owide").splitlines())
    assert " ".join(header) == (
        "NAME MODE PRIORITY READY PREREQUISITES REASON MATCHED OUTDATED "
        "VIOLATING UNGUARDED EXPIRES AGE"
    )
    assert " ".join(row[:8]) == "cluster Default 0 True Unknown KnativeConfigNotFound 0 0"
    eventually(lambda: "Ready is True" in cluster.kubectl("describe", "gd", "cluster"))


def test_a_warning_and_a_lost_key_are_named(cluster):
    misspelt = {"guard-config-use-crds": "true"}
    cluster.api.create(policy("second", guard={"enabled": False}, qpoptions=misspelt))
    assert 'did you mean "use-crd"?' in cluster.api.warnings
    cluster.set_policy("first", **ON)
    conflict = {"key": ACTIVATE, "lostTo": "first"}
    eventually(lambda: status(cluster, "second").get("conflicts") == [conflict])
    assert 'did you mean "use-crd"?' in message(cluster, "second", "Accepted")
    assert "conflicts" not in status(cluster, "first")


@pytest.fixture
def workloads_deleted_afterwards(cluster):
    yield
    cluster.kubectl("delete", KNATIVE_WORKLOADS, "--all", "-A", "--wait=false")


def test_coverage_follows_services_and_policies(cluster, operator, workloads_deleted_afterwards):
    api, namespace = cluster.api, cluster.namespace({"counted": "yes"})
    selected = {"namespaceSelector": {"matchLabels": {"counted": "yes"}}}
    old = [api.create(service(f"old-{n:02}", namespace)) for n in range(12)]
    api.create(owned(service("old-00", namespace, kind="Configuration"), "Service", "old-00"))
    api.create(service("elsewhere", cluster.namespace()))
    cluster.set_policy(**ON, **selected)
    api.create(service("new", namespace, kind="Configuration"))
    api.create(service("off", namespace, annotations={ACTIVATE: "disable"}))

    found = assert_coverage(cluster, "cluster", current=1, outdated=12, overridden=1)
    assert found["sample"] == {
        "outdated": [f"{namespace}/old-{n:02}" for n in range(10)],
        "overridden": [f"{namespace}/off"],
    }
    name = "guard_defaults_policy_workloads"
    eventually(lambda: metric(operator, name, policy="(others)", state="outdated") == 12)

    api.patch(old[0], {"metadata": {"annotations": {ROLLOUT: "1"}}})
    api.delete(old[1])
    cluster.set_policy(**ON, **selected, mode="Enforce")
    assert_coverage(cluster, "cluster", current=2, outdated=10, violating=1)

    api.patch(ref("Namespace", namespace), {"metadata": {"labels": {"counted": None}}})
    assert_coverage(cluster, "cluster", outdated=2)
    cluster.delete_policies()
    eventually(lambda: metric(operator, name) == 0)


def test_the_counts_stay_right_for_what_the_leader_does_not_keep(
    cluster, namespace, workloads_deleted_afterwards
):
    long_option = {"qpoption.knative.dev/guard-config-podname": "x" * 100_000}
    for name, own in {
        "same": {"note": "1"},
        "other": {"note": "2"},
        "too-large-to-keep": long_option | {"note": "1"},
        "no-room": {"filler": "x" * (256 * 1024 - 10)},
    }.items():
        cluster.api.create(service(name, namespace, annotations=own, labels={"tier": name}))
    cluster.set_policy(**ON, mode="Enforce")
    found = assert_coverage(cluster, "cluster", outdated=2, violating=2)
    assert found["sample"]["violating"] == [
        f"{namespace}/no-room",
        f"{namespace}/too-large-to-keep",
    ]

    labelled = {"matchExpressions": [{"key": "tier", "operator": "Exists"}]}
    cluster.set_policy("note", templateAnnotations={"note": "1"}, objectSelector=labelled)
    found = eventually(lambda: status(cluster, "note").get("coverage"))
    assert (found["matched"], found["current"]) == (4, 2)
    assert found["sample"]["overridden"] == [f"{namespace}/other"]


def test_an_exemption_says_which_of_its_workloads_do_not_exist(
    cluster, namespace, workloads_deleted_afterwards
):
    cluster.api.create(service("cart", namespace))
    cluster.set_policy("free", mode="Exempt", workloads=[f"{namespace}/cart", f"{namespace}/crat"])
    warning = f"Check spec.workloads, because no such workload exists: {namespace}/crat."
    eventually(lambda: message(cluster, "free", "Accepted").startswith(warning))
    cluster.api.create(service("crat", namespace, kind="Configuration"))
    eventually(lambda: "crat" not in message(cluster, "free", "Accepted"))


def test_short_of_memory_the_leader_gives_up_counting_and_goes_on_answering(cluster, operator):
    cluster.set_policy(**ON)
    assert_coverage(cluster, "cluster")
    with stopped(operator), running(cluster, f"--memory-limit={64 * 2**20}"):
        stored = cluster.wait_for("cluster", "Counted", "False", "OutOfMemory")
        assert "resources.limits.memory" in conditions(stored)["Counted"]["message"]
        assert "coverage" not in stored["status"]
        cluster.wait_for("cluster", "Ready", "True")
        assert cluster.defaults() == GUARDED
    cluster.wait_for("cluster", "Counted", "True")


def test_a_condition_that_the_operator_no_longer_has_is_removed(cluster):
    cluster.set_policy(**ON)
    stored = cluster.wait_for("cluster", "Counted", "True")
    stale = conditions(stored)["Ready"] | {"type": "OutageSafe"}
    patch = {"status": {"conditions": [*stored["status"]["conditions"], stale]}}
    assert "OutageSafe" in conditions(cluster.api.patch(stored, patch, "/status"))
    eventually(lambda: "OutageSafe" not in conditions({"status": status(cluster)}))


@pytest.fixture
def knative_namespace(cluster):
    """An empty knative-serving, which is emptied again afterwards."""
    cluster.api.apply(ref("Namespace", guard_service.NAMESPACE))
    yield
    cluster.kubectl("delete", "configmaps,services,endpoints", "--all", "-n", "knative-serving")
    guard_service.poll_now(cluster)
    cluster.wait_for("cluster", "PrerequisitesMet", "Unknown", "KnativeConfigNotFound")


def test_prerequisites_follow_knatives_set_up_and_leave_ready_alone(cluster, knative_namespace):
    api = cluster.api
    stock = "gcr.io/knative-releases/knative.dev/serving/cmd/queue@sha256:0"
    guard_service.configure(api, "features", {})
    guard_service.configure(api, "deployment", {"queue-sidecar-image": stock})
    cluster.set_policy(**ON)
    before = conditions(cluster.wait_for("cluster", "PrerequisitesMet", "False", "PodInfoDisabled"))
    assert before["Ready"]["status"] == "True"
    assert cluster.defaults() == GUARDED
    row = cluster.kubectl("get", "gd", "-owide", "--no-headers").split()
    assert row[3:6] == ["True", "False", "PodInfoDisabled"]

    guard_service.configure(api, "features", {"queueproxy.mount-podinfo": "allowed"})
    image = {"queue-sidecar-image": "example.com/queue-with-guard"}
    guard_service.configure(
        api, "deployment", image | {"queue-sidecar-token-audiences": "guard-service"}
    )
    guard_service.poll_now(cluster)
    cluster.wait_for("cluster", "PrerequisitesMet", "False", "GuardServiceMissing")
    guard_service.install(api)
    guard_service.poll_now(cluster)
    after = conditions(cluster.wait_for("cluster", "PrerequisitesMet", "True"))
    assert after["Ready"] == before["Ready"]
    eventually(lambda: "Configured" in [event["reason"] for event in api.list("Event", "default")])


def test_security_guards_own_webhook_is_pointed_out(cluster):
    with Webhook(cluster, "webhook.services.guard.security.knative.dev", lambda *_: None):
        cluster.set_policy(**ON)
        eventually(lambda: "overwrites template annotations" in json.dumps(status(cluster)))


@pytest.fixture
def lax_crd(cluster):
    """The CRD of a later release, whose schema accepts any qpoption and any exemption."""
    lax = crd.definition()
    lax["metadata"]["annotations"]["guard.security.knative.dev/schema-revision"] = "999"
    spec = lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    del spec["properties"]["qpoptions"]["x-kubernetes-validations"]
    del spec["x-kubernetes-validations"]
    cluster.api.apply(lax)
    yield
    cluster.api.apply(crd.definition())


def test_an_invalid_policy_that_got_stored_is_ignored_explained_and_fixable(
    cluster, operator, lax_crd
):
    """The laxer CRD lets it past the schema, and an outage lets it past the webhook."""
    api, bad = cluster.api, policy("bad", priority=9, qpoptions={"guard-activate": "true"})
    cluster.set_policy(**ON)

    def refusal():
        with pytest.raises(Refused) as refused:
            api.create(bad, dryRun="All")
        return refused.value.message

    eventually(lambda: '"policies.guard.security.knative.dev" denied' in refusal())
    assert 'spec.qpoptions[guard-activate]: "true" does not activate' in refusal()
    with stopped(operator):
        api.create(bad)
        nobody = api.create(policy("nobody", mode="Exempt", keepDefaults=False))
        api.apply(crd.definition())

    ready = conditions(cluster.wait_for("bad", "Ready", "False", "InvalidSpec"))["Ready"]
    assert 'spec.qpoptions[guard-activate]: "true" does not activate' in ready["message"]
    cluster.wait_for("nobody", "Ready", "False", "InvalidSpec")
    assert cluster.defaults() == GUARDED
    api.patch(bad, {"metadata": {"labels": {"still": "editable"}}})
    api.delete(nobody)
    api.patch(bad, {"spec": {"qpoptions": {"guard-activate": "disable"}}})
    cluster.wait_for("bad", "Ready", "True")
    assert cluster.defaults() == {ACTIVATE: "disable"}
