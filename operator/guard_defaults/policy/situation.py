"""The policies and namespaces that a command decides with, from a cluster or from files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from guard_defaults.api import names
from guard_defaults.api.names import NAMESPACE_NAME, Object
from guard_defaults.policy import workloads
from guard_defaults.policy.policies import NOTHING, PolicySet, Resolution
from guard_defaults.policy.selectors import Labels, Selector, Term
from guard_defaults.policy.standing import Standing, Stored, standing
from guard_defaults.policy.workloads import PodTemplate

USUALLY_EXCLUDED = ("kube-system", names.KNATIVE_NAMESPACE, names.APP)
USUALLY_REVIEWED = Selector((Term(NAMESPACE_NAME, "NotIn", frozenset(USUALLY_EXCLUDED)),))


@dataclass(frozen=True)
class Situation:
    policies: PolicySet
    namespaces: Mapping[str, Labels]
    reviewed: Selector | None = None
    """The namespaces whose deploys reach the operator. None: unknown, so the usual ones."""
    idle: Mapping[str, str] = field(default_factory=dict)
    """Why each invalid or inactive policy is not in force."""

    def labels(self, namespace: str) -> Labels:
        return {**self.namespaces.get(namespace, {}), NAMESPACE_NAME: namespace}

    def exclusion(self, namespace: str) -> str | None:
        """Why the operator never sees this namespace's deploys, if it does not."""
        term = (self.reviewed or USUALLY_REVIEWED).unmet(self.labels(namespace))
        if term is None:
            return None
        if self.reviewed is None:
            return "the namespace is taken to be excluded, as it is by default"
        if (term.key, term.operator) == (NAMESPACE_NAME, "NotIn"):
            return "the namespace is excluded"
        return f"the namespace is excluded: the operator's webhook asks for {term}"

    def resolve(self, namespace: str, labels: Labels, name: str) -> Resolution:
        if self.exclusion(namespace):
            return NOTHING
        return self.policies.resolve(self.labels(namespace), labels, name)


class Assessment(NamedTuple):
    resolution: Resolution
    standing: Standing
    exclusion: str | None


def assess(situation: Situation, obj: Object) -> Assessment:
    namespace = obj["metadata"]["namespace"]
    exclusion = situation.exclusion(namespace)
    resolution = situation.resolve(
        namespace, workloads.labels_of(obj), workloads.workload_name(obj)
    )
    # No deploy changes an excluded template, not even to withdraw what we once added.
    stored = Stored(PodTemplate({}, True), {}) if exclusion else Stored.of(obj)
    return Assessment(resolution, standing(resolution, stored), exclusion)
