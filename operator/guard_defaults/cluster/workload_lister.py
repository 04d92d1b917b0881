"""The workloads in a scope and the Revisions that serve them, read once for `report`."""

from collections.abc import AsyncIterator, Callable, Iterator
from http import HTTPStatus
from typing import Any

from guard_defaults.api.names import Object
from guard_defaults.cluster import resources
from guard_defaults.cluster.informer import key_of
from guard_defaults.cluster.listers import NotServedError, Scope, list_in_namespaces
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.coverage import transforms
from guard_defaults.coverage.index import Workload, WorkloadIndex
from guard_defaults.knative import PodTemplate, if_tokenless, pod_template_of

# Without these kinds there is no report. Without any other, a part of it is unknown.
_REQUIRED = (resources.SERVICES, resources.CONFIGURATIONS)
# This is the order of WorkloadIndex's arguments, and of the listing. Revisions come last, so that
# it is known by then which of them get traffic.
_TRANSFORMS: dict[Resource, Callable[[Object], transforms.ObjectSummary]] = {
    resources.SERVICES: transforms.workload_of,
    resources.CONFIGURATIONS: transforms.workload_of,
    resources.ROUTES: transforms.route_of,
    resources.REVISIONS: transforms.revision_of,
}


class WorkloadLister:
    """Lists Knative's objects into an index, and keeps only a small summary of each."""

    def __init__(self, cluster: Cluster, scope: Scope, on_read: Callable[[Resource], None]) -> None:
        """`on_read` is called for each object, to show progress."""
        self.revision_pods: dict[str, PodTemplate] = {}
        """The pod template of each Revision that gets traffic, by namespace/name."""
        self.tokenless_accounts: set[str] = set()
        """The ServiceAccounts that give their pods no token, as namespace/name."""
        self.forbidden: set[Resource] = set()
        """The kinds that the user may not list."""
        self.not_served: set[Resource] = set()
        """The kinds that the cluster does not have."""
        self._cluster = cluster
        self._scope = scope
        self._on_read = on_read
        self._summaries: dict[Resource, dict[str, Any]] = {kind: {} for kind in _TRANSFORMS}
        self._index = WorkloadIndex(*self._summaries.values())
        self._in_scope: list[tuple[str, str]] = []
        """The key and the kind of each object that has the scope's names and labels."""

    async def read(self) -> None:
        for resource in _TRANSFORMS:
            await self._read_into_index(resource)
        self._in_scope.sort(key=lambda entry: (*entry[0].split("/"), entry[1]))
        if self._scope.names:
            self._scope.require_names(workload.name for workload in self.workloads())
        accounts = self.list_objects(resources.SERVICE_ACCOUNTS)
        self.tokenless_accounts = {key_of(obj) async for obj in accounts if if_tokenless(obj)}

    def workloads(self) -> Iterator[Workload]:
        """Sorted by namespace, name and kind. Each is built as it is asked for."""
        for key, kind in self._in_scope:
            if workload := self._index.workload(kind, key):
                yield workload

    async def list_objects(
        self, resource: Resource, labels: str | None = None
    ) -> AsyncIterator[Object]:
        """The objects in the scope's namespaces.

        If an optional kind cannot be listed, it is added to `forbidden` or `not_served`.
        """
        try:
            async for obj in list_in_namespaces(self._cluster, resource, self._scope, labels):
                self._on_read(resource)
                yield obj
        except NotServedError:
            if resource in _REQUIRED:
                raise
            self.not_served.add(resource)
        except ApiError as error:
            if resource in _REQUIRED or error.status != HTTPStatus.FORBIDDEN:
                raise
            self.forbidden.add(resource)

    async def _read_into_index(self, resource: Resource) -> None:
        # Which workload a Revision belongs to can depend on objects that lack the scope's labels.
        # So every object is indexed, and a second list tells which ones have those labels.
        labelled = None
        if self._scope.labels:
            labelled = {
                key_of(obj) async for obj in self.list_objects(resource, self._scope.labels)
            }
        async for obj in self.list_objects(resource):
            key = key_of(obj)
            summary = self._summaries[resource][key] = _TRANSFORMS[resource](obj)
            self._index.record_change(resource.kind, key, None)
            if isinstance(summary, transforms.RevisionSummary) and self._index.routes_to(key):
                self.revision_pods[key] = pod_template_of(obj)
            has_labels = labelled is None or key in labelled
            if has_labels and self._scope.includes_name(obj["metadata"]["name"]):
                self._in_scope.append((key, resource.kind))
