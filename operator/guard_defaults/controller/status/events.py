"""The changes of status that are worth an Event."""

from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

_ANNOUNCED = ("Ready", "PrerequisitesMet", "OutageSafe")
_QUIET = ("NotNeeded", "NotAccepted", "NotChecked", "SwitchedOff", "NotProven")


class News(NamedTuple):
    type: str
    reason: str
    message: str


def gist(status: Mapping[str, Any]) -> Set[tuple[str, str, str]]:
    return {(c["type"], c["status"], c["reason"]) for c in status.get("conditions") or ()}


def news(known: Set[tuple[str, str, str]], after: Mapping[str, Any]) -> Iterator[News]:
    """Ready speaks for the three conditions that it sums up."""
    for condition in after.get("conditions") or ():
        kind, status, reason = condition["type"], condition["status"], condition["reason"]
        if kind in _ANNOUNCED and reason not in _QUIET and (kind, status, reason) not in known:
            severity = "Normal" if status == "True" else "Warning"
            yield News(severity, reason, f"{kind} is {status}: {condition['message']}")
