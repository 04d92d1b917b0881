"""The leader's count of how the stored workloads stand to each policy."""

import asyncio
import bisect
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from guard_defaults.api.names import NAMESPACE_NAME, Object
from guard_defaults.api.status import SAMPLE_SIZE
from guard_defaults.cluster import resources
from guard_defaults.cluster.catalog import Catalog, Checked
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.loops import Signal, giving_way, repeat
from guard_defaults.cluster.mirror import Mirror
from guard_defaults.controller.runtime.options import Options
from guard_defaults.controller.status.knative import Knative
from guard_defaults.controller.verdict import Verdict, false, true, unknown
from guard_defaults.policy import workloads
from guard_defaults.policy.policies import Resolution
from guard_defaults.policy.standing import State, Stored, is_counted, standing

STATES: tuple[State, ...] = ("current", "outdated", "overridden", "violating")

# In a busy cluster something changes all the time. This bounds the counts, and the status writes.
_REST_SECONDS = 1


@dataclass(slots=True)
class _Workload:
    labels: Mapping[str, str]
    stored: Stored
    # The last answer, which holds for as long as the same policies match.
    resolution: Resolution | None = field(default=None, compare=False)
    states: tuple[tuple[str, State], ...] = field(default=(), compare=False)


class Tally:
    def __init__(self) -> None:
        self._counts: Counter[State] = Counter()
        self._samples: dict[State, list[str]] = {}

    def add(self, state: State, name: str) -> None:
        self._counts[state] += 1
        if state != "current":
            sample = self._samples.setdefault(state, [])
            bisect.insort(sample, name)
            del sample[SAMPLE_SIZE:]

    def status(self) -> Object:
        counts: Object = {state: self._counts[state] for state in STATES}
        sample = {"sample": self._samples} if self._samples else {}
        return {"matched": self._counts.total(), **counts, **sample}


class Count(NamedTuple):
    coverage: Object | None
    """`status.coverage`, only ever of the generation that was asked about."""
    verdict: Verdict
    """The condition Counted."""


class Coverage:
    def __init__(
        self, cluster: Cluster, catalog: Catalog, options: Options, knative: Knative
    ) -> None:
        self.services = Mirror(cluster, resources.SERVICES, _summary)
        self.configurations = Mirror(cluster, resources.CONFIGURATIONS, _summary)
        self.changed = Signal()
        self._catalog = catalog
        self._counted: Mapping[Checked, Object] = {}
        self._failed = False

    @property
    def has_knative(self) -> bool:
        return self.services.served or not self.services.loaded

    def of(self, policy: Checked) -> Count:
        counts = self._counted.get(policy)
        if self._failed:
            return Count(counts, false("CountFailed", "the counts are stale; see the leader's log"))
        if counts is None:
            return Count(None, unknown("Counting", "this generation has not been counted yet"))
        return Count(counts, true("Current", "the counts follow the cluster"))

    async def run(self) -> None:
        signals = self.services.changed, self.configurations.changed
        catalog = self._catalog.changed, self._catalog.namespaces.changed
        await asyncio.gather(
            self.services.run(),
            self.configurations.run(),
            repeat("counting coverage", self._try, *signals, *catalog, every=20, contained=True),
        )

    async def _try(self) -> None:
        try:
            await self._count()
            self._failed = False
        except Exception:
            self._failed = True
            raise

    async def _count(self) -> None:
        if not (self.services.loaded and self.configurations.loaded):
            return
        snapshot, namespaces = self._catalog.snapshot, self._catalog.namespaces
        tallies: defaultdict[str, Tally] = defaultdict(Tally)
        for mirror, suffix in ((self.services, ""), (self.configurations, " (Configuration)")):
            async for key, workload in giving_way(mirror.items.copy().items()):
                namespace = key.partition("/")[0]
                if namespace in self._catalog.excluded:
                    continue
                labels = namespaces.items.get(namespace) or {NAMESPACE_NAME: namespace}
                resolution = snapshot.policies.resolve(
                    labels, workload.labels, key.partition("/")[2]
                )
                if workload.resolution is not resolution:
                    workload.states = tuple(standing(resolution, workload.stored).by_policy.items())
                    workload.resolution = resolution
                for policy, state in workload.states:
                    tallies[policy].add(state, key + suffix)
        counted = {each: tallies[name].status() for name, each in snapshot.checked.items()}
        if counted != self._counted:
            self._counted = counted
            self.changed.notify()
        await asyncio.sleep(_REST_SECONDS)


def _summary(obj: Object) -> _Workload | None:
    if not is_counted(obj):
        return None
    try:
        labels = {sys.intern(k): sys.intern(v) for k, v in workloads.labels_of(obj).items()}
        return _Workload(labels, Stored.of(obj))
    except workloads.MalformedError:
        return None
