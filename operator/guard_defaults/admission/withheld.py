"""The parts of an object that pass through Kopf unread.

Kopf keeps a record of each `metadata.uid` that it is shown, for ever, and copies and compares all
the rest in Python. So the UID and the bulky parts reach it sealed, and the handlers unseal them.
"""

from collections.abc import Callable, Mapping
from typing import Any, Self

from guard_defaults.api.names import Object

_ALWAYS = ("uid", "managedFields", "status")


class _Sealed(str):
    """To Kopf, an empty string."""

    value: Any

    def __deepcopy__(self, _: object) -> Self:
        return self


def sealed(obj: Object, is_large: bool) -> Object:
    """Of a large object, all lists and maps are sealed, so that it holds up no other review."""

    def seal(key: str, value: Any) -> Any:
        if key not in _ALWAYS and not (is_large and isinstance(value, dict | list)):
            return value
        wrapper = _Sealed()
        wrapper.value = value
        return wrapper

    return _each_field(obj, seal)


def unsealed(body: Mapping[str, Any]) -> Object:
    return _each_field(body, lambda _, value: value.value if type(value) is _Sealed else value)


def becoming(result: Object) -> Callable[[Any], None]:
    """A function for `patch.fns`, from whose edit of a sealed body Kopf derives the JSON Patch."""

    def edit(body: Object) -> None:
        edited = _resealed(result, body)
        if isinstance(result.get("metadata"), dict) and isinstance(body.get("metadata"), dict):
            edited["metadata"] = _resealed(result["metadata"], body["metadata"])
        body.clear()
        body.update(edited)

    return edit


def _resealed(result: Object, before: Object) -> Object:
    """A part that is unchanged stays sealed, and so out of the patch."""
    return {
        key: was if type(was := before.get(key)) is _Sealed and was.value == value else value
        for key, value in result.items()
    }


def _each_field(obj: Mapping[str, Any], change: Callable[[str, Any], Any]) -> Object:
    return {
        key: {name: change(name, field) for name, field in value.items()}
        if key == "metadata" and isinstance(value, dict)
        else change(key, value)
        for key, value in obj.items()
    }
