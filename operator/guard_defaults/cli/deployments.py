"""What the Revisions' Deployments tell: which values their pods have, and whether they run.

A Revision stays Ready while its old pods serve, so only its Deployment shows that new ones fail.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from guard_defaults import knative
from guard_defaults.api import qpoptions
from guard_defaults.api.names import POD_INFO, SERVING, Object
from guard_defaults.api.unstructured import get, items
from guard_defaults.cluster import listers, resources
from guard_defaults.cluster.listers import Scope
from guard_defaults.connection.client import Cluster
from guard_defaults.knative import Annotations, labels_of, template_annotations

_REVISION_LABEL = f"{SERVING}/revision"
_LONGEST_LABEL_VALUE = 63
_MOST_NAMES_IN_A_SELECTOR = 50
_FAILURES = [("ReplicaFailure", "True"), ("Progressing", "False")]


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
    has_old_pods: bool = False
    """Whether pods of an earlier template are known to be left."""
    token_setting: bool | None = None
    service_account: str = ""
    """As namespace/name."""

    @classmethod
    def of(cls, obj: Object) -> Self:
        status = obj.get("status") or {}
        is_observed = status.get("observedGeneration") == obj["metadata"]["generation"]
        failures = (
            f"{condition.get('reason')}: {condition.get('message')}"
            for condition in items(status, "conditions")
            if is_observed and (condition["type"], condition["status"]) in _FAILURES
        )
        has_old_pods = status.get("replicas", 0) > status.get("updatedReplicas", 0)
        pod = knative.pod_spec_of(obj)
        account = f"{obj['metadata'].get('namespace')}/{knative.service_account_of(pod)}"
        return cls(
            _extension_values(template_annotations(obj)),
            wants_pods=bool(get(obj, "spec", "replicas")),
            has_pods=bool(status.get("availableReplicas")),
            is_replacing=has_old_pods or not is_observed,
            failure=next(failures, None),
            has_old_pods=has_old_pods,
            token_setting=knative.token_setting(pod),
            service_account=account,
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
