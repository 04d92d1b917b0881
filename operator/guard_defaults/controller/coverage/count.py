"""One count of how many workloads comply with each policy, and how many are guarded.

A workload is a Service or a standalone Configuration. It is *guarded* if Security-Guard runs on
every Revision that gets its traffic. The *tally* holds the latest result of each workload.

The count is incremental: a change to one object counts only the workloads that it affects. A
change to something that every result depends on, such as a policy, counts all of them again.
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guard_defaults.api.conditions import Condition, false, true, unknown
from guard_defaults.api.names import Object
from guard_defaults.cluster.installation_poller import InstallationPoller
from guard_defaults.cluster.loops import (
    Trigger,
    reconcile_loop,
    report_failure,
    run_together,
    yielding,
)
from guard_defaults.cluster.policy_cache import PolicyCache, PolicySnapshot
from guard_defaults.connection.client import Cluster
from guard_defaults.controller.coverage.informers import WorkloadInformers
from guard_defaults.controller.coverage.metrics import ProtectionMetrics
from guard_defaults.controller.coverage.reports import PolicyReportWriter
from guard_defaults.controller.coverage.tally import (
    Tally,
    WorkloadResult,
    coverage_of,
    display_name,
    kind_and_key,
    result_of,
)
from guard_defaults.controller.metrics import exported
from guard_defaults.controller.options import Options
from guard_defaults.coverage.assessment import Assessor, all_but
from guard_defaults.coverage.index import KINDS, Workload
from guard_defaults.coverage.protection import ProtectionInputs
from guard_defaults.coverage.readiness import ClusterReadiness
from guard_defaults.policy.selectors import Labels
from guard_defaults.policy.validated import ValidatedPolicy

# In a busy cluster something changes all the time. A pause after each count that changed anything
# limits the rate of counts, and so of status writes.
_PAUSE_SECONDS = 1

COUNT_FAILED = false("CountFailed", "Read the leader's log, because an error left the counts stale")
NOT_YET_COUNTED = unknown("Counting", "Wait a moment, because the workloads are being counted")


class PolicyCount(NamedTuple):
    """What the counter contributes to one policy's status."""

    coverage: Object | None
    """`status.coverage`, or None if this generation of the policy has not been counted."""
    condition: Condition
    """The condition Counted."""
    missing_workloads: Sequence[str] = ()
    """Those in `spec.workloads` that do not exist."""


class _CountInputs(NamedTuple):
    """What every workload's result depends on. When it changes, all are counted again."""

    snapshot: PolicySnapshot
    readiness: ClusterReadiness
    unreadable_kinds: frozenset[str]


class Count:
    """Keeps the tally of all workloads current, and feeds the metrics and PolicyReports from it."""

    def __init__(
        self,
        cluster: Cluster,
        policy_cache: PolicyCache,
        options: Options,
        installation: InstallationPoller,
        changed: Trigger,
    ) -> None:
        self._changed = changed
        self._cluster = cluster
        self._policy_cache = policy_cache
        self._installation = installation
        self._informers = WorkloadInformers(cluster, policy_cache)
        self._tally = Tally()
        self._reports = None
        if options.policy_reports:
            self._reports = PolicyReportWriter(cluster, options, self._tally_for_reports)
        self._last_inputs: _CountInputs | None = None
        """The inputs of the last finished count. None before the first, and after a failure."""
        self._coverage: dict[ValidatedPolicy, Object] = {}
        self._is_recounting = False
        self._has_failed = False
        self.must_restart = False
        """Whether a policy has begun to read something that the informers did not keep."""

    @property
    def has_counted(self) -> bool:
        return self._last_inputs is not None

    @property
    def has_knative(self) -> bool:
        """False only once it is known that the cluster does not serve Knative Services."""
        return self._informers.services.served or not self._informers.services.synced

    def of(self, policy: ValidatedPolicy) -> PolicyCount:
        coverage = self._coverage.get(policy)
        if self._has_failed:
            return PolicyCount(coverage, COUNT_FAILED)
        if problem := self._informers.problem:
            return PolicyCount(coverage, problem)
        if coverage is None:
            return PolicyCount(None, NOT_YET_COUNTED)
        message = "The counts follow the cluster"
        # The counts are right without the reports, so Counted stays True.
        if self._reports and self._reports.problem:
            message = f"{self._reports.problem}. {message}"
        named = policy.policy.workloads if policy.policy else ()
        missing = sorted(key for key in named if self.workload_labels(*key.split("/")) is None)
        return PolicyCount(coverage, true("Current", message), missing)

    def workload_labels(self, namespace: str, name: str) -> Labels | None:
        """The labels of the Service or Configuration of this name, or None if there is none."""
        return self._informers.index.labels_of(f"{namespace}/{name}")

    async def run(self) -> None:
        triggers = *self._informers.triggers, self._policy_cache.changed, self._installation.changed
        loops = [
            self._informers.run(),
            reconcile_loop("counting coverage", self._step, *triggers, every=2, contained=True),
            *([self._reports.run()] if self._reports else []),
        ]
        try:
            with exported(ProtectionMetrics(self._tally_for_metrics)):
                await run_together(*loops)
        finally:
            # Free the results now, and not when the garbage collector gets to this object.
            self._last_inputs, self._tally, self._coverage = None, Tally(), {}

    def _tally_for_reports(self) -> Tally | None:
        """None during a recount, when the tally mixes old and new results."""
        return self._tally if self._last_inputs and not self._is_recounting else None

    def _tally_for_metrics(self) -> Tally | None:
        """None if a kind cannot be read, since too few workloads would show as unguarded."""
        return self._tally if self._last_inputs and not self._last_inputs.unreadable_kinds else None

    async def _step(self) -> None:
        try:
            await self._count()
            self._has_failed = False
        except Exception:
            # The changes that were taken from the queue are lost, so start again from nothing.
            self._has_failed, self._last_inputs, self._tally = True, None, Tally()
            raise

    async def _count(self) -> None:
        inputs = self._read_inputs()
        if inputs is None:
            return
        cache, policies = self._policy_cache, inputs.snapshot.policies
        tokenless = cache.tokenless.items
        assessor = Assessor(
            policies, cache.namespaces.items, all_but(cache.excluded), {}, tokenless
        )
        protection_inputs = ProtectionInputs.of(
            policies, inputs.readiness, tokenless, inputs.unreadable_kinds
        )
        self._is_recounting = inputs != self._last_inputs
        has_changed = self._is_recounting
        async for kind, key in yielding(self._objects_to_count()):
            result = None
            if workload := await self._informers.workload(kind, key):
                result = _safe_result_of(workload, assessor, protection_inputs, inputs.snapshot)
            if self._tally.put(display_name(kind, key), result):
                has_changed = True
                if self._reports:
                    self._reports.enqueue(key)
        self._last_inputs, self._is_recounting = inputs, False
        if has_changed:
            await self._publish(inputs)
            await asyncio.sleep(_PAUSE_SECONDS)

    def _read_inputs(self) -> _CountInputs | None:
        """None until the informers and the poller have each read the cluster once."""
        snapshot = self._policy_cache.snapshot
        self.must_restart |= self._informers.summarizer.learn(snapshot.policies)
        if self.must_restart or not self._informers.synced or self._installation.current is None:
            return None
        readiness = ClusterReadiness.from_installation(
            self._installation.current,
            self._policy_cache.stored.items.values(),
            self._cluster.now(),
            self._installation.no_endpoint_since,
        )
        return _CountInputs(snapshot, readiness, self._informers.unreadable_kinds)

    def _objects_to_count(self) -> Iterator[tuple[str, str]]:
        """The kind and key of each. The caches are copied, since they change while we yield."""
        keys, namespaces = self._informers.take_changes()
        for kind in KINDS:
            if self._is_recounting:
                yield from ((kind, key) for key in list(self._informers.index.of_kind(kind)))
            # A recount needs these too, to take deleted objects out of the tally.
            yield from ((kind, key) for key in keys)
        if not self._is_recounting:
            for namespace in namespaces:
                yield from map(kind_and_key, list(self._tally.namespaces.get(namespace, ())))

    async def _publish(self, inputs: _CountInputs) -> None:
        """Sum the tally into each policy's `status.coverage`."""
        groups = self._tally.by_policy()
        in_force = inputs.snapshot.policies.policies
        activating = {policy.name for policy in in_force if policy.activations}
        coverage = {}
        async for name, policy in yielding(inputs.snapshot.validated.items()):
            with_unguarded = name in activating and not inputs.unreadable_kinds
            coverage[policy] = coverage_of(groups[name], with_unguarded)
        if coverage != self._coverage:
            self._coverage = coverage
            self._changed.notify()


def _safe_result_of(
    workload: Workload, assessor: Assessor, inputs: ProtectionInputs, snapshot: PolicySnapshot
) -> WorkloadResult:
    """A workload that trips a bug counts as unreadable, and does not stop the count of others."""
    try:
        return result_of(workload, assessor, inputs, snapshot.validated)
    except Exception as error:
        report_failure(
            "counting a workload", error, workload=f"{workload.namespace}/{workload.name}"
        )
        return result_of(workload.unreadable(repr(error)), assessor, inputs, ())
