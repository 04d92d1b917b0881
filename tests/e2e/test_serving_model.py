"""The model of Knative's controller does what the other tests rely on."""

import json

import pytest

from tests.support.api import ref
from tests.support.objects import ACTIVATE, conditions, recorded_review, service
from tests.support.pods import Pods
from tests.support.serving import Serving
from tests.support.waiting import eventually


@pytest.fixture
def serving(sandbox, namespace):
    with Serving(sandbox, namespace) as serving:
        yield serving


def traffic(obj):
    return {target["revisionName"]: target["percent"] for target in obj["status"]["traffic"]}


def test_a_revision_has_the_labels_and_the_owner_that_knative_gives_it(serving, namespace):
    assert traffic(serving.deploy(service("hello", namespace))) == {"hello-00001": 100}
    made = serving.revision("hello-00001")["metadata"]
    real = recorded_review("revision-create-by-controller")["request"]["object"]["metadata"]
    for key, value in real["labels"].items():
        assert key.endswith("UID") or made["labels"][key] == value
    assert made["labels"].keys() == real["labels"].keys()
    assert (
        made["ownerReferences"][0]["uid"] == made["labels"]["serving.knative.dev/configurationUID"]
    )


def test_a_deleted_latest_revision_comes_again_and_a_deleted_service_takes_all(
    sandbox, serving, namespace
):
    hello = serving.deploy(service("hello", namespace))
    sandbox.api.delete(serving.revision("hello-00001"))
    eventually(lambda: serving.revisions() == ["hello-00001"])
    sandbox.api.delete(hello)
    eventually(lambda: not serving.revisions() and not sandbox.api.list("Deployment", namespace))


def test_the_old_revision_keeps_the_traffic_while_a_webhook_fails_closed(
    sandbox, serving, namespace
):
    serving.deploy(service("hello", namespace))
    rule = {"apiGroups": ["serving.knative.dev"], "apiVersions": ["v1"], "resources": ["revisions"]}
    entry = {
        "name": "down.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [rule | {"operations": ["CREATE"]}],
    }
    down = sandbox.api.create(ref("ValidatingWebhookConfiguration", "down") | {"webhooks": [entry]})
    probe = ref("Revision", "probe", namespace) | {"spec": {}}
    create = "create", "--dry-run=server", "--validate=false", "-f", "-"
    eventually(lambda: sandbox.run_kubectl(*create, stdin=json.dumps(probe)).returncode)
    waiting = serving.deploy(service("hello", namespace, image="example.com/app:2"))
    sandbox.api.delete(down)
    assert conditions(waiting)["Ready"]["reason"] == "RevisionFailed"
    assert traffic(waiting) == {"hello-00001": 100}
    eventually(lambda: traffic(serving.settled("hello")) == {"hello-00002": 100})
    assert serving.deployment("hello-00001")["spec"]["replicas"] == 0


@pytest.mark.parametrize("fate", Pods)
def test_a_deployment_follows_its_revision_and_the_old_pods_serve_meanwhile(
    sandbox, serving, namespace, fate
):
    serving.deploy(service("alone", namespace, kind="Configuration"))
    spec = {"traffic": [{"configurationName": "alone", "percent": 100}]}
    serving.deploy(ref("Route", "r", namespace, "serving.knative.dev/v1") | {"spec": spec})
    serving.pods = lambda r: fate if ACTIVATE in r["metadata"]["annotations"] else Pods.RUN
    change = {"metadata": {"annotations": {ACTIVATE: "enable"}}}
    sandbox.api.patch(serving.revision("alone-00001"), change)
    serving.catch_up()
    deployment = serving.deployment("alone-00001")
    assert deployment["spec"]["template"]["metadata"]["annotations"] == {ACTIVATE: "enable"}
    assert deployment["status"]["availableReplicas"] == 1
    is_rolled = deployment["status"].get("updatedReplicas") == deployment["status"]["replicas"]
    assert is_rolled == (fate is Pods.RUN)
    fails = fate in (Pods.REPLICA_FAILURE, Pods.DEADLINE_EXCEEDED)
    assert conditions(serving.revision("alone-00001"))["Ready"]["status"] == str(not fails)
