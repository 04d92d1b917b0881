"""Checking the GuardDefaults in files as the API server and the operator would."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from guard_defaults.api import names
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.models import Spec
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import get
from guard_defaults.api.validation import Finding, Path, validate
from guard_defaults.cli.files import shapes
from guard_defaults.cli.files.documents import Document
from guard_defaults.crd import definition as crd

MAX_FINDINGS = 10_000
NONE_FOUND = f"the input holds no {names.KIND}"

_METADATA_FIELDS = (
    *("name", "generateName", "namespace", "labels", "annotations", "finalizers", "uid"),
    *("ownerReferences", "managedFields", "resourceVersion", "generation", "selfLink"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)


class CheckedPolicy(NamedTuple):
    """A GuardDefaults from a file, with all that was found in it."""

    document: Document
    name: str
    spec: Spec | None
    """None if there are errors."""
    errors: Sequence[Finding]
    warnings: Sequence[Finding]


def is_policy(document: Document) -> bool:
    """Near misses count, so that a typo gets an error and is not skipped as some other kind."""
    if document.group == names.GROUP:
        return document.kind not in ("Guardian", "GuardianList", f"{names.KIND}List")
    return document.kind.lower().startswith("guarddefault")


def check(documents: Iterable[Document]) -> Iterator[CheckedPolicy]:
    """Check each policy among the documents, and pass over the other kinds."""
    schema = _schema_around_the_spec()
    first_by_name: dict[str, Document] = {}
    findings = 0
    for document in filter(is_policy, documents):
        obj = document.object
        name, result = shapes.name_of(obj), validate(obj.get("spec"))
        errors = document.type_errors(names.API_VERSION, names.KIND)
        errors += _unknown_fields(obj, schema, ())
        errors += shapes.ResourceShape.errors(obj) or shapes.metadata_errors(obj)
        first = first_by_name.setdefault(name, document)
        if name and first is not document:
            message = f"{quoted(name)} is also the name of the policy at {first.file}:{first.line}"
            errors.append(Finding(("metadata", "name"), message))
        errors += result.errors
        warnings = [*result.warnings, *shapes.helm_placeholders(obj.get("spec"), ("spec",))]
        if get(obj, "metadata", "namespace"):
            message = "is ignored, as a policy is cluster-wide; use spec.namespaceSelector"
            warnings.append(Finding(("metadata", "namespace"), message))
        findings += len(errors) + len(warnings)
        if findings > MAX_FINDINGS:
            first_finding = document.error([*errors, *warnings][0])
            raise CannotRunError(f"over {MAX_FINDINGS:,} findings, such as {first_finding}")
        spec = None if errors else result.spec
        yield CheckedPolicy(document, name, spec, errors, warnings)


def specs(documents: Iterable[Document]) -> dict[str, Spec]:
    """The policies for --policies, by name. Raises an error if one is invalid, or there is none."""
    by_name = {}
    for policy in check(documents):
        policy.document.raise_first(policy.errors)
        if policy.spec:
            by_name[policy.name] = policy.spec
    if not by_name:
        raise CannotRunError(f"--policies: {NONE_FOUND}")
    return by_name


def _schema_around_the_spec() -> Any:
    """The CRD's schema, with the metadata's fields added and the spec left to `validate`."""
    metadata: Any = {"properties": {name: {} for name in _METADATA_FIELDS}}
    return {"properties": crd.schema()["properties"] | {"metadata": metadata, "spec": {}}}


def _unknown_fields(value: Any, schema: Any, path: Path) -> Iterator[Finding]:
    """The fields that `kubectl apply --validate=strict` would refuse."""
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _unknown_fields(item, schema["items"], (*path, index))
    elif isinstance(value, dict) and "properties" in schema:
        for key, item in value.items():
            if key in schema["properties"]:
                yield from _unknown_fields(item, schema["properties"][key], (*path, key))
            elif item is not None:
                yield Finding((*path, key), "unknown field")
