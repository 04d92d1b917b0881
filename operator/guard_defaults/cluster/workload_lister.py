"""The workloads in a scope and the Revisions that serve them, read once for a command."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any

from guard_defaults.api.names import ROLLOUT_MANAGER, Object
from guard_defaults.api.unstructured import get, items
from guard_defaults.cluster import resources
from guard_defaults.cluster.informer import key_of
from guard_defaults.cluster.listers import NotServedError, Scope, list_in_namespaces
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.coverage.index import Workload, WorkloadIndex
from guard_defaults.coverage.transforms import Revision, Summarizer
from guard_defaults.knative import if_tokenless
from guard_defaults.policy.policies import PolicySet

# Without these kinds there is no report. Without any other, a part of it is unknown.
_REQUIRED = (resources.SERVICES, resources.CONFIGURATIONS)
# This is the order of WorkloadIndex's arguments, and of the listing. Revisions come last, so that
# their owners are known by then.
_INDEXED = (*_REQUIRED, resources.ROUTES, resources.REVISIONS)


class WorkloadLister:
    """Lists Knative's objects into an index, and keeps only a small summary of each."""

    def __init__(
        self,
        cluster: Cluster,
        scope: Scope,
        on_read: Callable[[Resource], None],
        policies: Iterable[PolicySet],
    ) -> None:
        """`on_read` is called for each object. Only what the `policies` read of one is kept."""
        self.tokenless_accounts: set[str] = set()
        """The ServiceAccounts that give their pods no token, as namespace/name."""
        self.forbidden: set[Resource] = set()
        """The kinds that the user may not list."""
        self.not_served: set[Resource] = set()
        """The kinds that the cluster does not have."""
        self.with_pods: set[str] = set()
        """The Revisions that have a pod available, as namespace/name like the next two sets."""
        self.scaled_to_zero: set[str] = set()
        self.rolled_out: set[str] = set()
        """The Revisions with a value that `rollout` wrote."""
        self._cluster = cluster
        self._scope = scope
        self._on_read = on_read
        self._summarizer = Summarizer()
        for policy_set in policies:
            self._summarizer.learn(policy_set)
        self._summaries: dict[Resource, dict[str, Any]] = {kind: {} for kind in _INDEXED}
        self._index = WorkloadIndex(*self._summaries.values())
        self._revisions_by_owner: defaultdict[str, list[str]] = defaultdict(list)
        self._in_scope: list[tuple[str, str]] = []
        """The key and the kind of each object that has the scope's names and labels."""

    async def read(self) -> None:
        for resource in _INDEXED:
            await self._read_into_index(resource)
        self._in_scope.sort(key=lambda entry: (*entry[0].split("/"), entry[1]))
        if self._scope.names:
            self._scope.require_names(f"{w.namespace}/{w.name}" for w in self.workloads())
        accounts = self.list_objects(resources.SERVICE_ACCOUNTS)
        self.tokenless_accounts = {key_of(obj) async for obj in accounts if if_tokenless(obj)}

    def workloads(self) -> Iterator[Workload]:
        """Sorted by namespace, name and kind. Each is built as it is asked for."""
        for key, kind in self._in_scope:
            if workload := self._index.workload(kind, key):
                yield workload

    def other_revisions(self, workload: Workload) -> list[Revision]:
        """The workload's own Revisions that `Workload.judged` leaves out."""
        keys = self._revisions_by_owner.get(f"{workload.namespace}/{workload.name}", ())
        judged = {revision.name for revision, _ in workload.judged}
        revisions = map(self._index.revision, keys if workload.has_template else ())
        return [
            each for each in revisions if isinstance(each, Revision) and each.name not in judged
        ]

    def note_failure(self, key: str, failure: str) -> None:
        """Count a Revision as one whose new pods fail, though its own status does not say so."""
        summaries = self._summaries[resources.REVISIONS]
        summaries[key] = summaries[key]._replace(failure=failure)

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
            self._summaries[resource][key] = self._summarizer.summarize(resource.kind, obj)
            self._index.record_change(resource.kind, key, None)
            if resource == resources.REVISIONS:
                self._note_revision(key, obj)
            has_labels = labelled is None or key in labelled
            if has_labels and self._scope.includes_name(key):
                self._in_scope.append((key, resource.kind))

    def _note_revision(self, key: str, revision: Object) -> None:
        if owner := self._index.owner_of(key):
            self._revisions_by_owner[owner].append(key)
        if get(revision, "status", "actualReplicas"):
            self.with_pods.add(key)
        elif get(revision, "status", "desiredReplicas") == 0:
            self.scaled_to_zero.add(key)
        managers = (get(entry, "manager") for entry in items(revision, "metadata", "managedFields"))
        if ROLLOUT_MANAGER in managers:
            self.rolled_out.add(key)
