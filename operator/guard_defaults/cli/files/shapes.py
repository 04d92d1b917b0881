"""The wrong types and names that the API server refuses before it calls any webhook.

The models name only the fields that we read, and those where YAML invites an unquoted value.
"""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import AliasPath, BaseModel, Field, ValidationError
from pydantic.alias_generators import to_camel

from guard_defaults.api import dns, names, qpoptions, rules
from guard_defaults.api.names import Object
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import get, strings
from guard_defaults.api.validation import Finding, Path, as_stored, check, reworded
from guard_defaults.policy.decision import MAX_ANNOTATION_BYTES, size_of

_HELM = re.compile(r'\{\{-?\s*(?:\$?\.(?:Values|Release|Chart)\.|include\s+")')
_LABEL_VALUE = rules.Rule(
    "is not a label value; use up to 63 letters, digits, '-', '_' and '.'", f"(?:{rules.NAME})?"
)


class Shape(BaseModel, strict=True, alias_generator=to_camel, defer_build=True):
    """The types of some fields of an object. Fields that it does not name may hold anything."""

    @classmethod
    def errors(cls, obj: Object) -> list[Finding]:
        try:
            cls.model_validate(as_stored(obj))
        except ValidationError as invalid:
            return [Finding(error["loc"], reworded(error)) for error in invalid.errors()]
        return []


class Metadata(Shape):
    """Kubernetes' ObjectMeta."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[Object] = []
    managed_fields: list[Object] = []


class ResourceShape(Shape):
    """An object of any kind."""

    metadata: Metadata | None = None


class ConfigMapShape(ResourceShape):
    """A ConfigMap, as `import` reads it."""

    data: dict[str, str] = {}


class Variable(Shape):
    """An environment variable."""

    name: str = ""
    value: str = ""


class Container(Shape):
    """A container or an init container."""

    name: str = ""
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []


class PodSpec(Shape):
    """The spec of a template or a Revision."""

    containers: list[Container] = []
    init_containers: list[Container] = []
    timeout_seconds: int = 0
    container_concurrency: int = 0
    node_selector: dict[str, str] = {}
    service_account_name: str = ""
    automount_service_account_token: bool = True


class TemplateShape(ResourceShape):
    """A workload's template, or a Revision."""

    spec: PodSpec | None = None


class TrafficTarget(Shape):
    """One entry of `spec.traffic`."""

    revision_name: str = ""
    configuration_name: str = ""
    tag: str = ""
    percent: int = 0


class RouteShape(ResourceShape):
    """A Route, or the part of a Service that becomes one."""

    traffic: list[TrafficTarget] = Field([], validation_alias=AliasPath("spec", "traffic"))


class WorkloadShape(RouteShape):
    """A Knative Service or Configuration."""

    template: TemplateShape = Field(validation_alias=AliasPath("spec", "template"))


class ExportShape(Shape):
    """The output of `kn service export`. Its members are checked as objects of their own."""

    service: Object = Field(validation_alias=AliasPath("spec", "service"))
    revisions: list[Object] = Field([], validation_alias=AliasPath("spec", "revisions"))


def metadata_errors(obj: Object) -> Iterator[Finding]:
    """Invalid names, labels and annotations, in an object that has passed `ResourceShape`."""
    name = name_of(obj)
    field = "name" if get(obj, "metadata", "name") or not name else "generateName"
    if not name:
        yield Finding(("metadata", field), "is required")
    elif _HELM.search(name):
        yield from helm_placeholders(name, ("metadata", field))
    # The API server appends random letters to a generateName, so that one may end in "-".
    elif not is_name(name if field == "name" else f"{name}x"):
        advice = "use up to 253 lower-case letters, digits, '-' and '.'"
        yield Finding(("metadata", field), f"{quoted(name)} is not a name; {advice}")
    for key, value in strings(obj, "metadata", "labels").items():
        yield from check(rules.LABEL_KEY, key, ("metadata", "labels", key))
        yield from check([_LABEL_VALUE], value, ("metadata", "labels", key))
    annotations = strings(obj, "metadata", "annotations")
    for key in annotations:
        yield from check(
            rules.ANNOTATION_NAME, qpoptions.lower(key), ("metadata", "annotations", key)
        )
    if size_of(annotations) > MAX_ANNOTATION_BYTES:
        yield Finding(("metadata", "annotations"), "are over Kubernetes' limit of 256 KiB")


def is_name(text: str) -> bool:
    """Whether the text may be an object's name."""
    return len(text) <= 253 and bool(re.fullmatch(dns.SUBDOMAIN, text))


def name_of(obj: Object) -> str:
    """The object's name, or else its generateName, or else an empty string."""
    name = get(obj, "metadata", "name") or get(obj, "metadata", "generateName")
    return name if isinstance(name, str) else ""


def helm_placeholders(value: Any, path: Path = ()) -> Iterator[Finding]:
    """Helm's expressions inside strings. They are legal there, so they are only warned of."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            if step != names.LAST_APPLIED:
                yield from helm_placeholders(item, (*path, step))
    elif isinstance(value, str) and _HELM.search(value):
        yield Finding(path, f"{quoted(value)} looks like an unrendered Helm template")
