"""Putting each object through the operator's own admission chain, as if it were being deployed.

The chain is the built-in defaulting and checks, with any installed hooks among them. The file is
the whole request: each deploy tool merges it into the stored object in a way of its own.
"""

import asyncio
import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guard_defaults import knative
from guard_defaults.admission import traffic
from guard_defaults.admission.chain import Chain
from guard_defaults.admission.facts import resolve
from guard_defaults.admission.hook_loading import NamedHook
from guard_defaults.admission.hook_runner import HookError
from guard_defaults.admission.review import RefusedError, Review
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import SERVING, Object
from guard_defaults.api.qpoptions import is_for_extensions
from guard_defaults.api.text import at_most, quoted
from guard_defaults.api.unstructured import MalformedError, get, put
from guard_defaults.cli.files.shapes import name_of
from guard_defaults.cli.preview.facts import PreviewFacts
from guard_defaults.cli.preview.subjects import Subject
from guard_defaults.policy import revisions, shorthand
from guard_defaults.policy.ownership import StoredTemplate, tool_of, users_annotations
from guard_defaults.policy.policies import Resolution

USER = "guard-defaults:preview"
"""The user name that hooks see."""

_READS_AT_ONCE = 8


class Preview(NamedTuple):
    """What would become of one object."""

    subject: Subject
    request: Object
    """The object as it reached the chain."""
    review: Review
    """With the object as the chain left it, and the warnings."""
    refusal: str | None = None
    resolution: Resolution | None = None
    """What the policies ask of it. None for a kind or a namespace that they do not select."""
    revision: StoredTemplate | None = None
    """The values with which its Revision would run."""


async def simulate(
    facts: PreviewFacts, links: Sequence[NamedHook], subjects: Sequence[Subject]
) -> list[Preview]:
    """Preview the objects in the input's order."""
    chain, previews = Chain(links, facts), []
    for start in range(0, len(subjects), _READS_AT_ONCE):
        batch = subjects[start : start + _READS_AT_ONCE]
        all_stored = await asyncio.gather(*map(facts.stored, batch))
        for subject, stored in zip(batch, all_stored, strict=True):
            previews.append(await _preview(facts, chain, subject, stored))
    return previews


async def _preview(
    facts: PreviewFacts, chain: Chain, subject: Subject, stored: Object | None
) -> Preview:
    namespace, warnings = subject.namespace(facts.default_namespace), []
    # `kn service import` only ever creates, and a Revision gets its values only as it is created.
    if stored and (subject.export or subject.is_revision):
        stored, warnings = None, ["it exists already, and is previewed as new"]
    request = _request(subject, namespace, stored)
    review = Review(
        operation="UPDATE" if stored else "CREATE",
        group=subject.document.group,
        version=subject.version,
        resource=subject.resource,
        namespace=namespace,
        object=request,
        old=stored,
        username=USER,
        dry_run=True,
        warnings=warnings,
    )
    if facts.assessor.exclusion(namespace):
        return Preview(subject, request, review)
    refusal = await _admit(facts, chain, subject, review)
    resolution = revision = None
    # A hook may have left labels that are not strings. The refusal then says so.
    with contextlib.suppress(MalformedError):
        if subject.has_pod:
            resolution = await resolve(facts, namespace, review.object, stored)
            pod = knative.pod_template_of(review.object, facts.is_tokenless)
            # For a template that is stored bare, this is where the values come in.
            annotations = revisions.at_creation(resolution, pod).annotations
            revision = StoredTemplate.of_pod(pod._replace(annotations=annotations))
        if subject.is_workload and resolution:
            await facts.look_up_account(namespace, stored or review.object)
            review.warnings += _unnamed_values(facts, review, resolution)
            if not (refusal and stored):
                facts.note_deploy(namespace, review.object, stored)
    review.warnings = [
        text for text in dict.fromkeys(review.warnings) if text not in (refusal or "")
    ]
    return Preview(subject, request, review, refusal, resolution, revision)


def _request(subject: Subject, namespace: str, stored: Object | None) -> Object:
    request = put(subject.document.object, ("metadata", "namespace"), namespace)
    if subject.export and subject.is_revision:
        # kn makes the Configuration of the imported Service the owner of each Revision.
        name = name_of(subject.export.object["spec"]["service"])
        owner = {"apiVersion": f"{SERVING}/v1", "kind": "Configuration", "name": name}
        return put(request, ("metadata", "ownerReferences"), [owner | {"controller": True}])
    if stored is None or not subject.is_workload:
        return request
    if tool_of(stored):
        # These say who owns the template, and are in no file.
        for field in ("ownerReferences", "managedFields"):
            request = put(request, ("metadata", field), get(stored, "metadata", field))
    # A field that no stored template has makes this a deploy, even if the file has not changed.
    return put(request, (*knative.TEMPLATE, "previewed"), True)


async def _admit(facts: PreviewFacts, chain: Chain, subject: Subject, review: Review) -> str | None:
    """Run what the operator's webhooks would run. Returns the refusal, if there is one."""
    try:
        for phase in ("mutate", "validate"):
            if subject.has_pod:
                await facts.look_up_account(review.namespace, review.object)
            await chain.run(phase, review)
        # An imported Service is created before any of the Revisions that its traffic names.
        if (subject.is_workload or review.is_route) and not subject.export:
            await traffic.check_write(review, facts)
    except RefusedError as error:
        return str(error)
    except HookError as error:
        raise CannotRunError(f"{subject.document.file}:{subject.document.line}: {error}") from error
    return None


def _unnamed_values(facts: PreviewFacts, review: Review, resolution: Resolution) -> Iterator[str]:
    """A warning of the team's stored values that bear on the result, and that the file lacks."""
    if review.old is None:
        return
    in_file = users_annotations(review.object)
    unnamed = [
        f"{key}: {quoted(value)}"
        for key, value in users_annotations(review.old).items()
        if key not in in_file
        and (
            is_for_extensions(key)
            or key in resolution.winners
            or key.lower().startswith(shorthand.PREFIX)
        )
    ]
    labels = knative.labels_of(review.object)
    unnamed += [
        f"the label {key}: {quoted(value)}"
        for key, value in knative.labels_of(review.old).items()
        if key not in labels and key in facts.policies.object_keys
    ]
    pod, stored_pod = knative.pod_spec_of(review.object), knative.pod_spec_of(review.old)
    if not knative.pod_template_of(review.old, facts.is_tokenless).has_token:
        fields = (field for field in (knative.TOKEN, "serviceAccountName") if field not in pod)
        unnamed += [
            f"{each}: {json.dumps(stored_pod[each])}" for each in fields if each in stored_pod
        ]
    if unnamed:
        yield (
            f"the stored {review.old['kind']} has {', '.join(at_most(unnamed))}, which the file "
            "does not name; this preview holds if your deploy tool removes that"
        )
