"""What a Revision's pods do, and how its Deployment and its own status then read."""

import enum

from tests.support.objects import conditions

SERVING = "serving.knative.dev"
# Knative keeps these annotations and labels of a Revision off its pods.
_NOT_FOR_PODS = f"{SERVING}/routes", f"{SERVING}/routingState", "autoscaling.knative.dev/"


class Pods(enum.Enum):
    """What becomes of the pods that are made from a Revision as it is now.

    With any but the first, the pods that ran before a change of the Revision go on serving.
    """

    RUN = enum.auto()
    CRASH = enum.auto()
    """Their queue-proxy exits. Nothing says so until the progress deadline."""
    UNSCHEDULABLE = enum.auto()
    REPLICA_FAILURE = enum.auto()
    """A quota refuses them."""
    DEADLINE_EXCEEDED = enum.auto()
    """They have failed for as long as the progress deadline."""


def deployment_for(revision, replicas, stored):
    """The Deployment's labels, annotations and spec."""
    metadata = revision["metadata"]
    labels, annotations = (
        {k: v for k, v in metadata.get(field, {}).items() if not k.startswith(_NOT_FOR_PODS)}
        for field in ("labels", "annotations")
    )
    selector = {f"{SERVING}/revisionUID": metadata["uid"]}
    labels |= selector | {f"{SERVING}/revision": metadata["name"]}
    pod = {"containers": [{"name": "user-container", "image": _image(revision)}]}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": selector},
        "progressDeadlineSeconds": 600,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0}},
        "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
    }
    # Knative keeps what others, such as the Deployment controller, have put on the Deployment.
    present = stored["metadata"].get("annotations", {}) if stored else {}
    kept = {key: value for key, value in present.items() if "knative.dev/" not in key}
    return {"labels": labels, "annotations": annotations | kept}, spec


def deployment_status(deployment, pods):
    """What Kubernetes' Deployment controller would report."""
    wanted = deployment["spec"]["replicas"]
    found = [_condition("Progressing", "True", "NewReplicaSetAvailable")]
    if pods is Pods.RUN or not wanted:
        total = updated = available = wanted
    else:
        available = deployment.get("status", {}).get("availableReplicas", 0)
        updated = 0 if pods is Pods.REPLICA_FAILURE else 1
        total = available + updated
        found = [_condition("Progressing", "True", "ReplicaSetUpdated")]
        if pods is Pods.REPLICA_FAILURE:
            found.append(_condition("ReplicaFailure", "True", "FailedCreate", "exceeded quota"))
        if pods is Pods.DEADLINE_EXCEEDED:
            message = "ReplicaSet has timed out progressing."
            found = [_condition("Progressing", "False", "ProgressDeadlineExceeded", message)]
    counts = {
        "replicas": total,
        "updatedReplicas": updated,
        "readyReplicas": available,
        "availableReplicas": available,
        "unavailableReplicas": total - available,
    }
    status = {"observedGeneration": deployment["metadata"]["generation"], "conditions": found}
    return status | {name: count for name, count in counts.items() if count}


def revision_status(revision, deployment, pods):
    """What Knative would report."""
    wanted = deployment["spec"]["replicas"]
    available = deployment["status"].get("availableReplicas", 0)
    reported = conditions(deployment)
    ready = {"status": "True"}
    if "ReplicaFailure" in reported or reported.get("Progressing", {}).get("status") == "False":
        cause = reported.get("ReplicaFailure") or reported["Progressing"]
        ready = {"status": "False", "reason": cause["reason"], "message": cause["message"]}
    elif wanted and not available and pods is Pods.UNSCHEDULABLE:
        ready = {"status": "False", "reason": "Unschedulable", "message": "no node has room"}
    elif wanted and not available:
        ready = {"status": "Unknown", "reason": "Deploying"}
    active = {"status": "True"} if wanted else {"status": "False", "reason": "NoTraffic"}
    states = {"ContainerHealthy": {"status": "True"}, "Ready": ready, "ResourcesAvailable": ready}
    found = [{"type": "Active", "severity": "Info"} | active]
    found += [{"type": kind} | state for kind, state in states.items()]
    image = _image(revision)
    digest = image if "@" in image else f"{image.partition(':')[0]}@sha256:{'0' * 64}"
    return {
        "observedGeneration": revision["metadata"]["generation"],
        "conditions": found,
        "containerStatuses": [{"name": "user-container", "imageDigest": digest}],
        "desiredReplicas": wanted,
        "actualReplicas": available,
    }


def _image(revision):
    return revision["spec"]["containers"][0]["image"]


def _condition(kind, status, reason, message=None):
    condition = {"type": kind, "status": status, "reason": reason}
    return condition | ({"message": message} if message else {})
