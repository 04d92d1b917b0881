"""The leader's metrics of how many workloads Security-Guard runs in front of.

Whoever reaches the port can read these, so they name no namespace and no workload.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from guard_defaults.controller.coverage.tally import Tally
from guard_defaults.coverage.protection import LEVELS, REASONS


class ProtectionMetrics(Collector):
    """Sums the workloads' results at each scrape. Exports nothing while `get_tally` gives None."""

    def __init__(self, get_tally: Callable[[], Tally | None]) -> None:
        self._get_tally = get_tally

    def collect(self) -> Iterator[GaugeMetricFamily]:
        tally = self._get_tally()
        if tally is None:
            return
        by_level = Counter[str](dict.fromkeys(LEVELS, 0))
        by_reason = Counter[str](dict.fromkeys(REASONS, 0))
        for result, names in list(tally.groups.values()):
            by_level[result.protection.level] += len(names)
            if result.protection.has_gap:
                by_reason[result.protection.reasons[0]] += len(names)
        yield _gauge(
            "workloads",
            "Workloads by their protection. Guarded means that Guard runs, not that it blocks.",
            "protection",
            by_level,
        )
        yield _gauge(
            "unguarded_workloads",
            "Workloads with a reachable Revision on which Guard does not run, each under its first "
            "reason. Where Guard does run, it may not block.",
            "reason",
            by_reason,
        )


def _gauge(name: str, help_text: str, label: str, counts: dict[str, int]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"guard_defaults_{name}", help_text, labels=[label])
    for value, count in counts.items():
        gauge.add_metric([value], count)
    return gauge
