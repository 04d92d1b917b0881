"""The pure decision, called with plain specs."""

from datetime import UTC, datetime

from guard_defaults.admission.facts import Facts
from guard_defaults.policy import validated, writes
from guard_defaults.policy.strict_traffic import serving_revisions
from guard_defaults.policy.validated import ValidatedPolicy
from tests.support.objects import POD_INFO, RECORD, policy

EVERYONE = {"objectSelector": {"matchExpressions": [{"key": "no", "operator": "DoesNotExist"}]}}
"""The part of an exemption that names all workloads."""
INACTIVE = {"requiredAPIs": [[{"groups": ["no.example.com"], "versions": ["v1"], "kinds": ["A"]}]]}
"""The part of a policy that makes it inactive."""


def spelled_out(short):
    """Annotations from the short keys of the tables of scenarios."""

    def key(text):
        text = text.replace("Q/", "qpoption.knative.dev/").replace("G/", "guard.knative.dev/")
        return {"POD": POD_INFO, "RECORD": RECORD}.get(text, text)

    return {key(name): value for name, value in short.items()}


def policy_set(specs):
    """`specs` maps each policy's name to its spec. A cluster serves none of their required APIs."""
    stored = [ValidatedPolicy.of(policy(name, **spec)) for name, spec in specs.items()]
    assert not any(each.validation.errors for each in stored), [e.validation for e in stored]
    return validated.policy_set(stored, {}, datetime(2000, 1, 1, tzinfo=UTC))


def resolution(specs, namespace_labels=None, labels=None, name=""):
    return policy_set(specs).resolve(namespace_labels or {}, labels or {}, name)


def default(matched, obj, stored=None, **facts):
    return writes.default(writes.Write(matched, obj, stored, **facts))


def check(matched, obj, stored=None, **facts):
    return writes.check(writes.Write(matched, obj, stored, **facts))


class KnownFacts(Facts):
    """A cluster with these policies and objects."""

    def __init__(self, specs, *objects):
        self._policies = policy_set(specs)
        self._objects = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}

    @property
    def policies(self):
        return self._policies

    async def find(self, resource, namespace, name):
        return self._objects.get((resource.kind, name))

    async def reachable_revisions(self, namespace):
        routes = (obj for (kind, _), obj in self._objects.items() if kind == "Route")
        return {name for route in routes for name in serving_revisions(route)}
