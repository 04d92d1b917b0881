"""The record: an annotation that lists the values which we added to a template or a Revision.

With it, a later write can update or withdraw our values and leave the user's alone. It looks like
`{"by": {"POLICY": {"KEY": "VALUE"}}, "v": 1}`, and is a stored format: see docs/formats.md.
Users can write it too, so it is read as untrusted input.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from guard_defaults.api import qpoptions, rules
from guard_defaults.api.names import POD_INFO

_FORMAT_VERSION = 1
LONGEST_PLAIN_VALUE = 32
_LONGEST_CACHED_RECORD = 2048
_LONGEST_SOURCE = 253


class FromPolicy(str):
    """The name of the policy that gave a value."""


class FromAnnotation(str):
    """The key of the user's own `guard.knative.dev/*` annotation that a value was made of."""


Source = FromPolicy | FromAnnotation


class Entry(NamedTuple):
    """One annotation that we added. After `read`, its value is only a fingerprint."""

    value: str
    source: Source


Record = Mapping[str, Entry]
"""The entries, by annotation key."""


def fingerprint(value: str) -> str:
    """A value as the record holds it: itself if it is short, or else a digest.

    A digest is longer than any short value, so the one cannot be mistaken for the other.
    """
    if len(value) <= LONGEST_PLAIN_VALUE:
        return value
    digest = hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()
    return f"sha256:{digest[:32]}"


def write(added: Record) -> str:
    """The annotation's text. The same entries always give the same text, and so no Revision."""
    by_source: dict[str, dict[str, str]] = {}
    for key, (value, source) in added.items():
        by_source.setdefault(source, {})[key] = fingerprint(value)
    document = {"by": by_source, "v": _FORMAT_VERSION}
    return json.dumps(document, separators=(",", ":"), sort_keys=True)


def read(text: str | None) -> Record | None:
    """The entries in the annotation's text, or None if it is absent, empty or unreadable."""
    if text is None:
        return None
    return _parse_cached(text) if len(text) <= _LONGEST_CACHED_RECORD else _parse(text)


def _parse(text: str) -> Record | None:
    try:
        match json.loads(text):
            case {"v": 1, "by": dict(by_source)}:
                entries = {
                    key: Entry(value, source_of(source))
                    for source, values in by_source.items()
                    if _could_be_a_source(source)
                    for key, value in values.items()
                    if isinstance(value, str) and _could_be_ours(key)
                }
                return entries or None
    except (ValueError, AttributeError, RecursionError):
        pass
    return None


# Most templates in a cluster carry one of a few records.
_parse_cached = lru_cache(256)(_parse)


def source_of(text: str) -> Source:
    """A source from its text. An annotation's key has a slash, which no policy's name can have."""
    return FromAnnotation(text) if "/" in text else FromPolicy(text)


def _could_be_a_source(text: str) -> bool:
    """Reports show the source beside each key, so a forged one must not be long or unprintable."""
    return len(text) <= _LONGEST_SOURCE and text.isprintable()


def _could_be_ours(key: str) -> bool:
    """Whether a policy could set the key.

    A forged record must not make us withdraw, say, the user's autoscaling annotations.
    """
    if key == POD_INFO or key.startswith(qpoptions.PREFIX):
        return True
    return rules.first_broken(rules.ANNOTATION_KEY, key) is None
