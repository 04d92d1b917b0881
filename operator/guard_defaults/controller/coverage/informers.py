"""The informers behind the leader's count of workloads, and the queue of changes to count.

The count has two parts. Whether a template complies needs only Services and Configurations. A
workload's *protection*, whether Security-Guard runs on the Revisions that get its traffic, also
needs Routes, Revisions and ServiceAccounts.
"""

import contextlib
from functools import partial
from typing import Any

from guard_defaults.api.conditions import Condition, false, unknown
from guard_defaults.api.names import Object
from guard_defaults.cluster import resources
from guard_defaults.cluster.informer import Informer, key_of
from guard_defaults.cluster.loops import run_together
from guard_defaults.cluster.policy_cache import PolicyCache
from guard_defaults.connection.client import Cluster
from guard_defaults.coverage import transforms
from guard_defaults.coverage.index import WorkloadIndex
from guard_defaults.coverage.transforms import MalformedObject, ObjectSummary, WorkloadSummary


class WorkloadInformers:
    """Runs an informer for each of Knative's four kinds, and keeps a WorkloadIndex over them.

    It also listens to the informers of namespaces and ServiceAccounts, which every replica runs.
    """

    def __init__(self, cluster: Cluster, policy_cache: PolicyCache) -> None:
        self.services = services = Informer(cluster, resources.SERVICES, transforms.workload_of)
        configurations = Informer(
            cluster, resources.CONFIGURATIONS, self._summarize_configuration, beside=services
        )
        routes = Informer(cluster, resources.ROUTES, transforms.route_of, beside=services)
        revisions = Informer(cluster, resources.REVISIONS, transforms.revision_of, beside=services)
        accounts = policy_cache.tokenless

        self._knative: list[Informer[Any]] = [services, configurations, routes, revisions]
        self._shared: list[Informer[Any]] = [policy_cache.namespaces, accounts]
        self._essential: list[Informer[Any]] = [services, configurations]
        self._for_protection: list[Informer[Any]] = [routes, revisions, accounts]

        self.index = WorkloadIndex(*(informer.items for informer in self._knative))
        self.triggers = [informer.changed for informer in (*self._knative, *self._shared)]
        self._changed_keys: set[str] | None = None
        """None until the first count, which reads every object anyway."""
        self._changed_namespaces: set[str] = set()

    @property
    def synced(self) -> bool:
        """Whether the essential informers have synced, and each other has synced or failed."""
        have_tried = all(informer.synced or informer.failure for informer in self._for_protection)
        return have_tried and all(informer.synced for informer in self._essential)

    @property
    def unreadable_kinds(self) -> frozenset[str]:
        """The kinds that cannot be read, among those that only the protection needs."""
        failing = filter(_is_failing, self._for_protection)
        return frozenset(informer.resource.kind for informer in failing)

    @property
    def problem(self) -> Condition | None:
        """The condition Counted if an informer keeps it from being True, or else None."""
        failing = list(filter(_is_failing, (*self._essential, *self._for_protection)))
        if not failing:
            if any(informer.synced and not informer.fresh for informer in self._knative):
                return unknown("Counting", "Wait a moment, because the cluster is being read again")
            return None
        first = failing[0]
        effect = "the counts are stale" if first in self._essential else "unguarded is left out"
        if forbidden := [informer.resource.plural for informer in failing if informer.forbidden]:
            fix = f"Grant the operator list and watch on {', '.join(forbidden)}"
            return false("Forbidden", f"{fix}, because without that {effect}")
        fix = f"Check that the API server can list {first.resource.plural}"
        return false("CannotRead", f"{fix}, because {effect} after this error: {first.failure}")

    def take_changes(self) -> tuple[set[str], set[str]]:
        """Empty the queue: the keys, and the whole namespaces, whose workloads may have changed."""
        keys, namespaces = self._changed_keys or set(), self._changed_namespaces
        self._changed_keys, self._changed_namespaces = set(), set()
        return keys, namespaces

    async def run(self) -> None:
        with contextlib.ExitStack() as stack:
            for informer in self._knative:
                listener = partial(self._on_knative_change, informer.resource.kind)
                stack.enter_context(informer.subscribed(listener))
            for informer in self._shared:
                stack.enter_context(informer.subscribed(self._on_namespace_change))
            await run_together(*(informer.run(contained=True) for informer in self._knative))

    def _summarize_configuration(self, obj: Object) -> WorkloadSummary | MalformedObject:
        """Most Configurations repeat their Service's annotations, which need be kept only once."""
        summary, service = transforms.workload_of(obj), self.services.items.get(key_of(obj))
        if isinstance(summary, WorkloadSummary) and isinstance(service, WorkloadSummary):
            return summary.sharing_annotations_with(service)
        return summary

    def _on_knative_change(self, kind: str, key: str, old: ObjectSummary | None) -> None:
        self.index.record_change(kind, key, old)
        if self._changed_keys is not None:
            self._changed_keys |= self.index.affected(key, old)

    def _on_namespace_change(self, key: str, _old: object) -> None:
        """A namespace's labels, or one of its ServiceAccounts, can affect any workload in it."""
        self._changed_namespaces.add(key.partition("/")[0])


def _is_failing(informer: Informer[Any]) -> bool:
    """A forbidden list or watch counts at once, and any other error once the cache is stale."""
    return informer.forbidden or (informer.failure is not None and not informer.fresh)
