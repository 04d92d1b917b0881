"""Objects to test with, and short ways to read them."""

import json
from pathlib import Path

from tests.support.api import ref

ROOT = Path(__file__).parents[2]

ACTIVATE = "qpoption.knative.dev/guard-activate"
INTERVAL = "qpoption.knative.dev/guard-config-pod-monitor-interval"
URL = "qpoption.knative.dev/guard-config-guard-url"
POD_INFO = "features.knative.dev/queueproxy-podinfo"
RECORD = "guard.security.knative.dev/defaulted"
ROLLOUT = "guard.security.knative.dev/rollout"
PAUSED = "guard.security.knative.dev/paused"
LAST_MODIFIER = "serving.knative.dev/lastModifier"
CONTROLLER = "system:serviceaccount:knative-serving:controller"
CONFIGURATION_NAME = "zz-guard-defaults"
MUTATING = ref("MutatingWebhookConfiguration", CONFIGURATION_NAME)
VALIDATING = ref("ValidatingWebhookConfiguration", CONFIGURATION_NAME)

ON = {"guard": {"enabled": True}}
"""The spec of a policy that switches Guard on."""
GUARDED = {ACTIVATE: "enable", POD_INFO: "enabled"}


def policy(name="cluster", **spec):
    return {
        "apiVersion": "guard.security.knative.dev/v1alpha1",
        "kind": "GuardDefaults",
        "metadata": {"name": name},
        "spec": spec,
    }


def service(
    name="hello",
    namespace="default",
    *,
    annotations=None,
    labels=None,
    image="example.com/app:1",
    kind="Service",
    revision=None,
    **pod,
):
    """A Knative Service or Configuration. `annotations` go on the template, `labels` on itself."""
    template = {"spec": {"containers": [{"image": image}], "enableServiceLinks": False, **pod}}
    metadata = {"annotations": annotations, "name": revision}
    if metadata := {key: value for key, value in metadata.items() if value is not None}:
        template["metadata"] = metadata
    return {
        "apiVersion": "serving.knative.dev/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace} | ({"labels": labels} if labels else {}),
        "spec": {"template": template},
    }


def revision(name="hello-00001", namespace="default", *, annotations=None, labels=None, **pod):
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Revision",
        "metadata": metadata | {"annotations": annotations or {}, "labels": labels or {}},
        "spec": {"containers": [{"image": "example.com/app:1"}], **pod},
    }


def owned(obj, kind, name="hello", uid="made-up"):
    owner = {"apiVersion": "serving.knative.dev/v1", "kind": kind, "name": name, "uid": uid}
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [owner | {"controller": True}]}}


def annotations(obj):
    """All of the template's annotations."""
    return (obj["spec"]["template"].get("metadata") or {}).get("annotations") or {}


def values(obj):
    """The template's annotations without the record."""
    return {key: value for key, value in annotations(obj).items() if key != RECORD}


def conditions(obj):
    return {each["type"]: each for each in obj.get("status", {}).get("conditions", [])}


def recorded_review(name):
    return json.loads((ROOT / "tests" / "reviews" / f"{name}.json").read_text())
