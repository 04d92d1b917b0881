"""Reading and editing parsed JSON by path, like client-go's `unstructured` helpers.

Nothing is changed in place. An edit copies the maps on its path and shares all else.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from guard_defaults.api.names import Object
from guard_defaults.api.text import quoted


class MalformedError(ValueError):
    """A field has the wrong type. Mutating webhooks run before the schema check, and see these."""


def get(value: Any, *path: str) -> Any:
    """The value at a path, or None."""
    for step in path:
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value


def items(value: Any, *path: str) -> list[Any]:
    """The list at a path, or an empty one."""
    value = get(value, *path)
    return value if isinstance(value, list) else []


def put(obj: Any, path: Sequence[str], value: Any) -> Object:
    """A copy with the value at the path, or without the field if the value is None."""
    copy = dict(obj) if isinstance(obj, dict) else {}
    step, *rest = path
    # To set a value, missing maps on the way are created. To remove one, they are not.
    if rest and (value is not None or step in copy):
        copy[step] = put(copy.get(step), rest, value)
    elif value is None:
        copy.pop(step, None)
    else:
        copy[step] = value
    return copy


def changed_paths(before: Any, after: Any, *path: str) -> Iterator[tuple[str, ...]]:
    """The fields that differ. A list counts as one field, since a merge patch replaces it whole."""
    if before == after:
        return
    present = [side for side in (before, after) if side is not None]
    # An empty map against an absent one has no key to name, so the map itself is the change.
    if all(isinstance(side, dict) for side in present) and any(present):
        for key in sorted({key for side in present for key in side}):
            yield from changed_paths(get(before, key), get(after, key), *path, key)
    else:
        yield path


def strings(obj: Object, *path: str) -> dict[str, str]:
    """A copy of the labels or annotations at a path. Raises MalformedError if they are no such map.

    An absent or null map counts as empty, and a null value as absent, as in the API server.
    """
    value: Any = obj
    for depth, step in enumerate(path, 1):
        value = value.get(step)
        if value is None:
            return {}
        if not isinstance(value, dict):
            raise MalformedError(f"{'.'.join(path[:depth])} must be a mapping")
    for key, item in value.items():
        if not isinstance(item, str) and item is not None:
            raise MalformedError(f"{'.'.join(path)}[{quoted(key)}] must be a string; quote it")
    return {key: item for key, item in value.items() if item is not None}


def identity_of(obj: Object) -> tuple[str | None, int | None]:
    """The object's UID and generation. While both stay the same, so does its spec."""
    return obj["metadata"].get("uid"), obj["metadata"].get("generation")
