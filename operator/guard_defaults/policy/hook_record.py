"""The hook record: an annotation that lists what hooks changed in a template.

When a user applies the same file again, the template must stay as it is stored. But a hook may
give another answer by then, or be gone, so the file cannot simply be compared with the template.
The record therefore has an *edit* for each field that a hook changed: the field's path, a digest
of what the user sent there, and a digest of what the hook left. If the user sends the same again,
the field counts as unchanged. This is a stored format: see docs/formats.md.
"""

import hashlib
import json
from typing import Any

from guard_defaults.api.names import HOOKED, Object
from guard_defaults.api.unstructured import changed_paths, get, put
from guard_defaults.knative import TEMPLATE, TEMPLATE_ANNOTATIONS

_Path = tuple[str, ...]

_RECORD_PATH = (*TEMPLATE_ANNOTATIONS, HOOKED)
# Users can forge the record. These two limits bound the work that a forged one can cause.
_LONGEST_PATH = 32
_MAX_ENCLOSING_EDITS = 1


def with_record(before: Object, after: Object) -> Object:
    """The object `after` a hook, with the hook's changes added to the edits recorded `before`."""
    sent = _digests_as_sent(before)
    for path in changed_paths(get(before, *TEMPLATE), get(after, *TEMPLATE)):
        if (*TEMPLATE, *path) != _RECORD_PATH:
            sent.setdefault(path, _digest(before, path))
    edits = []
    for path, sent_digest in sorted(sent.items()):
        left_digest = _digest(after, path)
        if left_digest != sent_digest:
            edits.append([path, sent_digest, left_digest])
    text = json.dumps({"edits": edits, "v": 1}, separators=(",", ":")) if edits else None
    return put(after, _RECORD_PATH, text)


def without_stale_edits(obj: Object) -> Object:
    """The object, with the edits of fields that the user has since changed taken off its record."""
    return with_record(obj, obj)


def with_stored_edits(obj: Object, stored: Object) -> Object:
    """The request, with the stored value in each edited field where the user sent the same again.

    What still differs from the stored template after this is the user's own change.
    """
    sent_now, sent_then = _digests_as_sent(obj), _digests_as_sent(stored)
    unchanged = []
    for path in sent_now.keys() | sent_then.keys():
        # Where no hook edited a field, it holds what the user sent.
        now = sent_now.get(path) or _digest(obj, path)
        then = sent_then.get(path) or _digest(stored, path)
        if now == then:
            unchanged.append((*TEMPLATE, *path))
    result: Object = _copy_fields(stored, obj, unchanged) if unchanged else obj
    return result


def _copy_fields(source: Any, target: Any, paths: list[_Path]) -> Any:
    """A copy of `target` that has the values of `source` at these paths.

    A `put` for each path would do the same, but would copy the maps on the way once for each.
    """
    if () in paths:
        return source
    paths_by_field: dict[str, list[_Path]] = {}
    for path in paths:
        paths_by_field.setdefault(path[0], []).append(path[1:])
    result = dict(target) if isinstance(target, dict) else {}
    for field, inner_paths in paths_by_field.items():
        result[field] = _copy_fields(get(source, field), result.get(field), inner_paths)
        if get(source, field) is None and not result[field]:
            del result[field]
    return result


def _digests_as_sent(obj: Object) -> dict[_Path, str]:
    """The digest of what the user sent, for each edited field that is still as the hook left it."""
    text = get(obj, *_RECORD_PATH)
    if not isinstance(text, str):
        return {}
    try:
        parsed = json.loads(text)
        if parsed["v"] != 1:
            return {}
        edits = {tuple(map(str, path)): (sent, left) for path, sent, left in parsed["edits"]}
    except (ValueError, TypeError, KeyError, RecursionError):
        return {}

    digests = {}
    for path, (sent, left) in edits.items():
        if not isinstance(sent, str) or not 0 < len(path) <= _LONGEST_PATH:
            continue
        # Hooks seldom edit a field inside another edited one. A forged record would nest them, to
        # make us digest the same large value once for each level.
        enclosing = sum(path[:end] in edits for end in range(1, len(path)))
        if enclosing <= _MAX_ENCLOSING_EDITS and left == _digest(obj, path):
            digests[path] = sent
    return digests


def _digest(obj: Object, path: _Path) -> str:
    """A digest of the value at this path in the object's template."""
    text = json.dumps(get(obj, *TEMPLATE, *path), separators=(",", ":"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
