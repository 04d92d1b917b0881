"""What becomes of one write to a Service, Configuration or Revision.

Any change to a template makes Knative roll out a Revision. So the current defaults are given only
to a *deploy*: a create, or an update in which the user's own part of the template changed. Any
other update keeps the stored template exactly, and is never refused.

A template that a tool owns is stored *bare*: as the user's part alone, with nothing of ours. Its
Revisions get the values as they are created.

Throughout, `obj` is the object in the request, and `stored` the one in etcd, or None on a create.
"""

from collections.abc import Callable, Container, Sequence
from itertools import chain
from types import MappingProxyType
from typing import NamedTuple

from guard_defaults import knative
from guard_defaults.api.names import HOOKED, RECORD, ROLLOUT, Object
from guard_defaults.api.text import at_most
from guard_defaults.api.unstructured import get, put
from guard_defaults.knative import (
    TEMPLATE,
    TEMPLATE_ANNOTATIONS,
    PodTemplate,
    pod_template_of,
    template_annotations,
)
from guard_defaults.policy import hook_record, revisions, strict_metadata, templates, warnings
from guard_defaults.policy.decision import decide
from guard_defaults.policy.enforcement import Violation, new_violations, refusals_for, violations
from guard_defaults.policy.ownership import StoredTemplate, tool_of, users_annotations
from guard_defaults.policy.policies import Resolution
from guard_defaults.policy.record import Record

_TAKEN_OFF = (
    "an enforced annotation cannot be taken off a Revision; leave it, or ask for an exemption"
)
_NOT_FILLED_IN = (
    "the defaults were not filled in, or a later webhook took them off; "
    "try again, and tell an admin if this repeats"
)
_MAX_FIELDS = 8


class Write(NamedTuple):
    """One write, with what else its outcome depends on."""

    resolution: Resolution
    obj: Object
    stored: Object | None
    is_tokenless: Callable[[str], bool] = lambda account: False
    """Whether a ServiceAccount, given as namespace/name, withholds its token."""
    defaults_revisions: bool = True
    """Whether new Revisions reach us. While they do not, no template may be stored bare."""
    explains_deploy: bool = True
    """Whether the refusal of an update names the template's fields that changed."""
    running: Record = MappingProxyType({})
    """Our values on the latest Revision. The template lacks those that `rollout` gave, and all of
    them if it is bare."""
    pinned: Container[str] = ()
    """For a new Revision, the keys in its record that the team has made its own on the workload."""

    @property
    def pod(self) -> PodTemplate:
        return pod_template_of(self.obj, self.is_tokenless)

    @property
    def tool(self) -> str | None:
        """The tool for whose sake the template is stored bare, if there is one."""
        return tool_of(self.obj) if self.defaults_revisions else None


class Outcome(NamedTuple):
    """The object to store, or why the write is refused."""

    object: Object
    refusals: Sequence[str] = ()
    warnings: Sequence[str] = ()
    violations: Sequence[Violation] = ()
    """The violations of Enforce among the refusals, for the log."""


def default(write: Write) -> Outcome:
    """The mutating step. A second pass changes nothing."""
    obj, stored = write.obj, write.stored
    if obj.get("kind") == "Revision":
        return Outcome(obj) if stored else _create_revision(write)
    if not knative.has_template(obj):
        return Outcome(obj)
    # Knative reverts any edit to a Configuration that a Service owns, so a patch here would loop.
    if knative.owned_by_service(obj):
        return Outcome(obj) if stored and templates.may_become(obj, stored) else check(write)
    outcome = _default_template(write)
    return outcome._replace(warnings=[*outcome.warnings, *at_most(warnings.misplaced(obj))])


def check(write: Write) -> Outcome:
    """The validating step: Enforce, on the values that would be stored."""
    resolution, obj, stored = write.resolution, write.obj, write.stored
    if obj.get("kind") == "Revision" and stored is not None:
        broken = _made_worse(write, stored)
        refusals = refusals_for(broken, _TAKEN_OFF)
    elif obj.get("kind") == "Revision" or templates.is_new(obj, stored):
        broken = violations(resolution, write.pod)
        if obj.get("kind") != "Revision" and write.tool:
            # What a bare template lacks, its Revision gets, and there its shorthands take effect.
            wrong = [violation for violation in broken if violation.found]
            broken = wrong or revisions.at_creation(resolution, write.pod).violations
        refusals = refusals_for(broken, _NOT_FILLED_IN) or _deferred_errors(write)
        refusals = _with_changed_fields(refusals, write)
    else:
        broken, refusals = [], []
    refusals += strict_metadata.refusals(next(iter(resolution.strict), None), obj, stored)
    return Outcome(obj, refusals, violations=broken)


def rollout_requested(obj: Object, stored: Object) -> bool:
    """Whether the write asks for the current defaults, by a new value of the rollout annotation."""
    requested = get(obj, "metadata", "annotations", ROLLOUT)
    return bool(requested) and requested != get(stored, "metadata", "annotations", ROLLOUT)


def values_of(obj: Object) -> dict[str, str]:
    """The template's annotations without our two records of what was added and changed."""
    annotations = template_annotations(obj)
    return {key: value for key, value in annotations.items() if key not in (RECORD, HOOKED)}


def _default_template(write: Write) -> Outcome:
    obj, stored = write.obj, write.stored
    if stored is None:
        return _deploy(write)
    if templates.is_deploy(obj, stored):
        outcome = _deploy(write)
        if outcome.refusals and write.resolution.enforced and templates.may_become(obj, stored):
            # Knative's defaulting, or another webhook, may yet make this the stored template,
            # which is never refused. If it stays a deploy, the validating step refuses it. That
            # step exists only under Enforce.
            return Outcome(outcome.object, warnings=[*outcome.refusals, *outcome.warnings])
        return outcome._replace(refusals=_with_changed_fields(outcome.refusals, write))
    if rollout_requested(obj, stored):
        return _roll_out(write, stored)
    return Outcome(templates.with_stored_template(obj, stored))


def _deferred_errors(write: Write) -> list[str]:
    """The mistakes in the user's own values, which the mutating step may have left to this one."""
    obj, stored = write.obj, write.stored
    if stored is None or knative.owned_by_service(obj) or not templates.may_become(obj, stored):
        return []
    users = write.pod._replace(annotations=users_annotations(obj, stored))
    return at_most(decide(write.resolution, users).errors)


def _deploy(write: Write) -> Outcome:
    """Give the template the current defaults: ours are added, updated or withdrawn."""
    resolution, obj, stored, requested = write.resolution, write.obj, write.stored, write.pod
    users = requested._replace(annotations=users_annotations(obj, stored))
    decision = decide(resolution, users)
    annotations = users.annotations if write.tool else decision.annotations
    if HOOKED in requested.annotations:
        annotations = {**annotations, HOOKED: requested.annotations[HOOKED]}
    if annotations != requested.annotations:
        obj = put(obj, TEMPLATE_ANNOTATIONS, annotations or None)
    if HOOKED in annotations:
        obj = hook_record.without_stale_edits(obj)

    notices = warnings.audited(resolution, users, decision)
    # Most deploys take no value away, and are spared the search for a lost extension.
    # A create can lose one too, if it is of an export.
    before = stored or write.obj
    if write.running or not template_annotations(before).items() <= decision.annotations.items():
        had = StoredTemplate.of(before)
        had = had._replace(ours={**had.ours, **write.running})
        notices = chain(warnings.lost_extensions(resolution, users, decision, had), notices)
    return Outcome(
        obj, decision.refusals, [*decision.warnings, *at_most(notices)], decision.violations
    )


def _roll_out(write: Write, stored: Object) -> Outcome:
    """Deploy the stored template with the current defaults, if that changes any value."""
    unchanged = templates.with_stored_template(write.obj, stored)
    if get(stored, "metadata", "deletionTimestamp"):
        return Outcome(unchanged)
    if write.tool:
        warning = f"{ROLLOUT} does nothing for a template that {write.tool} owns; deploy it there"
        return Outcome(unchanged, warnings=[warning])
    if knative.revision_name(stored):
        # Knative refuses a changed template under an unchanged Revision name.
        warning = f"{ROLLOUT} does nothing for a named Revision; give a new name"
        return Outcome(unchanged, warnings=[warning])
    outcome = _deploy(write._replace(obj=put(write.obj, TEMPLATE, get(stored, *TEMPLATE))))
    # If only the record would change, say because a policy was renamed, that is not worth a
    # Revision. The record catches up at the next deploy.
    if values_of(outcome.object) == values_of(stored):
        return outcome._replace(object=unchanged)
    return outcome


def _create_revision(write: Write) -> Outcome:
    obj, pod = write.obj, write.pod
    annotations, broken = revisions.at_creation(write.resolution, pod, write.pinned)
    if annotations != pod.annotations:
        obj = put(obj, ("metadata", "annotations"), annotations)
    return Outcome(obj, at_most(broken), violations=broken)


def _made_worse(write: Write, stored: Object) -> list[Violation]:
    """The violations that an edit of a Revision brings in.

    A Revision that is older than the policy must still take labels, so no others are refused.
    """
    before, after = pod_template_of(stored, write.is_tokenless), write.pod
    broken = new_violations(write.resolution, before, after)
    # The check of traffic lets pass an option that the Revision's record has from a policy. So a
    # record must not come to claim one of the team's own.
    claimed = (
        StoredTemplate.of_pod(after).from_policies.keys()
        - StoredTemplate.of_pod(before).from_policies.keys()
    )
    excused = (each for each in violations(write.resolution, after) if each.key in claimed)
    return list(dict.fromkeys([*broken, *excused]))


def _with_changed_fields(refusals: Sequence[str], write: Write) -> list[str]:
    """The refusals of an update, and why it is a deploy, which the user may not have meant."""
    if not refusals or write.stored is None or not write.explains_deploy:
        return list(refusals)
    fields = at_most(templates.changed_fields(write.obj, write.stored), _MAX_FIELDS)
    moves_traffic = get(write.obj, "spec", "traffic") != get(write.stored, "spec", "traffic")
    # Whoever changes nothing but annotations knows that they are changing the template.
    if not fields or (not moves_traffic and all(".annotations[" in field for field in fields)):
        return list(refusals)
    cause = (
        f"this write is a deploy, since it changes {', '.join(fields)} (Knative fills in its own "
        "new defaults on any write)"
    )
    return [*refusals, cause]
