"""The stored workloads that a command looks at."""

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object
from guard_defaults.cluster import resources, survey
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.resources import Resource
from guard_defaults.policy.workloads import owned_by_service


class Scope(NamedTuple):
    namespaces: tuple[str, ...] | None
    """None stands for all, and an empty tuple for none."""
    labels: str | None = None
    names: tuple[str, ...] = ()
    """Only the workloads with these names, if there are any."""
    namespace_labels: str | None = None
    """The selector that chose `namespaces`, if one did."""

    def __str__(self) -> str:
        place = "any namespace"
        if self.namespace_labels:
            place = f"the namespaces that {self.namespace_labels} selects"
        elif self.namespaces:
            place = f"namespace {' or '.join(self.namespaces)}"
        return f"{place} with the labels {self.labels}" if self.labels else place

    def require_names(self, found: Iterable[str]) -> None:
        if missing := sorted(set(self.names).difference(found)):
            raise CannotRunError(f"there is no Service {' or '.join(missing)} in {self}")


async def listed_in(
    cluster: Cluster, resource: Resource, scope: Scope, labels: str | None = None
) -> AsyncIterator[Object]:
    """Objects of any kind in the scope's namespaces. It needs no right outside them."""
    for namespace in (None,) if scope.namespaces is None else scope.namespaces:
        async for obj in survey.listed(cluster, resource, namespace, labels):
            yield obj


async def stored_workloads(cluster: Cluster, scope: Scope) -> AsyncIterator[Object]:
    """The Services and standalone Configurations that can take a deploy."""
    wanted, found = set(scope.names), set()
    for resource in (resources.SERVICES, resources.CONFIGURATIONS):
        async for obj in listed_in(cluster, resource, scope, scope.labels):
            name, deleting = obj["metadata"]["name"], obj["metadata"].get("deletionTimestamp")
            if not (deleting or owned_by_service(obj)) and (not wanted or name in wanted):
                found.add(name)
                obj["metadata"]["managedFields"] = _applied_fields(obj)
                yield obj
    scope.require_names(found)


def _applied_fields(obj: Object) -> list[Object]:
    """The other entries are much of an object's size, and say nothing of whose a value is."""
    entries = obj["metadata"].get("managedFields") or ()
    return [entry for entry in entries if entry.get("operation") == "Apply"]
