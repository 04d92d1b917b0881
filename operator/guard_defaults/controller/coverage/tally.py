"""Each workload's result, grouped so that one change updates the sums without a recount.

A workload is known here by its display name, which is what `status.coverage.sample` shows:
"shop/cart" for a Service, and "shop/cart (Configuration)" for any other kind.
"""

import bisect
import heapq
from collections import defaultdict
from collections.abc import Container
from itertools import islice
from typing import NamedTuple

from guard_defaults.api.names import Object
from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.api.status import SAMPLE_SIZE
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.coverage.compliance import State
from guard_defaults.coverage.index import Workload
from guard_defaults.coverage.protection import Protection, ProtectionInputs, protection

STATES: tuple[State, ...] = ("current", "outdated", "overridden", "violating")


class WorkloadResult(NamedTuple):
    """All that is counted of one workload. It has no name in it, so many workloads share one."""

    states: tuple[tuple[str, State], ...]
    """Each policy's name, with the workload's state under that policy."""
    unguarded_under: tuple[str, ...]
    """The policies that switch on a queue-proxy extension which some of its traffic misses."""
    protection: Protection
    """Whether Security-Guard runs on its Revisions, whatever the policies activate."""


class Group(NamedTuple):
    """The workloads with one result. A larger cluster has larger groups, but no more of them."""

    result: WorkloadResult
    names: list[str]
    """Their display names, sorted."""


GroupsByField = defaultdict[str, list[Group]]
"""The groups that count towards each field of one policy's `status.coverage`."""


def result_of(
    workload: Workload, assessor: Assessor, inputs: ProtectionInputs, policy_names: Container[str]
) -> WorkloadResult:
    """Assess one workload.

    Only the policies in `policy_names` get a state. The annotation that lists a template's defaults
    may name others: deleted ones, or any that a user made up.
    """
    assessment = assessor.assess(workload)
    matched = assessment.resolution.matched
    states = assessment.compliance.by_policy if workload.has_template else {}
    activation_keys = {GUARD_ACTIVATE}.union(*(policy.activations for policy in matched))
    by_extension = {key: protection(workload, assessment, inputs, key) for key in activation_keys}
    return WorkloadResult(
        states=tuple((name, state) for name, state in states.items() if name in policy_names),
        unguarded_under=tuple(
            policy.name
            for policy in matched
            if any(by_extension[key].has_gap for key in policy.activations)
        ),
        protection=by_extension[GUARD_ACTIVATE],
    )


def display_name(kind: str, key: str) -> str:
    return key if kind == "Service" else f"{key} ({kind})"


def kind_and_key(name: str) -> tuple[str, str]:
    """The reverse of `display_name`."""
    key, _, kind = name.partition(" ")
    return kind.strip("()") or "Service", key


class Tally:
    """The present result of every workload."""

    def __init__(self) -> None:
        self.groups: dict[WorkloadResult, Group] = {}
        self.namespaces: dict[str, dict[str, Group]] = {}
        """Each workload's group, by namespace and display name."""

    def put(self, name: str, result: WorkloadResult | None) -> bool:
        """Set a workload's result, or remove it with None. Returns whether anything changed."""
        namespace = name.partition("/")[0]
        old_group = self.namespaces.get(namespace, {}).get(name)
        if result == (old_group.result if old_group else None):
            return False
        workloads = self.namespaces.setdefault(namespace, {})
        if old_group:
            # Go on with the stored string, which the informers share, and not with an equal copy.
            name = old_group.names.pop(bisect.bisect_left(old_group.names, name))
            if not old_group.names:
                del self.groups[old_group.result]
        if result:
            group = workloads[name] = self.groups.setdefault(result, Group(result, []))
            bisect.insort(group.names, name)
        else:
            del workloads[name]
        if not workloads:
            del self.namespaces[namespace]
        return True

    def by_policy(self) -> defaultdict[str, GroupsByField]:
        policies: defaultdict[str, GroupsByField] = defaultdict(lambda: defaultdict(list))
        for group in self.groups.values():
            for policy, state in group.result.states:
                policies[policy][state].append(group)
            for policy in group.result.unguarded_under:
                policies[policy]["unguarded"].append(group)
        return policies


def coverage_of(groups: GroupsByField, with_unguarded: bool) -> Object:
    """One policy's `status.coverage`."""
    counts, sample = {}, {}
    for field in [*STATES, "unguarded"] if with_unguarded else STATES:
        counts[field] = sum(len(group.names) for group in groups[field])
        if counts[field] and field != "current":
            in_order = heapq.merge(*(group.names for group in groups[field]))
            sample[field] = list(islice(in_order, SAMPLE_SIZE))
    coverage: Object = {"matched": sum(counts[state] for state in STATES), **counts}
    if sample:
        coverage["sample"] = sample
    return coverage
