"""The stored workloads that a command looks at."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from guard_defaults.api.names import Object
from guard_defaults.cluster import resources, survey
from guard_defaults.cluster.client import Cluster
from guard_defaults.policy.standing import is_counted


class Scope(NamedTuple):
    namespace: str | None
    """None stands for all."""
    labels: str | None

    def __str__(self) -> str:
        place = f"namespace {self.namespace}" if self.namespace else "any namespace"
        return f"{place} with the labels {self.labels}" if self.labels else place


async def stored_workloads(cluster: Cluster, scope: Scope) -> AsyncIterator[Object]:
    """Services and standalone Configurations, as in a policy's status.coverage."""
    for resource in (resources.SERVICES, resources.CONFIGURATIONS):
        async for obj in survey.listed(cluster, resource, *scope):
            if is_counted(obj):
                obj["metadata"]["managedFields"] = _applied_fields(obj)
                yield obj


def _applied_fields(obj: Object) -> list[Object]:
    """The other entries are much of an object's size, and say nothing of whose a value is."""
    entries = obj["metadata"].get("managedFields") or ()
    return [entry for entry in entries if entry.get("operation") == "Apply"]
