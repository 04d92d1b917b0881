"""The leader's metrics of the policies.

Whoever reaches the port can read these. The name of an exemption, or of any policy for a part of
the cluster, often tells which part, and so who runs unguarded. Those policies are shown as one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import get
from guard_defaults.cluster.policy_cache import PolicyCache
from guard_defaults.controller.coverage.tally import STATES

# No policy can have this name.
_OTHERS = "(others)"
_VALUES_WORST_FIRST = {"False": 0, "Unknown": -1, "True": 1}


class PolicyMetrics(Collector):
    """Reads the stored policies at each scrape, so that the metrics say what kubectl shows."""

    def __init__(self, policy_cache: PolicyCache) -> None:
        self._policy_cache = policy_cache

    def collect(self) -> Iterator[GaugeMetricFamily]:
        snapshot = self._policy_cache.snapshot
        counts: Counter[tuple[str, str]] = Counter()
        statuses: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for name, obj in self._policy_cache.stored.items.items():
            # An expired exemption is never Ready, and that would hide a fault of the others.
            if name in snapshot.expired:
                continue
            label = name if _is_for_whole_cluster(obj) else _OTHERS
            if coverage := get(obj, "status", "coverage"):
                counts.update({(label, state): coverage[state] for state in STATES})
            for condition in get(obj, "status", "conditions") or ():
                statuses[label, condition["type"]].add(condition["status"])

        workloads = _gauge("workloads", "Workloads by policy and state.", "state")
        for labels, count in counts.items():
            workloads.add_metric(labels, count)
        conditions = _gauge("condition", "1 for True, 0 for False, -1 for Unknown.", "condition")
        for labels, found in statuses.items():
            worst = next(status for status in _VALUES_WORST_FIRST if status in found)
            conditions.add_metric(labels, _VALUES_WORST_FIRST[worst])
        expiry = _gauge("expiry_timestamp_seconds", "When the next exemption expires.")
        if ends := [policy.expires for policy in snapshot.policies.policies if policy.expires]:
            expiry.add_metric([_OTHERS], min(ends).timestamp())
        yield from (workloads, conditions, expiry)


def _is_for_whole_cluster(policy: Object) -> bool:
    """This reads the stored spec, so that a policy keeps its label while it is invalid."""
    scope = (get(policy, "spec", f) for f in ("workloads", "namespaceSelector", "objectSelector"))
    return get(policy, "spec", "mode") != "Exempt" and not any(scope)


def _gauge(name: str, help_text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"guard_defaults_policy_{name}", help_text, labels=["policy", *labels])
