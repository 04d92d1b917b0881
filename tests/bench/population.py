"""The objects of a large cluster, stamped out from a few that a real API server has stored.

There are ten Services a namespace, each with a Configuration, a Route and its Revisions. Each has a
label and an annotation of its own, and every tenth sends some traffic to an unguarded Revision.
"""

import base64
import hashlib
import json
import urllib.request
from itertools import islice

from tests.bench.reviews import GUARD
from tests.support.api import ref
from tests.support.deciding import default, resolution
from tests.support.objects import CONTROLLER, owned, policy, recorded_review, service
from tests.support.workloads import revision_of, route, traffic

PLURALS = "services", "configurations", "routes", "revisions"
_NAME, _PLACE, _TEAM, _UID, _COMMIT = "the-name", "the-place", "the-team", "the-uid", "the-commit"


def team_policy(team):
    selector = {"matchLabels": {"team": str(team)}}
    return policy(
        f"team-{team}", namespaceSelector=selector, templateAnnotations={"team": str(team)}
    )


def samples(sandbox, revisions):
    """The text of each kind of object as stored, with managedFields and status.

    `revisions` is how many a Service has.
    """
    user, knative = sandbox.client(), sandbox.client(CONTROLLER)
    own = {"autoscaling.knative.dev/min-scale": "1", "example.com/commit": _COMMIT}
    manifest = service(_NAME, annotations=own, labels={"app": _NAME})
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    manifest["metadata"]["annotations"] = applied
    recorded = recorded_review("service-create-pass2")["request"]["object"]
    manifest["spec"]["template"]["spec"] = recorded["spec"]["template"]["spec"]
    matched = resolution(
        {"cluster": GUARD, f"team-{_TEAM}": team_policy(_TEAM)["spec"]}, {"team": _TEAM}
    )
    deployed = default(matched, manifest).object
    conditions = [
        {"type": kind, "status": "True", "lastTransitionTime": "2027-01-01T00:00:00Z"}
        for kind in ("Active", "Ready", "ResourcesAvailable")
    ]
    latest = f"{_NAME}-{revisions:05}"

    def stored(obj, shares=None):
        api = user if obj["kind"] == "Service" else knative
        if api is knative:
            labels = {"serving.knative.dev/service": _NAME, "serving.knative.dev/serviceUID": _UID}
            metadata = obj["metadata"] | {"labels": labels | obj["metadata"].get("labels", {})}
            if obj["kind"] == "Configuration":
                del metadata["annotations"]
            obj = obj | {"metadata": metadata}
        status = (traffic(shares)["status"] if shares else {}) | {"conditions": conditions}
        if obj["kind"] in ("Service", "Configuration"):
            status["latestCreatedRevisionName"] = latest
        found = knative.patch(api.create(obj), {"status": status}, "/status")
        api.delete(found)
        found["metadata"] |= {"uid": _UID, "namespace": _PLACE}
        del found["metadata"]["resourceVersion"]
        return json.dumps(found, separators=(",", ":"))

    usual, split = {latest: 100}, {f"{_NAME}-00001": 10, latest: 90}
    routed = owned(route(_NAME), "Service", _NAME, _UID)
    return {
        "services": [stored(deployed, shares) for shares in (split, *[usual] * 9)],
        "configurations": [stored(owned(deployed | {"kind": "Configuration"}, "Service", _NAME))],
        "routes": [stored(routed, shares) for shares in (split, *[usual] * 9)],
        "revisions": [
            stored(revision_of(template, f"{number:05}"))
            for number, template in enumerate([manifest, *[deployed] * (revisions - 1)], 1)
        ],
    }


class Population:
    def __init__(self, samples, services, policies, annotation_bytes=40):
        self.services = services
        self._samples, self._teams = samples, policies - 1
        self._annotation_bytes = annotation_bytes

    def count(self, plural):
        if plural == "namespaces":
            return self.services // 10
        return self.services * self._per_service(plural)

    def _per_service(self, plural):
        return len(self._samples[plural]) if plural == "revisions" else 1

    def text(self, plural, index):
        if plural == "namespaces":
            return json.dumps(self.namespace(index))
        number = index // self._per_service(plural)
        metadata = self.namespace(number // 10)["metadata"]
        unique = hashlib.sha1(str(number).encode()).hexdigest()
        text = self._samples[plural][index % len(self._samples[plural])]
        return (
            text.replace(_NAME, f"storefront-{number:06}")
            .replace(_PLACE, metadata["name"])
            .replace(_TEAM, metadata["labels"]["team"])
            .replace(_UID, unique[:36])
            .replace(_COMMIT, unique * (self._annotation_bytes // len(unique)))
        )

    def namespace(self, number):
        namespace, name = ref("Namespace"), f"tenant-{number:05}"
        labels = {"kubernetes.io/metadata.name": name, "team": str(1 + number % self._teams)}
        return namespace | {"metadata": {"name": name, "labels": labels}}

    def store(self, sandbox):
        """Straight into the sandbox's etcd: so many calls to the API server would take minutes."""
        for number in range(self.count("namespaces")):
            sandbox.api.create(self.namespace(number))
        puts = (
            _put(plural, self.text(plural, index))
            for plural in PLURALS
            for index in range(self.count(plural))
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while batch := list(islice(puts, 100)):
            body = json.dumps({"success": batch}).encode()
            opener.open(f"{sandbox._etcd_url}/v3/kv/txn", body, timeout=60).close()


def _put(plural, text):
    key = "/registry/serving.knative.dev/{}/{namespace}/{name}"
    pair = {"key": key.format(plural, **json.loads(text)["metadata"]), "value": text}
    return {"requestPut": {k: base64.b64encode(v.encode()).decode() for k, v in pair.items()}}
