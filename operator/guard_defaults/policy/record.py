"""The record of what we added to a template. A stored format: see docs/formats.md."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from guard_defaults.api import qpoptions, rules
from guard_defaults.api.names import POD_INFO

_FORMAT = 1
_LONGEST_PLAIN = 32
_LONGEST_CACHED = 2048
_LONGEST_SOURCE = 253


class FromPolicy(str):
    """The name of the policy that gave a value."""


class FromAnnotation(str):
    """The key of the user's own `guard.knative.dev/*` annotation that a value was made of."""


Source = FromPolicy | FromAnnotation


class Entry(NamedTuple):
    value: str
    source: Source


Record = Mapping[str, Entry]


def fingerprint(value: str) -> str:
    """A value as it is recorded. A digest is longer than any plain value, so they never meet."""
    if len(value) <= _LONGEST_PLAIN:
        return value
    return f"sha256:{hashlib.sha256(value.encode(errors='surrogatepass')).hexdigest()[:32]}"


def write(added: Record) -> str:
    sources: dict[str, dict[str, str]] = {}
    for key, (value, source) in added.items():
        sources.setdefault(source, {})[key] = fingerprint(value)
    return json.dumps({"by": sources, "v": _FORMAT}, separators=(",", ":"), sort_keys=True)


def read(text: str | None) -> Record | None:
    """The fingerprint and source of each key, or None if there is no readable record."""
    if text is None:
        return None
    return _parse_cached(text) if len(text) <= _LONGEST_CACHED else _parse(text)


def _parse(text: str) -> Record | None:
    try:
        match json.loads(text):
            case {"v": 1, "by": dict(sources)}:
                return {
                    key: Entry(value, source_of(source))
                    for source, values in sources.items()
                    # A source is shown beside each of its keys, so a forged one must be a name.
                    if len(source) <= _LONGEST_SOURCE and source.isprintable()
                    for key, value in values.items()
                    if isinstance(value, str) and _could_be_ours(key)
                } or None
    except (ValueError, AttributeError, RecursionError):
        pass
    return None


# Most templates in a cluster carry one of a few records.
_parse_cached = lru_cache(256)(_parse)


def source_of(text: str) -> Source:
    """The format tells the two apart by a slash, which no policy's name can have."""
    return FromAnnotation(text) if "/" in text else FromPolicy(text)


def _could_be_ours(key: str) -> bool:
    """A forged record must not make us withdraw, say, the user's autoscaling annotations."""
    if key == POD_INFO or key.startswith(qpoptions.PREFIX):
        return True
    return rules.first_broken(rules.ANNOTATION_KEY, key) is None
