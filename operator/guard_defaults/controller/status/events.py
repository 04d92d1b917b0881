"""Which changes of a policy's status are worth a Kubernetes Event."""

from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

# Ready repeats the reason of whichever of its three parts fails, so they need no Events.
_ANNOUNCED_TYPES = ("Ready", "PrerequisitesMet")
# These say that a condition does not apply, or will be known in a moment.
_SILENT_REASONS = ("NotNeeded", "NotAccepted", "NotChecked")

ConditionStates = Set[tuple[str, str, str]]
"""The type, status and reason of each condition. A new message alone makes no Event."""


class StatusEvent(NamedTuple):
    """An Event to post about a policy."""

    type: str
    reason: str
    message: str


def condition_states(status: Mapping[str, Any]) -> ConditionStates:
    return {_state_of(condition) for condition in status.get("conditions") or ()}


def events_since(before: ConditionStates, status: Mapping[str, Any]) -> Iterator[StatusEvent]:
    """An Event for each condition in the status that differs from what it was before."""
    for condition in status.get("conditions") or ():
        type_, truth, reason = state = _state_of(condition)
        if state not in before and type_ in _ANNOUNCED_TYPES and reason not in _SILENT_REASONS:
            severity = "Normal" if truth == "True" else "Warning"
            yield StatusEvent(severity, reason, f"{type_} is {truth}: {condition['message']}")


def _state_of(condition: Mapping[str, str]) -> tuple[str, str, str]:
    return condition["type"], condition["status"], condition["reason"]
