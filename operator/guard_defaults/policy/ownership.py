"""Which of a template's annotations are the user's, and which are defaults that we added.

We list the defaults that we add in one more annotation, the *record*. An annotation is ours if the
record lists it with its present value. But a user can *pin* such a value, and make it theirs, by
writing it in their manifest. We can tell that from kubectl's last-applied annotation, or after a
server-side apply from `managedFields`.

A manifest that holds the record too is an export (`kubectl get -o yaml`), and pins nothing.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple, Self

from guard_defaults.api.names import HOOKED, LAST_APPLIED, RECORD, Object
from guard_defaults.api.text import printable
from guard_defaults.api.unstructured import get, items
from guard_defaults.knative import (
    TEMPLATE_ANNOTATIONS,
    Annotations,
    PodTemplate,
    pod_template_of,
    template_annotations,
)
from guard_defaults.policy import record

# Where an entry of `managedFields` lists the template annotations that its manager owns.
_MANAGED_ANNOTATIONS = ("fieldsV1", *(f"f:{step}" for step in TEMPLATE_ANNOTATIONS))
_MAX_KEYS_TO_SEARCH = 16
_LONGEST_OWNER = 320


class StoredTemplate(NamedTuple):
    """A stored template's annotations, or a Revision's, split into the user's and ours."""

    users: PodTemplate
    """The template as the user wrote it."""
    ours: record.Record
    """Each default, with its value in full, where the stored record may hold only a digest."""

    @classmethod
    def of(cls, obj: Object) -> Self:
        """Of a Service, Configuration or Revision. A Revision has no manifest to pin a value."""
        return cls.of_pod(pod_template_of(obj), {} if obj.get("kind") == "Revision" else obj)

    @classmethod
    def of_pod(cls, pod: PodTemplate, workload: Object | None = None) -> Self:
        recorded = record.read(pod.annotations.get(RECORD)) or {}
        users = _without_ours(pod.annotations, recorded, workload or {})
        ours = {
            key: record.Entry(value, recorded[key].source)
            for key, value in pod.annotations.items()
            if key in recorded and key not in users
        }
        return cls(pod._replace(annotations=users), ours)

    @property
    def values(self) -> Annotations:
        """The user's annotations and ours together, without the record."""
        return {**self.users.annotations, **{key: entry.value for key, entry in self.ours.items()}}

    @property
    def from_policies(self) -> record.Record:
        """The part of `ours` that policies gave, and not the user's shorthands."""
        return {
            key: by for key, by in self.ours.items() if isinstance(by.source, record.FromPolicy)
        }

    @property
    def pod(self) -> PodTemplate:
        """The pod with all those `values`."""
        return self.users._replace(annotations=self.values)


def tool_of(obj: Object) -> str | None:
    """The tool that owns the template of a Service or Configuration, in words, if one does.

    Such a tool compares what is stored with what it sent, and fails or fights if we add anything.
    """
    for owner in items(obj, "metadata", "ownerReferences"):
        if get(owner, "controller") is True:
            return printable(f"{get(owner, 'kind')} {get(owner, 'name')}"[:_LONGEST_OWNER])
    managers = (get(entry, "manager") for entry in items(obj, "metadata", "managedFields"))
    return "Terraform" if any("terraform" in str(name).lower() for name in managers) else None


def users_annotations(obj: Object, stored: Object | None = None) -> dict[str, str]:
    """The template's annotations without ours.

    A request with no record has written all its values itself. The record of `stored` stands in
    only for one that is there and cannot be read.
    """
    annotations = template_annotations(obj)
    recorded = record.read(annotations.get(RECORD))
    if recorded is None and RECORD in annotations and stored is not None:
        recorded = record.read(template_annotations(stored).get(RECORD))
    return _without_ours(annotations, recorded, obj)


def _without_ours(
    given: Annotations, recorded: record.Record | None, obj: Object
) -> dict[str, str]:
    annotations = dict(given)
    annotations.pop(HOOKED, None)
    annotations.pop(RECORD, None)
    if not recorded:
        return annotations
    as_recorded = {
        key: annotations[key]
        for key, entry in recorded.items()
        if key in annotations and record.fingerprint(annotations[key]) == entry.value
    }
    pinned = {*_pinned_by_kubectl_apply(obj, as_recorded), *_pinned_by_server_side_apply(obj)}
    for key in as_recorded.keys() - pinned:
        del annotations[key]
    return annotations


def _pinned_by_kubectl_apply(obj: Object, candidates: Annotations) -> Iterator[str]:
    """The keys among the candidates that the last applied file has, with the same value."""
    last_applied = get(obj, "metadata", "annotations", LAST_APPLIED)
    if not isinstance(last_applied, str):
        return
    # Usually the file has none of our keys, and searching its text is quicker than parsing it. But
    # a forged record can list thousands, and a search for each would take quadratic time.
    worth_searching = len(candidates) <= _MAX_KEYS_TO_SEARCH
    if worth_searching and not any(key in last_applied for key in candidates):
        return
    try:
        manifest = template_annotations(json.loads(last_applied))
    except (ValueError, AttributeError, RecursionError):
        return
    is_export = record.read(manifest.get(RECORD)) is not None
    if not is_export:
        yield from (key for key, value in candidates.items() if manifest.get(key) == value)


def _pinned_by_server_side_apply(obj: Object) -> Iterator[str]:
    """The annotation keys that any manager owns by an apply."""
    for manager in items(obj, "metadata", "managedFields"):
        if get(manager, "operation") != "Apply":
            continue
        fields = get(manager, *_MANAGED_ANNOTATIONS)
        if isinstance(fields, dict) and f"f:{RECORD}" not in fields:
            yield from (field.removeprefix("f:") for field in fields if field.startswith("f:"))
