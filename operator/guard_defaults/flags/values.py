"""Parsers for the values of flags, to pass to argparse as `type`."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from guard_defaults.api import dns, durations

_T = TypeVar("_T")


def dns_label(text: str) -> str:
    """The name of a namespace, or of a Kubernetes Service."""
    if not re.fullmatch(dns.LABEL, text):
        raise ArgumentTypeError(f"{text!r} is not a name: use a-z, 0-9 and '-'")
    return text


def namespace_names(text: str) -> tuple[str, ...]:
    """One or more, without repeats. Unlike in `list_of`, an empty name is an error."""
    return tuple(dict.fromkeys(dns_label(name.strip()) for name in text.split(",")))


def workload_name(text: str) -> str:
    """NAME or NAMESPACE/NAME. A kind between the two, as `report` prints one, is dropped."""
    kind = "(?:configuration|revision|route)/"
    match = re.fullmatch(f"(?:({dns.LABEL}/)(?:{kind})?)?({dns.SUBDOMAIN})", text)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not the NAME or NAMESPACE/NAME of a Service")
    return "".join(match.groups(""))


def not_empty(advice: str = "") -> Callable[[str], str]:
    """For a flag that narrows a command, where a script's unset variable must not widen it."""

    def parse(text: str) -> str:
        if not text.strip():
            raise ArgumentTypeError(f"it is empty; {advice}" if advice else "it is empty")
        return text

    return parse


def https_url(text: str) -> str | None:
    """An origin with no path. An empty text stands for none."""
    if not text:
        return None
    if "@" in text:
        raise ArgumentTypeError("it holds a user name or password; write https://HOST[:PORT]")
    url = urlsplit(text)
    has_more = url.path.strip("/") or url.query or url.fragment
    if url.scheme != "https" or not url.hostname or has_more or not text.isascii():
        raise ArgumentTypeError(f"{text!r} is not of the form https://HOST[:PORT]")
    return text


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    """Unlike argparse's `choices`, this also checks a default that comes from a variable."""

    def parse(text: str) -> str:
        if text not in choices:
            raise ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return parse


def boolean(text: str) -> bool:
    return one_of(["true", "false"])(text) == "true"


def list_of(parse_item: Callable[[str], _T]) -> Callable[[str], list[_T]]:
    """Items between commas or spaces. An empty text is an empty list."""
    return lambda text: [parse_item(item) for item in text.replace(",", " ").split()]


def whole_number(minimum: int, maximum: float = math.inf) -> Callable[[str], int]:
    bounds = f"from {minimum} to {maximum}" if maximum < math.inf else f"of {minimum} or more"

    def parse(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= maximum):
            raise ArgumentTypeError(f"{text!r} is not a whole number {bounds}")
        return int(text)

    return parse


def duration(minimum: float) -> Callable[[str], float]:
    """A Go duration, in seconds."""

    def parse(text: str) -> float:
        seconds = 0 if text == "0" else durations.seconds(text)
        if seconds is None or seconds < minimum:
            message = f"{text!r} is not a duration of {minimum:g}s or more, such as 90s or 24h"
            raise ArgumentTypeError(message)
        return seconds

    return parse
