"""Reading and editing Knative's objects. Edits copy what they change and share the rest."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from guard_defaults.api.names import SERVING, Object
from guard_defaults.api.text import quoted

Annotations = Mapping[str, str]

TEMPLATE = ("spec", "template")
TEMPLATE_ANNOTATIONS = (*TEMPLATE, "metadata", "annotations")


class PodTemplate(NamedTuple):
    """What an extension depends on, from a template or a Revision."""

    annotations: Annotations
    has_token: bool


class MalformedError(ValueError):
    """Mutating webhooks run before the schema is checked, so they see such objects."""


def get(value: Any, *path: str) -> Any:
    """The value at a path, or None."""
    for step in path:
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value


def items(value: Any, *path: str) -> list[Any]:
    """The list at a path, or an empty one."""
    found = get(value, *path)
    return found if isinstance(found, list) else []


def put(obj: Any, path: Sequence[str], value: Any) -> Object:
    """A copy with the value at the path, or without the field if the value is None."""
    copy = dict(obj) if isinstance(obj, dict) else {}
    step, *rest = path
    if rest and (value is not None or step in copy):
        copy[step] = put(copy.get(step), rest, value)
    elif value is None:
        copy.pop(step, None)
    else:
        copy[step] = value
    return copy


def strings(obj: Object, *path: str) -> dict[str, str]:
    """The map of strings at a path. Absent, null and empty are alike, as in the API server."""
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


def labels_of(obj: Object) -> dict[str, str]:
    return strings(obj, "metadata", "labels")


def template_annotations(obj: Object) -> dict[str, str]:
    return strings(obj, *TEMPLATE_ANNOTATIONS)


def pod_template_of(obj: Object) -> PodTemplate:
    """The pod that a Service, Configuration or Revision asks for."""
    path = () if obj.get("kind") == "Revision" else TEMPLATE
    token = get(obj, *path, "spec", "automountServiceAccountToken")
    return PodTemplate(strings(obj, *path, "metadata", "annotations"), token is not False)


def has_template(obj: Object) -> bool:
    return get(obj, *TEMPLATE) is not None


def revision_name(obj: Object) -> str | None:
    """The name that the user gave the Revision, if they did."""
    return get(obj, *TEMPLATE, "metadata", "name") or None


def controller_of(obj: Object, kind: str) -> str | None:
    """The name of the Knative object of this kind that controls this one."""
    for owner in items(obj, "metadata", "ownerReferences"):
        group = str(get(owner, "apiVersion")).partition("/")[0]
        if get(owner, "controller") and get(owner, "kind") == kind and group == SERVING:
            return str(owner.get("name"))
    return None


def owned_by_service(obj: Object) -> bool:
    return obj.get("kind") == "Configuration" and controller_of(obj, "Service") is not None


def workload_name(obj: Object) -> str:
    """The name by which `spec.workloads` knows a Service, Configuration or Revision."""
    name = configuration_of(obj) if obj.get("kind") == "Revision" else get(obj, "metadata", "name")
    return name or ""


def configuration_of(revision: Object) -> str | None:
    label = labels_of(revision).get(f"{SERVING}/configuration")
    return controller_of(revision, "Configuration") or label
