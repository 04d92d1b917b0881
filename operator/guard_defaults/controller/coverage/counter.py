"""The leader's count of how the stored workloads stand to each policy, and which are guarded."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from guard_defaults.api.names import Object
from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.cluster.catalog import Catalog, Checked, Snapshot
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.loops import Signal, giving_way, repeat, report_failure, together
from guard_defaults.controller.coverage.metrics import Metrics
from guard_defaults.controller.coverage.reports import Reports
from guard_defaults.controller.coverage.sources import Sources
from guard_defaults.controller.coverage.tally import (
    Result,
    Tally,
    coverage_of,
    identity_of,
    result_of,
    title_of,
)
from guard_defaults.controller.metrics import exported
from guard_defaults.controller.runtime.options import Options
from guard_defaults.controller.status.knative import Knative
from guard_defaults.policy.estate import KINDS, Workload
from guard_defaults.policy.policies import Policy
from guard_defaults.policy.prerequisites import cluster_ready
from guard_defaults.policy.protection import Surroundings, mounts_pod_info, readiness
from guard_defaults.policy.setup import Setup
from guard_defaults.policy.situation import Situation, all_but
from guard_defaults.policy.standing import NO_VALUES
from guard_defaults.policy.verdict import Verdict, false, true, unknown

# In a busy cluster something changes all the time. This bounds the counts, and the status writes.
_REST_SECONDS = 1

COUNT_FAILED = false("CountFailed", "the counts are stale; see the leader's log")


class Count(NamedTuple):
    coverage: Object | None
    """`status.coverage`, only ever of the generation that was asked about."""
    verdict: Verdict
    """The condition Counted."""


class _Basis(NamedTuple):
    """What every workload's result depends on. When it changes, all are counted again."""

    snapshot: Snapshot
    setup: Setup
    blind: frozenset[str]


class Coverage:
    def __init__(
        self, cluster: Cluster, catalog: Catalog, options: Options, knative: Knative
    ) -> None:
        self.changed = Signal()
        self._catalog = catalog
        self._knative = knative
        self._sources = Sources(cluster, catalog)
        self._tally = Tally()
        self._reports = Reports(cluster, options, self._settled) if options.policy_reports else None
        self._basis: _Basis | None = None
        """That of the last count of all workloads."""
        self._counted: dict[Checked, Object] = {}
        self._recounting = self._failed = False

    @property
    def has_knative(self) -> bool:
        return self._sources.services.served or not self._sources.services.loaded

    def of(self, policy: Checked) -> Count:
        counts = self._counted.get(policy)
        if self._failed:
            return Count(counts, COUNT_FAILED)
        if trouble := self._sources.trouble:
            return Count(counts, trouble)
        if counts is None:
            return Count(None, unknown("Counting", "this generation has not been counted yet"))
        return Count(counts, true("Current", "the counts follow the cluster"))

    async def run(self) -> None:
        signals = *self._sources.signals, self._catalog.changed, self._knative.changed
        with exported(Metrics(self._with_protection)):
            await together(
                self._sources.run(),
                repeat("counting coverage", self._try, *signals, every=2, contained=True),
                *([self._reports.run()] if self._reports else []),
            )

    def _settled(self) -> Tally | None:
        return self._tally if self._basis and not self._recounting else None

    def _with_protection(self) -> Tally | None:
        return self._tally if self._basis and not self._basis.blind else None

    async def _try(self) -> None:
        try:
            await self._count()
            self._failed = False
        except Exception:
            self._failed, self._basis, self._tally = True, None, Tally()
            raise

    async def _count(self) -> None:
        if not self._sources.listed or self._knative.setup is None:
            return
        basis = _Basis(self._catalog.snapshot, self._knative.setup, self._sources.blind)
        changed = self._recounting = basis != self._basis
        judge = self._judge(basis)
        async for kind, key in giving_way(self._due()):
            workload = self._sources.estate.workload(kind, key)
            if self._tally.put(title_of(kind, key), judge(workload) if workload else None):
                changed = True
                if self._reports:
                    self._reports.note(key)
        self._basis, self._recounting = basis, False
        if changed:
            await self._publish(basis)
            await asyncio.sleep(_REST_SECONDS)

    def _due(self) -> Iterator[tuple[str, str]]:
        """The kind and key of each object that is to be counted again."""
        keys, namespaces = self._sources.take_changes()
        for kind in KINDS:
            if self._recounting:
                yield from ((kind, key) for key in list(self._sources.estate.of_kind(kind)))
            yield from ((kind, key) for key in keys)
        for namespace in () if self._recounting else namespaces:
            yield from map(identity_of, list(self._tally.namespaces.get(namespace, ())))

    def _judge(self, basis: _Basis) -> Callable[[Workload], Result]:
        catalog, policies = self._catalog, basis.snapshot.policies
        situation = Situation(policies, catalog.namespaces.items, all_but(catalog.excluded))
        around = Surroundings(
            readiness(policies, partial(_is_ready, basis.setup)),
            mounts_pod_info(basis.setup),
            None if "ServiceAccount" in basis.blind else catalog.tokenless.items,
            sees_traffic=basis.blind <= {"ServiceAccount"},
        )

        def judge(workload: Workload) -> Result:
            try:
                return result_of(workload, situation, around, basis.snapshot.checked)
            except Exception as error:
                name = f"{workload.namespace}/{workload.name}"
                report_failure("counting a workload", error, workload=name)
                blank = workload._replace(stored=NO_VALUES, named=None, problem=str(error) or name)
                return result_of(blank, situation, around, ())

        return judge

    async def _publish(self, basis: _Basis) -> None:
        groups, counted = self._tally.by_policy(), {}
        activating = {each.name for each in basis.snapshot.policies.policies if each.activations}
        async for name, checked in giving_way(basis.snapshot.checked.items()):
            counted[checked] = coverage_of(groups[name], name in activating and not basis.blind)
        if counted != self._counted:
            self._counted = counted
            self.changed.notify()


def _is_ready(setup: Setup, policy: Policy | None, key: str) -> bool | None:
    options = policy.annotations if policy else {}
    return cluster_ready(setup, options, guard=key == GUARD_ACTIVATE, counting=True)
