"""Giving a Revision its values: as it is created, and later in place, by `rollout`.

Both use the decision that a template gets, on the Revision's own annotations. The *record* is the
annotation that lists which of those we added. An *extension* is a plug-in of Knative's queue-proxy,
the *qpoptions* are its annotations, and *pod info* is the one without which it cannot read them.
"""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from guard_defaults.api.names import RECORD, Object
from guard_defaults.api.qpoptions import is_for_extensions
from guard_defaults.api.unstructured import strings
from guard_defaults.knative import Annotations, PodTemplate
from guard_defaults.policy import record
from guard_defaults.policy.decision import decide, in_users_terms
from guard_defaults.policy.enforcement import Violation, new_violations, violations
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.policies import Resolution


class Change(NamedTuple):
    """A value of ours that is added (no `before`), updated, or withdrawn (no `after`)."""

    key: str
    before: record.Entry | None
    after: record.Entry | None

    @property
    def sources(self) -> set[str]:
        """The policies, or `guard.knative.dev/*` annotations, behind the old and new values."""
        return {str(entry.source) for entry in (self.before, self.after) if entry}


class Created(NamedTuple):
    """A Revision as it would be stored."""

    annotations: Annotations
    violations: list[Violation]


def changes_between(ours: record.Record, wanted: record.Record) -> list[Change]:
    """What turns the values that we have added into those that we would add now."""
    changes = []
    for key in sorted(ours.keys() | wanted.keys()):
        before, after = ours.get(key), wanted.get(key)
        # The same value from another policy, as after a rename, is not worth replacing any pod.
        if not (before and after and before.value == after.value):
            changes.append(Change(key, before, after))
    return changes


def after_changes(changes: Iterable[Change], revision: StoredTemplate) -> StoredTemplate:
    """The Revision as it is once these changes are made to our values."""
    entries = {**revision.ours, **{change.key: change.after for change in changes}}
    return revision._replace(ours={key: entry for key, entry in entries.items() if entry})


def at_creation(resolution: Resolution, pod: PodTemplate, pinned: Container[str] = ()) -> Created:
    """What becomes of a new Revision: it gains what it lacks, and our values are updated.

    Nothing is withdrawn, since no user is there to be warned of that. A Revision whose template
    was just defaulted is left exactly as it is. One with no room for the values gets them all the
    same, so that the API server refuses it and it never runs without them. The `pinned` keys are
    the team's, whatever the record says.
    """
    revision = StoredTemplate.of_pod(pod)
    decision = decide(resolution, revision.users)
    changes = changes_between(revision.ours, decision.added)
    changes = [change for change in changes if change.after and change.key not in pinned]
    annotations = _patched(pod.annotations, _patch(revision, changes))
    broken = violations(resolution, pod._replace(annotations=annotations))
    # If a user's value switches an extension off, its pod info is missing too. Say only the cause.
    causes = [
        in_users_terms(each, decision.added, pod.annotations) for each in broken if each.found
    ]
    return Created(annotations, causes or broken)


def differences(
    resolution: Resolution, revision: StoredTemplate, workloads_own: Annotations
) -> list[Change]:
    """How our values on an existing Revision differ from those that the policies give it now.

    `workloads_own` holds the team's own annotations on the workload's template. A team that has
    taken one of our values over there keeps it on its Revisions too.
    """
    pinned = {
        key: entry.value
        for key, entry in revision.ours.items()
        if workloads_own.get(key) == entry.value
    }
    ours = {key: entry for key, entry in revision.ours.items() if key not in pinned}
    users = revision.users._replace(annotations={**revision.users.annotations, **pinned})
    decision = decide(resolution.keeping(ours), users)
    changes = changes_between(ours, decision.added)
    if not decision.violations:
        return changes
    # A shorthand that a team adds to a running Revision does nothing, so Enforce lets it pass. We
    # must not be the ones who write it out.
    broken = new_violations(resolution, revision.pod, after_changes(changes, revision).pod)
    broken_keys = {violation.key for violation in broken}
    return [change for change in changes if change.key not in broken_keys]


def in_place(
    resolution: Resolution, revision: StoredTemplate, workloads_own: Annotations
) -> list[Change]:
    """The `differences` that `rollout` mends: those in qpoptions and pod info.

    Knative does not pass every change of another annotation on to running pods.
    """
    changes = differences(resolution, revision, workloads_own)
    return [change for change in changes if is_for_extensions(change.key)]


def annotations_patch(revision: Object, changes: Sequence[Change]) -> dict[str, str | None]:
    """The merge patch of a Revision's annotations that makes these changes, and records them."""
    pod = PodTemplate(strings(revision, "metadata", "annotations"), has_token=True)
    return _patch(StoredTemplate.of_pod(pod), changes)


def _patch(revision: StoredTemplate, changes: Sequence[Change]) -> dict[str, str | None]:
    if not changes:
        return {}
    ours = after_changes(changes, revision).ours
    values = {key: after.value if after else None for key, _, after in changes}
    return values | {RECORD: record.write(ours) if ours else None}


def _patched(annotations: Annotations, patch: dict[str, str | None]) -> Annotations:
    return {key: value for key, value in {**annotations, **patch}.items() if value is not None}
