"""With no replica answering, a fix to a Service that has its values ships, and the rest waits."""

import contextlib
import json

import pytest

from guard_defaults.api.errors import CannotRunError
from tests.support import knative
from tests.support.api import Refused, attempt, ref
from tests.support.objects import (
    ACTIVATE,
    CONTROLLER,
    GUARDED,
    ON,
    POD_INFO,
    RECORD,
    ROLLOUT,
    URL,
    annotations,
    owned,
    policy,
    revision,
    service,
)
from tests.support.sandbox import hung, metric, stopped
from tests.support.serving import Serving
from tests.support.waiting import eventually
from tests.support.writers import Apply, GetEditPut, Patch, Replace, ServerSideApply

DOWN = r"failed calling webhook.*\.if-guard-defaults-is-down\.ask-your-cluster-admin\."
MINE = {"example.com/mine": "1"}
NEW_IMAGE = [{"op": "add", "path": "/spec/template/spec/containers/0/image", "value": "app:2"}]


@pytest.fixture(scope="module", autouse=True)
def knative_webhook(sandbox):
    with knative.webhook(sandbox):
        yield


def annotated(changes):
    return {"spec": {"template": {"metadata": {"annotations": changes}}}}


def filler(count, size=1):
    return {f"example.com/{number}": "x" * size for number in range(count)}


NEED_A_DECISION = [
    annotated({ACTIVATE: "disable"}),
    annotated({"QPOption.Knative.dev/Guard-Activate-x": "disable"}),
    annotated({"qpopt\u0130on.knative.dev/guard-config-use-crd": "false"}),
    annotated({"guard.knative.dev/enabled": "false"}),
    annotated({URL: "http://mine"}),
    annotated({POD_INFO: None}),
    annotated({RECORD: None}),
    annotated({"example.com/ours": "mine"}),
    annotated(filler(256)),
    {"spec": {"template": {"spec": {"serviceAccountName": "other"}}}},
    {"spec": {"template": {"spec": {"automountServiceAccountToken": False}}}},
    {"metadata": {"annotations": {ROLLOUT: "1"}}},
]


def everyday_writes(cluster, manifest, write):
    """Make each kind of write that is not a deploy. The last one deletes the Service."""
    api, namespace = cluster.api, manifest["metadata"]["namespace"]
    before = api.get(manifest)["spec"]["template"]
    shifted = json.loads(json.dumps(manifest))
    shifted["spec"]["traffic"] = [{"revisionName": "hello-00001", "percent": 100}]
    shifted["metadata"]["labels"] = {"a": "b"}
    write(shifted, "bob")
    api.patch(manifest, {"metadata": {"labels": {"c": "d"}}})
    api.patch(manifest, {"spec": {"traffic": [{"latestRevision": True, "percent": 100}]}})
    api.patch(manifest, {"status": {"observedGeneration": 1}}, "/status")
    assert api.get(manifest)["spec"]["template"] == before
    cluster.client(CONTROLLER).create(service("hello", namespace, kind="Configuration"))
    api.delete(manifest)


@pytest.mark.parametrize("mode", ["Default", pytest.param("Enforce", marks=pytest.mark.oldest)])
def test_a_fix_ships_and_all_that_needs_a_decision_waits(cluster, operator, namespace, mode):
    api, controller = cluster.api, cluster.client(CONTROLLER)
    older = api.create(service("older", namespace))
    cluster.set_policy(**ON, mode=mode, templateAnnotations={"example.com/ours": "1"})
    writers = {w.__name__.lower(): w(cluster) for w in (Apply, ServerSideApply, Patch, GetEditPut)}
    for name, write in writers.items():
        stored = write(service(name, namespace))
    ours = annotations(stored)

    with stopped(operator):
        for name, write in writers.items():
            fixed = write(service(name, namespace, image="app:2", annotations=MINE), "bob")
            assert fixed["spec"]["template"]["spec"]["containers"][0]["image"] == "app:2"
            assert annotations(fixed) == ours | MINE
        # The conditions' cost decides nothing, even at the limit of a template's size.
        for _ in range(2):
            api.patch(stored, annotated(filler(250, 900 + _)))
        api.patch(stored, annotated(dict.fromkeys(filler(250))))

        for write, *arguments in [
            *((api.patch, stored, change) for change in NEED_A_DECISION),
            (api.create, service("new", namespace, annotations=ours)),
            (api.patch, older, NEW_IMAGE),
            (Replace(cluster), service("apply", namespace, image="app:3")),
            (controller.create, revision("bare", namespace)),
            (api.create, revision("by-a-user", namespace, annotations=ours)),
        ]:
            with pytest.raises((Refused, CannotRunError), match=DOWN):
                write(*arguments)

        made = controller.create(revision("settled", namespace, annotations=ours))
        api.patch(made, {"metadata": {"labels": {"a": "b"}}})
        api.delete(made)
        everyday_writes(
            cluster, service("apply", namespace, image="app:2", annotations=MINE), writers["apply"]
        )
        api.apply(policy(**ON, mode=mode))


def test_a_service_without_an_enforced_extension_waits_though_it_has_a_record(
    cluster, operator, namespace
):
    cluster.set_policy(**ON)
    stored = cluster.api.create(service("hello", namespace))
    cluster.set_policy("gate", mode="Enforce", qpoptions={"gate-activate": "enable"})
    with stopped(operator):
        with pytest.raises(Refused, match=DOWN):
            cluster.api.patch(stored, NEW_IMAGE)
        with pytest.raises(Refused, match=DOWN):
            cluster.client(CONTROLLER).create(
                revision("a", namespace, annotations=annotations(stored))
            )


def test_a_fix_serves_and_any_other_revision_waits_behind_the_old_one(cluster, operator, namespace):
    def serves(name):
        return cluster.api.get(service(name, namespace))["status"]["traffic"][0]["revisionName"]

    cluster.set_policy(**ON, mode="Enforce")
    tools = owned(service("tools", namespace), "InferenceService")
    with Serving(cluster, namespace) as serving, contextlib.ExitStack() as outage:
        serving.deploy(service("fix", namespace))
        serving.deploy(tools)
        with serving.paused():
            cluster.api.patch(tools, NEW_IMAGE)
            outage.enter_context(stopped(operator))
        serving.deploy(service("fix", namespace, image="app:2"))
        assert (serves("fix"), serves("tools")) == ("fix-00002", "tools-00001")
        assert "tools-00002" not in serving.revisions()

        outage.close()
        eventually(lambda: serves("tools") == "tools-00002")
        for name in serving.revisions():
            assert serving.revision(name)["metadata"]["annotations"].items() > GUARDED.items()


def test_hung_replicas_hold_a_fix_for_4_s_in_each_configuration(cluster, operator, namespace):
    cluster.set_policy(**ON, mode="Enforce")
    stored = cluster.api.create(service("hello", namespace, revision="hello-a"))
    # A new name makes the entry for traffic wait too, beside the one for Enforce.
    fix = [*NEW_IMAGE, {"op": "add", "path": "/spec/template/metadata/name", "value": "hello-b"}]
    with hung([operator]):
        # The API server gives up on this request before one wait of webhook.timeoutSeconds and
        # another of 4 s would end.
        assert annotations(cluster.api.patch(stored, fix, timeout="13s")) == annotations(stored)


def test_a_deploy_is_one_call_and_other_writes_are_none(cluster, operator, namespace):
    cluster.set_policy(**ON)
    manifest, write = service("hello", namespace), Apply(cluster)
    before = metric(operator, "guard_defaults_reviews_total")
    write(manifest)
    manifest = service("hello", namespace, image="app:2")
    write(manifest)
    everyday_writes(cluster, manifest, write)
    assert metric(operator, "guard_defaults_reviews_total") - before == 2


def test_with_only_an_audit_policy_nothing_is_blocked(cluster, operator):
    cluster.set_policy(**ON, mode="Enforce")
    cluster.set_policy(**ON, mode="Audit")
    with stopped(operator):
        assert cluster.defaults() == {}
        cluster.api.create(revision(), dryRun="All")


def test_no_review_is_answered_before_the_policies_are_loaded(cluster, operator):
    cluster.set_policy(**ON)
    operator.process.stop()
    operator.start()
    answers = []

    def has_answered_often():
        answers.extend(attempt(cluster.defaults) for _ in range(10))
        return answers.count(GUARDED) >= 50

    eventually(has_answered_often)
    for answer in answers:
        assert answer == GUARDED or "failed calling webhook" in answer.message
    assert "finalizers" not in cluster.api.get(ref("GuardDefaults", "cluster"))["metadata"]
