"""Whose a value is, and the special cases of an update, beside a model of Knative's webhook."""

import json

import pytest

from tests.support import knative
from tests.support.api import Refused
from tests.support.objects import (
    ACTIVATE,
    CONTROLLER,
    GUARDED,
    INTERVAL,
    RECORD,
    ROLLOUT,
    annotations,
    owned,
    service,
    values,
)
from tests.support.webhook import Webhook
from tests.support.writers import Apply, Helm4, ParentController, Replace, ServerSideApply


@pytest.fixture(scope="module", autouse=True)
def knative_webhook(sandbox):
    with knative.webhook(sandbox):
        yield


def default_interval(cluster, interval):
    cluster.set_policy(guard={"podMonitorInterval": interval})


def annotate(api, obj, **changes):
    return api.patch(obj, {"spec": {"template": {"metadata": {"annotations": changes}}}})


def roll_out(api, obj, value):
    return api.patch(obj, {"metadata": {"annotations": {ROLLOUT: value}}})


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_the_same_file_50_times_changes_nothing_and_shows_no_drift(cluster, namespace, flags):
    default_interval(cluster, "2s")
    manifest = service("hello", namespace)
    cluster.kubectl("apply", *flags, "-f", "-", stdin=json.dumps(manifest))
    stored = cluster.api.get(manifest)
    default_interval(cluster, "9s")

    fifty = "\n".join([json.dumps(manifest)] * 50)
    assert len(cluster.kubectl("apply", *flags, "-f", "-", stdin=fifty).splitlines()) == 50
    diff = cluster.run_kubectl("diff", *flags, "-f", "-", stdin=json.dumps(manifest))
    assert diff.stdout == ""
    assert diff.returncode == 0, diff.stderr
    assert cluster.api.get(manifest)["metadata"]["generation"] == 1
    assert cluster.api.get(manifest)["spec"] == stored["spec"]


@pytest.mark.parametrize("writer", [Apply, ServerSideApply, Helm4, Replace])
def test_naming_the_default_makes_it_the_users(cluster, namespace, writer):
    default_interval(cluster, "2s")
    write = writer(cluster)
    stored = write(service("hello", namespace))
    assert (
        write(service("hello", namespace, annotations={INTERVAL: "2s"}))["spec"] == stored["spec"]
    )

    default_interval(cluster, "9s")
    deployed = write(service("hello", namespace, annotations={INTERVAL: "2s"}, image="app:2"))
    assert annotations(deployed) == {INTERVAL: "2s"}


def test_editing_our_value_makes_it_the_users_and_removing_theirs_brings_ours_back(
    cluster, namespace
):
    default_interval(cluster, "2s")
    stored = cluster.api.create(service("hello", namespace))
    assert annotations(annotate(cluster.api, stored, **{INTERVAL: "7s"})) == {INTERVAL: "7s"}
    assert annotate(cluster.api, stored, **{INTERVAL: None})["spec"] == stored["spec"]


@pytest.mark.parametrize("writer", [Apply, ServerSideApply])
def test_an_export_applied_elsewhere_keeps_following_the_policies(cluster, namespace, writer):
    default_interval(cluster, "2s")
    exported = Apply(cluster)(service("hello", namespace))
    kept = exported["metadata"]["annotations"]
    exported["metadata"] = {"name": "hello", "namespace": cluster.namespace(), "annotations": kept}
    write = writer(cluster)

    default_interval(cluster, "5s")
    stored = write(exported)
    assert values(stored) == {INTERVAL: "5s"}
    default_interval(cluster, "9s")
    assert write(exported)["spec"] == stored["spec"]
    exported["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2"
    assert values(write(exported)) == {INTERVAL: "9s"}


def test_a_damaged_record_is_put_back_and_blocks_no_deploy(cluster, namespace):
    default_interval(cluster, "2s")
    stored = cluster.api.create(service("hello", namespace))
    default_interval(cluster, "9s")
    for damage in ("{", None):
        assert annotate(cluster.api, stored, **{RECORD: damage})["spec"] == stored["spec"]
    deployed = annotate(cluster.api, stored, **{RECORD: "{", "mine": "x"})
    assert values(deployed) == {INTERVAL: "9s", "mine": "x"}


def test_a_named_revision_shifts_traffic_and_takes_defaults_only_with_a_new_name(
    cluster, namespace
):
    default_interval(cluster, "2s")
    stored = cluster.api.create(service("hello", namespace, revision="hello-v1"))
    default_interval(cluster, "9s")

    request = json.loads(json.dumps(stored))
    del request["spec"]["template"]["metadata"]["annotations"]
    request["spec"]["traffic"] = [{"revisionName": "hello-v1", "percent": 100}]
    assert cluster.api.replace(request)["spec"]["template"] == stored["spec"]["template"]
    assert roll_out(cluster.api, stored, "1")["spec"]["template"] == stored["spec"]["template"]
    assert "does nothing for a named Revision" in cluster.api.warnings

    renamed = cluster.api.patch(stored, {"spec": {"template": {"metadata": {"name": "hello-v2"}}}})
    assert values(renamed) == {INTERVAL: "9s"}


def test_rollout_takes_current_defaults_only_when_its_value_is_new(cluster, namespace):
    api = cluster.api
    default_interval(cluster, "2s")
    stored = api.create(service("hello", namespace))
    assert roll_out(api, stored, "1")["metadata"]["generation"] == 1

    default_interval(cluster, "9s")
    for nothing in ("1", None, ""):
        assert roll_out(api, stored, nothing)["metadata"]["generation"] == 1
    rolled = roll_out(api, stored, "2")
    assert (values(rolled), rolled["metadata"]["generation"]) == ({INTERVAL: "9s"}, 2)

    cluster.delete_policies()
    cluster.set_policy("renamed", guard={"podMonitorInterval": "9s"})
    assert roll_out(api, stored, "3")["metadata"]["generation"] == 2


def test_a_service_being_deleted_gets_no_revision_and_can_finish(cluster, namespace):
    manifest = service("hello", namespace, annotations={ACTIVATE: "disable"})
    manifest["metadata"]["finalizers"] = ["example.com/hold"]
    default_interval(cluster, "2s")
    stored = cluster.api.create(manifest)
    cluster.set_policy(mode="Enforce", guard={"enabled": True})
    cluster.api.delete(stored)

    deleting = roll_out(cluster.api, stored, "1")
    assert deleting["spec"] == stored["spec"]
    deleting["metadata"]["finalizers"] = []
    cluster.api.replace(deleting | {"spec": manifest["spec"]})
    assert cluster.api.find(stored) is None


def test_an_owned_configuration_and_the_controllers_writes_are_not_mutated(cluster, namespace):
    default_interval(cluster, "2s")
    configuration = service("hello", namespace, kind="Configuration")
    assert annotations(cluster.api.create(owned(configuration, "Service"), dryRun="All")) == {}
    assert annotations(cluster.client(CONTROLLER).create(configuration)) == {}


def test_the_users_guard_annotations_are_kept_in_step(cluster, namespace):
    write = Apply(cluster)

    def deployed(**short):
        own = {f"guard.knative.dev/{key.replace('_', '-')}": text for key, text in short.items()}
        stored = write(service("hello", namespace, annotations=own | {"mine": "x"}))
        return {k: v for k, v in values(stored).items() if k not in own and k != "mine"}

    assert deployed(enabled="true", pod_monitor_interval="3s") == GUARDED | {INTERVAL: "3s"}
    assert deployed(enabled="true", pod_monitor_interval="4s") == GUARDED | {INTERVAL: "4s"}
    assert deployed(enabled="false") == {ACTIVATE: "disable"}
    assert deployed() == {}
    with pytest.raises(Refused, match='use "true" or "false"'):
        cluster.defaults(annotations={"guard.knative.dev/enabled": "yes"})


def test_a_later_webhooks_annotation_does_not_turn_a_rewrite_into_a_deploy(cluster, namespace):
    def inject(obj, _):
        obj["spec"]["template"]["metadata"].setdefault("annotations", {})["injected"] = "x"

    with Webhook(cluster, "zzz.injector.example.com", inject):
        write, manifest = (
            ParentController(cluster),
            service("hello", namespace, annotations={ACTIVATE: "disable"}),
        )
        stored = write(manifest)
        cluster.set_policy(mode="Enforce", guard={"enabled": True, "podMonitorInterval": "9s"})
        assert write(manifest, "bob")["spec"] == stored["spec"]
