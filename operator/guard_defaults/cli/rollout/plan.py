"""Which Services a rollout changes, which it skips, and what an earlier run left unfinished.

A deploy is a write that changes a template. An extension is a plug-in of the queue-proxy sidecar,
such as Security-Guard, which an annotation on the template activates.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from guard_defaults import knative
from guard_defaults.api.names import ROLLOUT, Object
from guard_defaults.cli.describing import extensions_gained, extensions_lost
from guard_defaults.cli.rollout import services
from guard_defaults.cli.rollout.mark import Mark
from guard_defaults.coverage.assessment import Assessor, assess_template
from guard_defaults.coverage.compliance import Compliance, StoredTemplate
from guard_defaults.flags.rollout import INCLUDABLE
from guard_defaults.knative import PodTemplate
from guard_defaults.policy.decision import decide
from guard_defaults.policy.policies import NO_POLICIES, Resolution
from guard_defaults.policy.writes import values_of

Result = Literal["planned", "requested", "ready", "failed", "skipped"]
RESULTS: tuple[Result, ...] = ("ready", "requested", "failed", "planned", "skipped")


@dataclass(eq=False)
class Step:
    """One Service's part in a rollout. It is updated as the rollout goes on."""

    service: Object
    """As it was last read."""
    compliance: Compliance
    """What its next deploy changes."""
    result: Result = "planned"
    reasons: list[str] = field(default_factory=list)
    """Why it was skipped or has failed, in words that scripts can rely on."""
    message: str = ""
    """The same, for people."""
    mark: Mark | None = None
    """The annotation that asked for the new Revision, once this run or an earlier one wrote it."""
    revision: str | None = None
    """The new Revision, once it is Ready."""
    resolution: Resolution = NO_POLICIES
    """The policies that select the Service, and which of them wins each key."""
    warnings: dict[str, str] = field(default_factory=dict)
    """Messages, each under a word that scripts can rely on."""
    from_earlier_run: bool = False
    previous_pod: PodTemplate | None = None
    """That of the Revision from before the rollout. It is read only under `spec.strict`."""

    @property
    def namespace(self) -> str:
        return str(self.service["metadata"]["namespace"])

    @property
    def name(self) -> str:
        return str(self.service["metadata"]["name"])

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    def end(self, result: Result, reason: str, message: str) -> None:
        self.result, self.reasons, self.message = result, [reason], message


def step_for(
    assessor: Assessor, obj: Object, from_policy: str | None, include: Collection[str]
) -> Step | None:
    """The step for a Service or Configuration, or None if the rollout does not concern it."""
    assessment = assess_template(assessor, obj)
    compliance = assessment.compliance
    step = Step(obj, compliance, resolution=assessment.resolution)

    mark = None if compliance.changes else Mark.of(obj)
    if mark and not mark.ready_revision(obj):
        step.mark, step.from_earlier_run = mark, True
        step.result, step.message = "requested", "by an earlier run"
        if failure := mark.revision_failure(obj):
            step.end("failed", "revision-failed", f"in an earlier run: {failure}")
        return step

    if compliance.state not in ("outdated", "violating"):
        return None
    if from_policy and from_policy not in _policies_involved(compliance):
        return None
    if skip_if_unsafe(step, obj, include):
        return step
    if lost := extensions_lost(values_of(obj), compliance.decision.values):
        step.warnings["switches-off"] = f"this plan switches off {_in_words(lost)}"
    return step


def startable(steps: Sequence[Step], max_failures: int) -> list[Step]:
    """The planned steps that the failures so far allow.

    An earlier run's failure counts, or running the command again and again would spread a bad
    default. It counts only in its own namespace, or one team's broken Service would hold up every
    other team for ever.
    """
    failed = [step for step in steps if step.result == "failed"]
    new_failures = sum(not step.from_earlier_run for step in failed)
    old_failures = Counter(step.namespace for step in failed if step.from_earlier_run)
    return [
        step
        for step in steps
        if step.result == "planned" and new_failures + old_failures[step.namespace] < max_failures
    ]


def skip_if_unsafe(step: Step, obj: Object, include: Collection[str]) -> bool:
    """Skip the step, and return True, if there is a reason to that `include` does not name."""
    messages = {why: text for why, text in _reasons_to_skip(obj, step) if why not in include}
    if not messages:
        return False
    # If one reason cannot be overridden, it would mislead to offer --include for the others.
    binding = {why: text for why, text in messages.items() if why not in INCLUDABLE}
    step.result, step.reasons = "skipped", list(binding or messages)
    if binding:
        step.message = "; ".join(binding.values())
    else:
        step.message = f"{'; '.join(messages.values())} (--include {','.join(messages)})"
    return True


def _policies_involved(compliance: Compliance) -> set[str]:
    """Those that refuse the next deploy, or whose values it adds, changes or removes."""
    refusing = {violation.policy for violation in compliance.decision.violations}
    return refusing.union(*(change.sources for change in compliance.changes))


def _reasons_to_skip(obj: Object, step: Step) -> Iterator[tuple[str, str]]:
    if obj["kind"] != "Service":
        yield "configuration", f"it is a Configuration; set a new {ROLLOUT} annotation on it"
    if refusals := step.compliance.decision.refusals:
        yield "violating", "; ".join(refusals)
    if name := knative.revision_name(obj):
        yield "named-revision", f"its Revision is named {name}; deploy it under a new name"
    if images := services.tagged_images(obj):
        yield "tags", f"{images[0]} is a tag, so a new Revision could ship new code"
    if percent := services.pinned_percent(obj):
        yield "split-traffic", f"{percent}% of its traffic is pinned to a Revision"
    if not services.is_ready(obj):
        yield "unready", "it is not Ready"
    if message := _why_exemption_skips(obj, step):
        yield "exempt", message


def _why_exemption_skips(obj: Object, step: Step) -> str | None:
    """A message if the rollout would switch an exempt Service's extension on or off.

    An exemption lets a Service run with or without the extension, so a rollout changes neither.
    """
    resolution = step.resolution
    stored, planned = values_of(obj), step.compliance.decision.values
    if resolution.hidden_by and (lost := extensions_lost(stored, planned)):
        # A loss that has another cause, such as a deleted policy, is no reason to skip.
        unexempted = decide(resolution.without_exemptions, StoredTemplate.of(obj).users).values
        if lost := lost - extensions_lost(stored, unexempted):
            return f"it would lose {_in_words(lost)}, exempt by {resolution.hidden_by.name}"
    if resolution.relaxed_by:
        # Under keepDefaults a deploy still adds the extension, which may be what broke the Service.
        optional = {
            policy.activations[key]
            for key, policy in resolution.activations.items()
            if resolution.exemption_from(policy)
        }
        if gained := extensions_gained(stored, planned) & optional:
            return f"it may go without {_in_words(gained)}, exempt by {resolution.relaxed_by.name}"
    return None


def _in_words(extensions: set[str]) -> str:
    return " and ".join(sorted(extensions))
