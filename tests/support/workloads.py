"""Revisions, Routes and traffic as Knative would store them, and a WorkloadIndex of any objects."""

from guard_defaults.coverage.assessment import Assessor
from guard_defaults.coverage.index import KINDS, WorkloadIndex
from guard_defaults.coverage.transforms import Summarizer
from guard_defaults.policy import writes
from tests.support.deciding import policy_set
from tests.support.objects import annotations, owned, revision, service


def deployed(specs, name="hello", **fields):
    """A Service in the namespace shop, as it is stored after a deploy under these policies."""
    resolution = Assessor(policy_set(specs), {}).resolve("shop", {}, name)
    return writes.default(writes.Write(resolution, service(name, "shop", **fields), None)).object


def revision_of(workload, suffix="00001"):
    """The Revision that Knative makes of a Service's or Configuration's template."""
    name, namespace = workload["metadata"]["name"], workload["metadata"]["namespace"]
    labels = {"serving.knative.dev/configuration": name}
    if workload["kind"] == "Service":
        labels["serving.knative.dev/service"] = name
    made = revision(f"{name}-{suffix}", namespace, annotations=annotations(workload), labels=labels)
    return owned(made | {"spec": workload["spec"]["template"]["spec"]}, "Configuration", name)


def route(name, namespace="default"):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "serving.knative.dev/v1", "kind": "Route", "metadata": metadata}


def traffic(shares):
    """A status. A share that is a word is a tag."""
    targets = [
        {"revisionName": name, "tag" if isinstance(share, str) else "percent": share}
        for name, share in shares.items()
    ]
    return {"status": {"traffic": targets}}


def newest(name):
    """A status that names the Revision which Knative made last, and routes to none."""
    return {"status": {"latestCreatedRevisionName": name}}


def put(index, obj, gone=False):
    """Store or delete an object as an informer would, and return the keys that this affects."""
    kind, key = obj["kind"], "{namespace}/{name}".format(**obj["metadata"])
    old = index.of_kind(kind).pop(key, None)
    if not gone:
        index.of_kind(kind)[key] = index.summarizer.summarize(kind, obj)
    index.record_change(kind, key, old)
    return index.affected(key, old)


def index_of(objects, *policy_sets):
    """It has only the labels and foreign annotations that these PolicySets read."""
    index = WorkloadIndex({}, {}, {}, {})
    index.summarizer = Summarizer()
    for policies in policy_sets:
        index.summarizer.learn(policies)
    for obj in objects:
        put(index, obj)
    return index


def workloads_of(index):
    workloads = (index.workload(kind, key) for kind in KINDS for key in index.of_kind(kind))
    return [workload for workload in workloads if workload]
