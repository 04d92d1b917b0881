"""Comparing the template in a request with the stored one.

The *user's part* of a template is the template without what we added to it. Two annotations tell
what that was: the *record* lists our defaults, and the *hook record* the edits of hooks.

Throughout, `obj` is the object in the request, and `stored` the one in etcd.
"""

from collections.abc import Iterator
from typing import Any

from guard_defaults import knative
from guard_defaults.api.names import LAST_MODIFIER, Object
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import get, put
from guard_defaults.knative import TEMPLATE, pod_template_of, template_annotations
from guard_defaults.policy import hook_record
from guard_defaults.policy.ownership import users_annotations


def is_deploy(obj: Object, stored: Object) -> bool:
    """Whether the user's part of the template changed."""
    obj = hook_record.with_stored_edits(obj, stored)
    if _without_annotations(obj) != _without_annotations(stored):
        return True
    # The user's annotations on each side are compared with all the annotations on the other, and
    # not only with the user's. A user who copies one of our defaults into their manifest becomes
    # its owner, but has not changed the template.
    if not users_annotations(obj, stored).items() <= template_annotations(stored).items():
        return True
    return not users_annotations(stored).items() <= template_annotations(obj).items()


def is_new(obj: Object, stored: Object | None) -> bool:
    """Whether the write stores a new template, by the user's doing or by ours."""
    if not knative.has_template(obj):
        return False
    return (
        stored is None
        or template_annotations(obj) != template_annotations(stored)
        or _without_annotations(obj) != _without_annotations(stored)
    )


def may_become(obj: Object, stored: Object) -> bool:
    """Whether the request's template could equal the stored one once other webhooks fill it in."""
    obj = hook_record.with_stored_edits(obj, stored)
    return (
        users_annotations(obj, stored).items() <= template_annotations(stored).items()
        and pod_template_of(obj).has_token == pod_template_of(stored).has_token
        and _is_part_of(_without_annotations(obj), _without_annotations(stored))
    )


def with_stored_template(obj: Object, stored: Object) -> Object:
    """The request with the stored template in place of its own, so that it makes no Revision."""
    obj = put(obj, TEMPLATE, get(stored, *TEMPLATE))
    # Knative's webhook ran first, saw a changed spec, and stamped this user as its last modifier.
    # If the spec is now unchanged again, Knative would refuse that new stamp, so restore it too.
    stamp = ("metadata", "annotations", LAST_MODIFIER)
    if obj.get("spec") == stored.get("spec") and get(obj, *stamp) != get(stored, *stamp):
        return put(obj, stamp, get(stored, *stamp))
    return obj


def changed_fields(obj: Object, stored: Object) -> Iterator[str]:
    """The path of each field in which the user's part of the template changed."""
    obj = hook_record.with_stored_edits(obj, stored)
    yield from _differing(_without_annotations(stored), _without_annotations(obj), "spec.template")
    before, after = users_annotations(stored), users_annotations(obj, stored)
    changed = after.items() - template_annotations(stored).items()
    changed |= before.items() - template_annotations(obj).items()
    for key in sorted({key for key, _ in changed}):
        yield f"spec.template.metadata.annotations[{quoted(key)}]"


def _differing(before: Any, after: Any, path: str) -> Iterator[str]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for name in sorted(before.keys() | after.keys()):
            step = f".{name}" if name.isalnum() and len(name) < 64 else f"[{quoted(name)}]"
            yield from _differing(before.get(name), after.get(name), path + step)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, (one, other) in enumerate(zip(before, after, strict=True)):
            yield from _differing(one, other, f"{path}[{index}]")
    else:
        yield path


def _without_annotations(obj: Object) -> Object:
    """The template without its annotations or empty metadata fields, for comparing two."""
    template = get(obj, *TEMPLATE)
    if not isinstance(template, dict):
        return {}
    metadata = template.get("metadata")
    fields = metadata.items() if isinstance(metadata, dict) else ()
    kept = {name: value for name, value in fields if value and name != "annotations"}
    return {**template, "metadata": kept}


def _is_part_of(part: Any, whole: Any) -> bool:
    """Whether `whole` has every field that `part` has, with the same value.

    Knative drops empty values, and respells the quantities in `resources` ("0.5" as "500m"), so
    neither counts as a difference.
    """
    if isinstance(part, dict):
        fields = (name for name in part if name != "resources")
        return all(_is_part_of(part[name], get(whole, name)) for name in fields)
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_part_of, part, whole))
    return not part or bool(part == whole)
