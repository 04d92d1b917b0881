"""The rules for single strings in a spec: keys, names, durations, URLs and times.

Each is stated once, here. `validation` applies it in Python, and hack/crd/ turns it into
CEL for the API server. So a pattern must mean the same to Python's `re` and to Go's RE2.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from guard_defaults.api import dns, durations
from guard_defaults.api.qpoptions import DISABLE, ENABLE


class Rule(NamedTuple):
    """A pattern that a whole string must match, or must not, with the error if it is broken."""

    message: str
    """The error without its subject, such as "is not a duration; ...". The caller adds that."""
    pattern: str
    forbidden: bool = False
    """If set, the string must not match the pattern."""
    least_seconds: int = 0
    """If set, the string is a duration, and must last at least this long."""

    def holds(self, text: str) -> bool:
        if self.least_seconds:
            return (durations.seconds(text) or 0) >= self.least_seconds
        return bool(re.fullmatch(self.pattern, text)) != self.forbidden


def first_broken(rules: Iterable[Rule], text: str) -> Rule | None:
    return next((rule for rule in rules if not rule.holds(text)), None)


def _must_match(pattern: str, message: str) -> Rule:
    return Rule(message, pattern)


def _must_not_match(pattern: str, message: str) -> Rule:
    return Rule(message, pattern, forbidden=True)


def _lasts_at_least(least: int, otherwise: str) -> Rule:
    message = f"is out of range: under {least}s, {otherwise}"
    return Rule(message, durations.PATTERN, least_seconds=least)


def _qualified_name(letters: str, message: str) -> tuple[Rule, ...]:
    """The rules for a key like `example.com/name`, whose prefix may have these letters."""
    label = f"[{letters}0-9](?:[-{letters}0-9]*[{letters}0-9])?"
    return (
        _must_not_match("[^/]{254,}/.*", "has a prefix of over 253 characters"),
        _must_match(rf"(?:{label}(?:\.{label})*/)?{NAME}", message),
    )


NAME = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_NAME_ADVICE = (
    "use an optional DNS prefix and a slash, then up to 63 letters, digits, '-', '_' and '.'"
)
_DURATION = _must_match(durations.PATTERN, 'is not a duration; write it like "5s" or "1m30s"')
_HOST = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]*[A-Za-z0-9.])?|\[[0-9A-Fa-f:.]+\]"
_PORT = "[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]"

LABEL_KEY = _qualified_name("a-z", f"is not a label key; {_NAME_ADVICE}")
ANNOTATION_NAME = _qualified_name("A-Za-z", f"is not an annotation key; {_NAME_ADVICE}")
ANNOTATION_KEY = (
    *ANNOTATION_NAME,
    _must_not_match(
        r"(?i:(?:[^/]*\.)?knative\.dev/.*)",
        "is in knative.dev, where one bad value would stop every deploy; "
        "use guard or qpoptions, or Knative's own ConfigMaps",
    ),
)
QPOPTION_KEY = (
    _must_not_match(".*/.*", "has a prefix; leave out qpoption.knative.dev/"),
    _must_not_match(
        ".*[A-Z].*", "has upper case, which extensions do not see; write it in lower case"
    ),
    _must_not_match(".{64,}", "is too long for an annotation name; use at most 63 characters"),
    _must_match(
        # The API server reports every rule that is broken. The first alternative lets through
        # what the rules above refuse, so that one mistake gets one message.
        ".*[/A-Z].*|[a-z0-9][a-z0-9_.]*-(?:activate|config-[-a-z0-9_.]*[a-z0-9])",
        "is not an option; write <extension>-activate or <extension>-config-<key>, "
        "with no hyphen in the extension's name",
    ),
)
ACTIVATION = _must_match(
    f"{ENABLE}|{DISABLE}", f'does not activate an extension; use "{ENABLE}" or "{DISABLE}"'
)
POD_MONITOR_INTERVAL = (_DURATION, _lasts_at_least(2, "Guard never checks the pod"))
# Guard cuts this interval to whole seconds and then divides by it, so under 1s it divides by zero.
SYNC_INTERVAL = (_DURATION, _lasts_at_least(1, "Guard crashes"))
# The empty string is allowed, and stands for the address that is built into Guard.
URL = (
    _must_match(
        f"|https?://(?:{_HOST})(?::(?:{_PORT}))?(?:[/?][!-~]*)?",
        'is not an http or https URL; write it like "https://guard-service.knative-serving"',
    ),
)

WORKLOAD = (_must_match(f"{dns.LABEL}/{dns.SUBDOMAIN}", "is not of the form namespace/name"),)
_DATE = "[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
TIME = (
    _must_match(
        rf"{_DATE}T{_CLOCK}:[0-5][0-9](?:\.[0-9]+)?(?:Z|[-+]{_CLOCK})",
        'is not an RFC 3339 time with a zone; write it like "2030-03-01T00:00:00Z"',
    ),
)

# The rules for the values of Security-Guard's options, in a policy and in a user's own
# `guard.knative.dev/*` annotations.
GUARD_OPTIONS = {
    "guard-config-pod-monitor-interval": POD_MONITOR_INTERVAL,
    "guard-config-guardian-sync-interval": SYNC_INTERVAL,
    "guard-config-guard-url": URL,
}
