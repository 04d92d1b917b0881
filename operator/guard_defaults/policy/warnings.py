"""What a user is told of a write that is admitted, beyond the warnings of the decision itself.

An *extension* is a plug-in of Knative's queue-proxy, such as Security-Guard ("Guard"). An
*activation* is the annotation that switches one on.
"""

from collections.abc import Iterator

from guard_defaults.api import qpoptions
from guard_defaults.api.names import POD_INFO, Object
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import strings
from guard_defaults.knative import PodTemplate, template_annotations
from guard_defaults.policy import shorthand
from guard_defaults.policy.decision import Decision, decide
from guard_defaults.policy.normalized import NormalizedAnnotations, has, is_active, normalize
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.policies import NO_POLICIES, Resolution


def audited(resolution: Resolution, users: PodTemplate, decision: Decision) -> Iterator[str]:
    """A warning for each thing that an Audit policy would do to this deploy under Enforce."""
    for policy in resolution.audits:
        if_enforced = decide(resolution.trials[policy.name], users)
        prefix = f'GuardDefaults "{policy.name}" (Audit) would'
        for violation in if_enforced.violations:
            if violation.policy == policy.name:
                yield policy.with_contact(f"{prefix} refuse this: it asks for {violation.detail}")
        for key, (value, source) in if_enforced.added.items():
            if source == policy.name and not has(decision.normalized, key, value):
                yield policy.with_contact(f"{prefix} set {key}: {quoted(value)}")


def lost_extensions(
    resolution: Resolution, users: PodTemplate, decision: Decision, stored: StoredTemplate
) -> Iterator[str]:
    """A warning for each extension that this deploy switches off, unless the team asked for it."""
    before = normalize(stored.values)
    activations = filter(qpoptions.extension_activated_by, before)
    lost = [
        key for key in activations if _runs(before, key) and not _runs(decision.normalized, key)
    ]
    if not lost:
        return
    given = stored.from_policies
    if_all_stayed = normalize({key: entry.value for key, entry in given.items()})
    if_all_stayed |= normalize(decide(NO_POLICIES, users).values)
    unexempted = resolution.without_exemptions
    if_unexempted = decide(unexempted, users).normalized

    for key in lost:
        start = f"this deploy switches {qpoptions.title_of(key)} off"
        hidden, exemption = unexempted.activations.get(key), resolution.hidden_by
        if hidden and exemption and _runs(if_unexempted, key):
            yield exemption.with_contact(
                f'{start}: exemption "{exemption.name}" hides GuardDefaults "{hidden.name}"; to '
                "keep it on, have an admin take keepDefaults: false off the exemption"
            )
        elif not _runs(if_all_stayed, key):
            continue
        elif winner := resolution.winners.get(key):
            yield winner.with_contact(f'{start}: GuardDefaults "{winner.name}" disables it')
        elif entry := given.get(key) or given.get(POD_INFO):
            yield (
                f"{start}: GuardDefaults {quoted(entry.source)} was deleted, or no longer gives it "
                "to this workload; if that is a surprise, tell an admin"
            )


def _runs(annotations: NormalizedAnnotations, activation: str) -> bool:
    """Whether an extension is switched on, and has all that must come with that."""
    required = qpoptions.required_by([activation]).items()
    return is_active(annotations, activation) and all(has(annotations, *pair) for pair in required)


def misplaced(obj: Object) -> Iterator[str]:
    """A warning for each option on a Service's own metadata, from where it reaches no Revision."""
    own = strings(obj, "metadata", "annotations")
    options = [key for key in own if key.lower().startswith((qpoptions.PREFIX, shorthand.PREFIX))]
    on_template = template_annotations(obj) if options else {}
    for key in options:
        # `kn --annotation` writes an annotation in both places.
        if on_template.get(key) != own[key]:
            yield (
                f"{quoted(key)} does nothing in metadata.annotations; "
                "move it to spec.template.metadata.annotations"
            )
