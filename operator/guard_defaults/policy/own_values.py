"""A team's own values that cannot do what they say.

An *extension* is a plug-in of Knative's queue-proxy, such as Security-Guard ("Guard"). It does not
complain of a value that it cannot use: it stays off, or crashes.
"""

from collections.abc import Iterator
from typing import NamedTuple

from guard_defaults.api import durations, qpoptions
from guard_defaults.api.pitfalls import guard_url_fault
from guard_defaults.api.qpoptions import DISABLE, ENABLE, GUARD_CONFIG, GUARD_URL
from guard_defaults.api.text import quoted
from guard_defaults.policy.normalized import NormalizedAnnotations

# Anything but "enable" leaves an extension off, which is also what these words ask for.
_WORDS_FOR_OFF = frozenset(["", "0", "disabled", "false", "n", "no", "none", "off"])
# Guard cuts each of these to whole seconds and divides by it. The values are the least that work.
_SHORTEST_INTERVALS = {
    f"{GUARD_CONFIG}pod-monitor-interval": "2s",
    f"{GUARD_CONFIG}guardian-sync-interval": "5s",
}
_LONGEST_DURATION = 64


class Mistake(NamedTuple):
    """One annotation that an extension would not take as it is meant."""

    key: str
    """The option in its usual spelling."""
    spelling: str
    problem: str
    """What happens, and what to write instead. It follows the annotation in a message."""
    only_warns: bool = False
    """False for a value that keeps the extension from running as the team meant."""


def mistakes(annotations: NormalizedAnnotations) -> Iterator[Mistake]:
    for key, spellings in annotations.items():
        is_activation = qpoptions.extension_activated_by(key) is not None
        if not is_activation and key not in _SHORTEST_INTERVALS and key != GUARD_URL:
            continue
        for spelling, written in spellings.items():
            value = qpoptions.as_read(written)
            if is_activation and value not in (ENABLE, DISABLE):
                extension = qpoptions.title_of(key)
                problem = (
                    f"does not activate {extension}; use {quoted(ENABLE)} or {quoted(DISABLE)}"
                )
                yield Mistake(key, spelling, problem, value in _WORDS_FOR_OFF)
            elif key in _SHORTEST_INTERVALS and _is_under_a_second(value):
                problem = f'makes queue-proxy crash; use "{_SHORTEST_INTERVALS[key]}" or more'
                yield Mistake(key, spelling, problem)
            elif key == GUARD_URL and (fault := guard_url_fault(value)):
                problem = f"{fault}, so Guard cannot fetch its rules; remove that"
                yield Mistake(key, spelling, problem, only_warns=True)


def _is_under_a_second(text: str) -> bool:
    """Go also reads a sign, and a bare 0. For what is no duration, Guard uses its default."""
    unsigned = text[1:] if text.startswith(("+", "-")) else text
    seconds = durations.seconds(unsigned) if len(text) <= _LONGEST_DURATION else None
    return unsigned == "0" or (seconds is not None and seconds < 1)
