"""Picking out the objects in the input that the operator would review.

Each is called a subject. The other objects in the input are passed through unchanged.
"""

import re
from collections.abc import Iterable, Iterator, Set
from itertools import islice
from typing import NamedTuple

from guard_defaults.api import dns
from guard_defaults.api.names import API_VERSION, GROUP, KIND, SERVING, Object
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import get
from guard_defaults.api.validation import Finding, Path
from guard_defaults.cli import output
from guard_defaults.cli.files import policies, shapes
from guard_defaults.cli.files.documents import Document
from guard_defaults.knative import labels_of

GroupResource = tuple[str, str]
"""An API group and the plural name of a resource in it."""

_KNATIVE_VERSION = f"{SERVING}/v1"
_KNATIVE_KINDS: dict[str, tuple[str, type[shapes.Shape]]] = {
    "Service": ("services", shapes.WorkloadShape),
    "Configuration": ("configurations", shapes.WorkloadShape),
    "Revision": ("revisions", shapes.TemplateShape),
    "Route": ("routes", shapes.RouteShape),
}
_KN_GROUP = "client.knative.dev"


class Subject(NamedTuple):
    """An object that would be reviewed."""

    document: Document
    resource: str
    export: Document | None = None
    """The output of `kn service export` that holds this object, if it is inside one."""

    @property
    def version(self) -> str:
        return str(self.document.object["apiVersion"]).rpartition("/")[2]

    @property
    def is_workload(self) -> bool:
        """Whether it is a Service or a Configuration, the kinds that have a template."""
        return self.document.group == SERVING and self.resource in ("services", "configurations")

    @property
    def is_revision(self) -> bool:
        return (self.document.group, self.resource) == (SERVING, "revisions")

    @property
    def has_pod(self) -> bool:
        return self.is_workload or self.is_revision

    def namespace(self, default: str) -> str:
        return get(self.document.object, "metadata", "namespace") or default


def find_subjects(
    documents: Iterable[Document], also: Set[GroupResource], namespace_flag: str | None
) -> Iterator[Subject]:
    """Knative's objects, and those of the resources `also`.

    Raises FileError for one that the API server would refuse before it calls any webhook.
    """
    for document in documents:
        # kn's group has one kind that is not a list, so any other name is a typo for it.
        if document.group == _KN_GROUP and not document.kind.endswith("List"):
            for member in find_subjects(_members_of_export(document), also, namespace_flag):
                yield member._replace(export=document)
        elif resource := _reviewed_resource(document, also):
            for finding in islice(shapes.helm_placeholders(document.object), 1):
                output.warning_paragraph(str(document.error(finding)))
            document.raise_first(_namespace_errors(document.object, namespace_flag))
            yield Subject(document, resource)


def namespace_labels(documents: Iterable[Document]) -> dict[str, dict[str, str]]:
    """The labels of each Namespace in the input, by its name."""
    namespaces = {}
    for document in documents:
        if document.is_core("Namespace"):
            document.raise_first(shapes.ResourceShape.errors(document.object))
            document.raise_first(shapes.metadata_errors(document.object))
            namespaces[shapes.name_of(document.object)] = labels_of(document.object)
    return namespaces


def _reviewed_resource(document: Document, also: Set[GroupResource]) -> str | None:
    """The document's resource, once its form is checked, or None if it is not reviewed."""
    obj = document.object
    if document.group == SERVING and document.kind in _KNATIVE_KINDS:
        resource, shape = _KNATIVE_KINDS[document.kind]
        document.raise_first(document.type_errors(_KNATIVE_VERSION, document.kind))
        document.raise_first(shape.errors(obj) or shapes.metadata_errors(obj))
        return resource
    for resource in _possible_plurals(document.kind):
        if (document.group, resource) in also:
            document.raise_first(shapes.ResourceShape.errors(obj))
            return resource
    if document.group == GROUP and policies.is_policy(document):
        document.raise_first(document.type_errors(API_VERSION, KIND))
    return None


def _members_of_export(export: Document) -> Iterator[Document]:
    """The Service and then the Revisions, as `kn service import` creates them."""
    export.raise_first(export.type_errors(f"{_KN_GROUP}/v1alpha1", "Export"))
    export.raise_first(shapes.ExportShape.errors(export.object))
    yield _member(export, "Service", export.object["spec"]["service"], ("spec", "service"))
    for index, revision in enumerate(export.object["spec"].get("revisions") or ()):
        yield _member(export, "Revision", revision, ("spec", "revisions", index))


def _member(export: Document, kind: str, obj: Object, path: Path) -> Document:
    # kn knows each member's type from its place, and so does not need these two fields.
    obj["apiVersion"] = str(obj.get("apiVersion") or _KNATIVE_VERSION)
    obj["kind"] = str(obj.get("kind") or kind)
    member = Document(obj, export.file, export.line_of(path), export.lines)
    member.raise_first(member.type_errors(_KNATIVE_VERSION, kind))
    return member


def _namespace_errors(obj: Object, namespace_flag: str | None) -> Iterator[Finding]:
    path = ("metadata", "namespace")
    own = get(obj, *path)
    if own and not re.fullmatch(dns.LABEL, own):
        yield Finding(path, f"{quoted(own)} is not the name of a namespace")
    if own and namespace_flag and own != namespace_flag:
        yield Finding(path, f"is {quoted(own)}, but -n says {quoted(namespace_flag)}")


def _possible_plurals(kind: str) -> tuple[str, ...]:
    """What the kind's resource may be called. Only a cluster could say for sure."""
    kind = kind.lower()
    return f"{kind}s", f"{kind}es", f"{kind.removesuffix('y')}ies", kind
