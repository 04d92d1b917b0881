"""A PolicyReport (wgpolicyk8s.io) in each namespace, for Policy Reporter and the namespace's team.

It is made from the *tally*, the leader's latest result for each workload: whether it has
each policy's values, and whether Security-Guard ("Guard") runs on its Revisions.
"""

import asyncio
import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import NamedTuple

import orjson
import prometheus_client

from guard_defaults.api.names import APP, LABELS, Object
from guard_defaults.api.unstructured import get
from guard_defaults.cluster.informer import Informer
from guard_defaults.cluster.loops import reconcile_loop, run_together, yielding
from guard_defaults.cluster.resources import NAMESPACES, POLICY_REPORTS, SERVICES
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.controller.coverage.tally import Tally, WorkloadResult, kind_and_key
from guard_defaults.controller.objects import owned_object
from guard_defaults.controller.options import Options

MAX_RESULTS = 500

# A report holds a whole namespace, so changes are gathered for this long before the next write.
_PAUSE_SECONDS = 3
_OUTCOMES_WORST_FIRST = ("fail", "error", "warn", "skip", "pass")
_BY_STATE = {
    "violating": ("fail", "Its template breaks the policy; under Enforce a deploy is refused"),
    "outdated": ("warn", "It does not run with the policy's present values"),
    "overridden": ("skip", "The user or another policy gives a key another value"),
    "current": ("pass", "It has the policy's values"),
}
_BY_LEVEL = {
    "unguarded": ("fail", "Guard runs on none of its reachable Revisions"),
    "partly": ("fail", "Guard runs on only some of its reachable Revisions"),
    "unknown": ("error", "Whether Guard runs cannot be told"),
    "idle": ("skip", "No Revision is reachable"),
    "guarded": (
        "pass",
        "Guard runs on each reachable Revision. That does not mean that it blocks: "
        "guard-defaults report tells",
    ),
}

_WRITE_FAILURES = prometheus_client.Counter(
    "guard_defaults_policy_report_write_failures",
    "Writes and deletes of PolicyReports that failed.",
)

log = logging.getLogger(__name__)


class _ReportEntry(NamedTuple):
    """One item of a report's `results`."""

    outcome: str
    workload: str
    """As "shop/cart" for a Service, or "shop/cart (Configuration)" for another kind."""
    policy: str
    rule: str
    message: str

    def as_json(self) -> Object:
        kind, key = kind_and_key(self.workload)
        namespace, _, name = key.partition("/")
        resource = {"kind": kind, "namespace": namespace, "name": name}
        return {
            "source": APP,
            "policy": self.policy,
            "rule": self.rule,
            "result": self.outcome,
            "message": self.message,
            "scored": True,
            "resources": [{"apiVersion": SERVICES.api_version, **resource}],
        }


class PolicyReportWriter:
    """Keeps one report in each namespace that has a workload, from a queue of namespaces."""

    def __init__(
        self, cluster: Cluster, options: Options, get_tally: Callable[[], Tally | None]
    ) -> None:
        """`get_tally` gives None while the results are incomplete, and then nothing is written."""
        self._cluster = cluster
        self._options = options
        self._get_tally = get_tally
        self._digests = Informer(cluster, POLICY_REPORTS, _digest, name=APP)
        """A digest of each stored report, by namespace/name."""
        self._queue: set[str] = set()
        self._failed_namespaces: set[str] = set()
        self._logged_problem: str | None = None

    @property
    def problem(self) -> str | None:
        """A message that says what to do if reports cannot be written now, or else None."""
        if self._digests.forbidden:
            return "Grant the operator list and watch on policyreports, because none is written"
        if self._digests.synced and not self._digests.served:
            return (
                "Install the PolicyReport CRD or switch policyReports.enabled off, because the "
                f"cluster does not serve {POLICY_REPORTS.api_version} and no report is written"
            )
        if self._failed_namespaces:
            namespace = min(self._failed_namespaces)
            return f"Read the leader's log, because the PolicyReport in {namespace} is out of date"
        return None

    def enqueue(self, key: str, _old: object = None) -> None:
        """Queue the namespace of a workload or a report that has changed."""
        self._queue.add(key.partition("/")[0])

    async def run(self) -> None:
        with self._digests.subscribed(self.enqueue):
            await run_together(
                self._digests.run(contained=True),
                reconcile_loop("writing policy reports", self._step, every=1, contained=True),
            )

    async def _step(self) -> None:
        if self._digests.served and self._digests.live:
            self._logged_problem = None
            if self._queue and self._get_tally():
                await self._write_queued()
        elif self.problem and self.problem != self._logged_problem:
            self._logged_problem = self.problem
            log.warning("%s", self.problem)

    async def _write_queued(self) -> None:
        """One pass over the queue. A namespace that fails stays queued, and holds up no other."""
        empty_report = await owned_object(self._cluster, self._options, POLICY_REPORTS, APP)
        last_error = None
        async for namespace in yielding(sorted(self._queue)):
            tally = self._get_tally()
            if tally is None:
                break
            self._queue.discard(namespace)
            try:
                await self._write(namespace, tally, empty_report)
                self._failed_namespaces.discard(namespace)
            except ApiError as error:
                _WRITE_FAILURES.inc()
                self._queue.add(namespace)
                self._failed_namespaces.add(namespace)
                last_error = error
                # With no answer (status 0), or when throttled, the other writes would fail too.
                if error.status in (0, HTTPStatus.TOO_MANY_REQUESTS):
                    break
        await asyncio.sleep(_PAUSE_SECONDS)
        if last_error:
            raise last_error

    async def _write(self, namespace: str, tally: Tally, empty_report: Object) -> None:
        path = POLICY_REPORTS.path(APP, namespace)
        groups = tally.namespaces.get(namespace, {})
        results = {name: group.result for name, group in groups.items()}
        report = empty_report | await body_of(results) if results else None
        stored_digest = self._digests.items.get(f"{namespace}/{APP}")
        if report is None:
            if stored_digest:
                await self._cluster.delete(path)
        elif stored_digest != _digest(report):
            try:
                await self._cluster.apply(path, report)
            except ApiError as error:
                # Nothing can be created in a namespace that is being deleted, though a finalizer
                # may keep its workloads for ever. Such a namespace needs no report.
                is_refusal = error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
                if not (is_refusal and await self._is_terminating(namespace)):
                    raise

    async def _is_terminating(self, name: str) -> bool:
        namespace = await self._cluster.find(NAMESPACES.path(name))
        return namespace is None or "deletionTimestamp" in namespace["metadata"]


async def body_of(results: dict[str, WorkloadResult]) -> Object:
    """A report's `summary`, which counts every entry, and its `results`, which hold the worst.

    Neither has a time in it, so a report needs a write only when a result changes.
    """
    totals: Counter[str] = Counter()
    by_outcome: dict[str, list[_ReportEntry]] = {outcome: [] for outcome in _OUTCOMES_WORST_FIRST}
    async for workload in yielding(sorted(results)):
        for entry in _entries(workload, results[workload]):
            totals[entry.outcome] += 1
            if totals[entry.outcome] <= MAX_RESULTS:
                by_outcome[entry.outcome].append(entry)
    worst_first = [entry for entries in by_outcome.values() for entry in entries]
    return {
        "summary": {outcome: totals[outcome] for outcome in _OUTCOMES_WORST_FIRST},
        "results": [entry.as_json() for entry in worst_first[:MAX_RESULTS]],
    }


def _entries(workload: str, result: WorkloadResult) -> Iterator[_ReportEntry]:
    """One entry for whether Guard runs, and one for each policy."""
    level, reasons = result.protection
    outcome, message = _BY_LEVEL[level]
    if "excluded" in reasons or "exempt" in reasons:
        outcome = "skip"
    if reasons:
        message = f"{message}: {', '.join(reasons)}"
    yield _ReportEntry(outcome, workload, APP, "guarded", message)
    for policy, state in result.states:
        outcome, message = _BY_STATE[state]
        yield _ReportEntry(outcome, workload, policy, "values", f"{message} ({state})")


def _digest(report: Object) -> bytes:
    """Enough of a report to tell whether it needs a write.

    It is empty for a report without our label, which is therefore overwritten but never deleted.
    """
    if not LABELS.items() <= (get(report, "metadata", "labels") or {}).items():
        return b""
    parts = get(report, "metadata", "ownerReferences"), report.get("summary"), report.get("results")
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).digest()
