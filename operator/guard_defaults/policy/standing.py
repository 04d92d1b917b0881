"""How a stored workload stands to the policies, for the status and for `report`."""

import sys
from typing import Literal, NamedTuple, Self

from guard_defaults.api.names import RECORD, Object
from guard_defaults.policy import record
from guard_defaults.policy.decision import Decision, decide
from guard_defaults.policy.ownership import users_annotations
from guard_defaults.policy.policies import Policy, Resolution
from guard_defaults.policy.settings import differing, has
from guard_defaults.policy.workloads import (
    Annotations,
    PodTemplate,
    get,
    owned_by_service,
    pod_template_of,
)
from guard_defaults.policy.writes import values_of

State = Literal["violating", "outdated", "overridden", "current", "unmatched"]


class Stored(NamedTuple):
    """All that its standing needs of a stored template."""

    users: PodTemplate
    ours: record.Record
    """What we added, with the whole values."""

    @classmethod
    def of(cls, obj: Object) -> Self:
        pod, users = pod_template_of(obj), users_annotations(obj)
        recorded = record.read(pod.annotations.get(RECORD)) or {}
        ours = {
            sys.intern(key): record.Entry(value, recorded[key].source)
            for key, value in values_of(obj).items()
            if key not in users
        }
        return cls(PodTemplate(users, pod.has_token), ours)

    @property
    def values(self) -> Annotations:
        return {**self.users.annotations, **{key: entry.value for key, entry in self.ours.items()}}


class Change(NamedTuple):
    """What the next deploy does to one key."""

    key: str
    before: record.Entry | None
    after: record.Entry | None

    @property
    def sources(self) -> set[str]:
        return {str(entry.source) for entry in (self.before, self.after) if entry}


class Standing(NamedTuple):
    state: State
    """Under the policies that are in force. Audit ones count only in `by_policy`."""
    by_policy: dict[str, State]
    changes: list[Change]
    decision: Decision


def is_counted(obj: Object) -> bool:
    """Whether a Service or Configuration has a standing of its own."""
    return not (owned_by_service(obj) or get(obj, "metadata", "deletionTimestamp"))


def standing(resolution: Resolution, stored: Stored) -> Standing:
    decision = decide(resolution, stored.users)
    changes = _changes(stored, decision)
    by_policy = {p.name: _state(p, decision, changes) for p in resolution.matched}
    for policy in resolution.audits:
        trial = decide(resolution.trials[policy.name], stored.users)
        by_policy[policy.name] = _state(policy, trial, _changes(stored, trial))
    # A value must show under the policy that gave it, even if that no longer selects the workload.
    for change in changes:
        source = change.before.source if change.before else None
        if isinstance(source, record.FromPolicy) and by_policy.get(source) != "violating":
            by_policy[str(source)] = "outdated"

    state: State
    in_force = {by_policy[p.name] for p in resolution.matched if p.mode != "Audit"}
    if decision.refusals:
        state = "violating"
    elif changes:
        state = "outdated"
    elif overridden_by_user(resolution, decision):
        state = "overridden"
    else:
        state = "current" if in_force else "unmatched"
    return Standing(state, by_policy, changes, decision)


def _changes(stored: Stored, decision: Decision) -> list[Change]:
    changes = (
        Change(key, stored.ours.get(key), decision.added.get(key))
        for key in sorted(stored.ours.keys() | decision.added.keys())
    )
    return [c for c in changes if not (c.before and c.after and c.before.value == c.after.value)]


def _state(policy: Policy, decision: Decision, changes: list[Change]) -> State:
    if any(violation.policy == policy.name for violation in decision.violations):
        return "violating"
    if any(change.after is None or policy.name in change.sources for change in changes):
        return "outdated"
    settings = decision.settings
    if not all(has(settings, key, value) for key, value in policy.stands_for.items()):
        return "overridden"
    # Another policy, with the same value, is about to add one of this one's keys.
    return "outdated" if any(c.key in policy.stands_for for c in changes) else "current"


def overridden_by_user(resolution: Resolution, decision: Decision) -> list[str]:
    """The keys in which a deploy keeps the user's value over the policies'."""
    settings = decision.settings
    return [key for key, value in resolution.wanted.items() if differing(settings, key, value)]
