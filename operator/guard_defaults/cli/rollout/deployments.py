"""What the Revisions' Deployments tell: whether their pods are replaced, and which values work.

A Revision stays Ready while its old pods serve, so only its Deployment shows that new ones fail.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from guard_defaults.api import qpoptions
from guard_defaults.api.names import POD_INFO, SERVING, Object
from guard_defaults.api.unstructured import get, items
from guard_defaults.cluster import listers, resources
from guard_defaults.cluster.listers import Scope
from guard_defaults.connection.client import Cluster
from guard_defaults.knative import Annotations, labels_of, template_annotations
from guard_defaults.policy.normalized import is_active, normalize

_REVISION_LABEL = f"{SERVING}/revision"
_LONGEST_LABEL_VALUE = 63
_MOST_NAMES_IN_A_SELECTOR = 50
_FAILURES = [("ReplicaFailure", "True"), ("Progressing", "False")]


class Setting(NamedTuple):
    """One value on a pod."""

    key: str
    value: str
    is_read: bool
    """False for an option of an extension that is off, which can crash nothing."""


class Deployment(NamedTuple):
    """A Revision's Deployment."""

    values: Annotations
    """The qpoptions and pod info of its pod template."""
    wants_pods: bool
    has_pods: bool
    """Whether any pod is available, be it old or new."""
    is_replacing: bool
    """Whether pods of an earlier template are left, or the status is not about this one yet."""
    failure: str | None

    @classmethod
    def of(cls, obj: Object) -> Self:
        status = obj.get("status") or {}
        is_observed = status.get("observedGeneration") == obj["metadata"]["generation"]
        failures = (
            f"{condition.get('reason')}: {condition.get('message')}"
            for condition in items(status, "conditions")
            if is_observed and (condition["type"], condition["status"]) in _FAILURES
        )
        return cls(
            _extension_values(template_annotations(obj)),
            wants_pods=bool(get(obj, "spec", "replicas")),
            has_pods=bool(status.get("availableReplicas")),
            is_replacing=not is_observed
            or status.get("replicas", 0) > status.get("updatedReplicas", 0),
            failure=next(failures, None),
        )

    def has(self, values: Annotations) -> bool:
        return self.values == _extension_values(values)

    def waits_for(self, values: Annotations) -> str | None:
        """What is missing until its pods have these values, or None if nothing is."""
        if not self.has(values):
            return "Knative has not passed the values to its Deployment"
        if self.is_replacing or (self.wants_pods and not self.has_pods):
            return "its new pods are not ready"
        return None


def _extension_values(annotations: Annotations) -> dict[str, str]:
    prefixes = qpoptions.PREFIX, POD_INFO
    return {key: value for key, value in annotations.items() if key.startswith(prefixes)}


def settings_in(values: Annotations) -> set[Setting]:
    """What a pod that runs with these values proves. What is safe when read is safe unread too."""
    normalized, settings = normalize(values), set()
    for key, value in values.items():
        settings.add(Setting(key, value, is_read=False))
        extension = qpoptions.extension_configured_by(key)
        if extension and is_active(normalized, f"{qpoptions.PREFIX}{extension}-activate"):
            settings.add(Setting(key, value, is_read=True))
    return settings


def settings_among(pods: Iterable[Annotations]) -> set[Setting]:
    # Most pods have one of a few sets of values.
    distinct = {frozenset(values.items()) for values in pods}
    return {setting for pairs in distinct for setting in settings_in(dict(pairs))}


def proven_by(deployments: Iterable[Deployment]) -> set[Setting]:
    """The settings with which some pod is known to run."""
    return settings_among(d.values for d in deployments if d.has_pods and not d.is_replacing)


async def read(cluster: Cluster, scope: Scope, names: Iterable[str] = ()) -> dict[str, Deployment]:
    """By their Revision's namespace/name: all in the scope, or at least those of these names."""
    selector = _REVISION_LABEL
    wanted = sorted(name for name in set(names) if len(name) <= _LONGEST_LABEL_VALUE)
    if 0 < len(wanted) <= _MOST_NAMES_IN_A_SELECTOR:
        selector += f" in ({','.join(wanted)})"
    return {
        f"{obj['metadata']['namespace']}/{labels_of(obj)[_REVISION_LABEL]}": Deployment.of(obj)
        async for obj in listers.list_in_namespaces(cluster, resources.DEPLOYMENTS, scope, selector)
    }
