"""The informers behind the leader's count of workloads, and the queue of changes to count.

Services and Configurations are essential. Without Routes or Revisions, the count goes by the
templates, and cannot tell on which workloads Security-Guard runs.
"""

import contextlib
from functools import partial
from typing import Any

from guard_defaults.api.conditions import Condition, false, unknown
from guard_defaults.api.unstructured import MalformedError
from guard_defaults.cluster import resources
from guard_defaults.cluster.informer import Informer
from guard_defaults.cluster.loops import run_together
from guard_defaults.cluster.policy_cache import PolicyCache
from guard_defaults.connection.client import Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.coverage.index import KINDS, NO_VALUES, Workload, WorkloadIndex
from guard_defaults.coverage.transforms import TOO_LARGE, ObjectSummary, Summarizer
from guard_defaults.policy.ownership import StoredTemplate

MAX_EXCESS_BYTES = 2048
MAX_READS = 16
"""The Revisions of one workload that are read again. Each can have 256 KiB of annotations."""


class WorkloadInformers:
    """Runs an informer for each of Knative's four kinds, and keeps a WorkloadIndex over them.

    It also listens to the informers of namespaces and ServiceAccounts, which every replica runs.
    """

    def __init__(self, cluster: Cluster, policy_cache: PolicyCache) -> None:
        self.summarizer = Summarizer(MAX_EXCESS_BYTES)
        self.summarizer.learn(policy_cache.snapshot.policies)
        self._cluster = cluster

        def informer(resource: Resource, beside: Informer[Any] | None = None) -> Informer[Any]:
            summarize = partial(self.summarizer.summarize, resource.kind)
            return Informer(cluster, resource, summarize, beside=beside)

        self.services = informer(resources.SERVICES)
        self._essential = [self.services, informer(resources.CONFIGURATIONS, self.services)]
        self._optional = [
            informer(resources.ROUTES, self.services),
            informer(resources.REVISIONS, self.services),
        ]
        self._knative = [*self._essential, *self._optional]
        self._shared: list[Informer[Any]] = [policy_cache.namespaces, policy_cache.tokenless]

        self.index = WorkloadIndex(*(informer.items for informer in self._knative))
        self.triggers = [informer.changed for informer in (*self._knative, *self._shared)]
        self._changed_keys: set[str] | None = None
        """None until the first count, which reads every object anyway."""
        self._changed_namespaces: set[str] = set()

    @property
    def synced(self) -> bool:
        """Whether the essential informers have synced, and each other has synced or failed."""
        have_tried = all(informer.synced or informer.failure for informer in self._optional)
        return have_tried and all(each.synced for each in (*self._essential, *self._shared))

    @property
    def unreadable_kinds(self) -> frozenset[str]:
        """The kinds that cannot be read, among those that are not essential."""
        failing = filter(_is_failing, self._optional)
        return frozenset(informer.resource.kind for informer in failing)

    @property
    def problem(self) -> Condition | None:
        """The condition Counted if an informer keeps it from being True, or else None."""
        failing = list(filter(_is_failing, self._knative))
        if not failing:
            if any(informer.synced and not informer.fresh for informer in self._knative):
                return unknown("Counting", "Wait a moment, because the cluster is being read again")
            return None
        first = failing[0]
        effect = "the counts are stale" if first in self._essential else "the counts miss Revisions"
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
            stack.callback(self._clear)
            for informer in self._knative:
                listener = partial(self._on_knative_change, informer.resource.kind)
                stack.enter_context(informer.subscribed(listener))
            for informer in self._shared:
                stack.enter_context(informer.subscribed(self._on_namespace_change))
            await run_together(*(informer.run(contained=True) for informer in self._knative))

    async def workload(self, kind: str, key: str) -> Workload | None:
        """The index's workload, with each template that was too large to keep read again."""
        workload = self.index.workload(kind, key)
        if workload is None:
            return None
        revisions = workload.newest, *(revision for revision, _ in workload.judged)
        names = {each.name for each in revisions if each and each.template is TOO_LARGE}
        if len(names) > MAX_READS:
            return workload.unreadable("its Revisions have too many annotations to be counted")
        if workload.stored is TOO_LARGE:
            workload = workload._replace(stored=await self._read_template(kind, key))
        if not names:
            return workload
        read = {
            n: await self._read_template("Revision", f"{workload.namespace}/{n}") for n in names
        }
        return workload.with_revision_templates(lambda each: read.get(each.name, each.template))

    async def _read_template(self, kind: str, key: str) -> StoredTemplate:
        """If the object has changed or gone since, its informer will queue it again."""
        namespace, _, name = key.partition("/")
        path = self._knative[KINDS.index(kind)].resource.path(namespace=namespace)
        # A list by name needs no right that the informer lacks.
        page = await self._cluster.get(path, {"fieldSelector": f"metadata.name={name}"})
        with contextlib.suppress(IndexError, MalformedError):
            return StoredTemplate.of(page["items"][0] | {"kind": kind})
        return NO_VALUES

    def _clear(self) -> None:
        """The garbage collector would free the caches late, and never if it has frozen them."""
        for informer in self._knative:
            informer.items.clear()
        self.index = WorkloadIndex({}, {}, {}, {})
        self._changed_keys = None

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
