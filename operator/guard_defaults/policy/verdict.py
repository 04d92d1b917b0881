"""A condition before it has a type and a time."""

from typing import NamedTuple

from guard_defaults.api.status import Truth


class Verdict(NamedTuple):
    status: Truth
    reason: str
    message: str


def true(reason: str, message: str) -> Verdict:
    return Verdict("True", reason, message)


def false(reason: str, message: str) -> Verdict:
    return Verdict("False", reason, message)


def unknown(reason: str, message: str) -> Verdict:
    return Verdict("Unknown", reason, message)
