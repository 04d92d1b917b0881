"""Which Revisions a rollout changes, which it skips, and which still wait for their new pods."""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from guard_defaults import knative
from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.cli.describing import extensions_gained, extensions_lost
from guard_defaults.cli.rollout.proof import Setting, settings_in
from guard_defaults.coverage.assessment import Assessment
from guard_defaults.coverage.index import Workload
from guard_defaults.coverage.transforms import Revision
from guard_defaults.flags.rollout import INCLUDABLE
from guard_defaults.knative import Annotations
from guard_defaults.policy.decision import Decision, decide
from guard_defaults.policy.normalized import is_active, normalize
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.policies import Resolution
from guard_defaults.policy.revisions import Change, after_changes, in_place

StepResult = Literal["planned", "requested", "ready", "failed", "skipped"]

UNPROVEN = "no pod is known to run with the new values, and it has none to try them on"


@dataclass(eq=False)
class Step:
    """One Revision's part in a rollout. It is updated as the rollout goes on."""

    workload: Workload
    resolution: Resolution
    revision: Revision
    changes: list[Change]
    """Empty if it has the current values, though its pods may not."""
    is_in_use: bool
    """False for an old Revision, which is changed only so that its team can roll back to it."""
    has_pods: bool
    """Whether any pod is available, by the Revision's status or later by its Deployment's."""
    result: StepResult = "planned"
    reasons: list[str] = field(default_factory=list)
    """Why it was skipped or has failed, in words that scripts can rely on."""
    message: str = ""
    """The same, for people."""
    warnings: dict[str, str] = field(default_factory=dict)
    """Messages, each under a word that scripts can rely on."""

    @property
    def title(self) -> str:
        return f"{self.workload.namespace}/{self.revision.name}"

    @cached_property
    def decision(self) -> Decision:
        return decide(self.resolution, self.revision.template.users)

    @cached_property
    def new_values(self) -> Annotations:
        return after_changes(self.changes, self.revision.template).values

    @cached_property
    def extensions_lost(self) -> set[str]:
        return extensions_lost(self.revision.template.values, self.new_values)

    @cached_property
    def needs_proof_of(self) -> set[Setting]:
        """Our values that are new to it, or that an extension begins to read."""
        template = self.revision.template
        ours = {*template.ours, *(change.key for change in self.changes)}
        gained = settings_in(self.new_values) - settings_in(template.values)
        return {setting for setting in gained if setting.key in ours}

    def changes_for(self, resolution: Resolution, revision: StoredTemplate) -> list[Change]:
        return in_place(resolution, revision, self.workload.stored.users.annotations)

    def end(self, result: StepResult, reason: str, message: str) -> None:
        self.result, self.reasons, self.message = result, [reason], message


@dataclass(frozen=True)
class Planner:
    """Makes the steps for each workload, from what was read of the cluster."""

    with_pods: Container[str]
    """The Revisions that have a pod available, as namespace/name."""
    scaled_to_zero: Container[str]
    tokenless_accounts: Container[str]
    include: Collection[str]

    def steps(
        self, workload: Workload, assessment: Assessment, old: Sequence[Revision]
    ) -> Iterator[Step]:
        """A step for each covered Revision. `old` are those that no Route leads to."""
        resolution, compliance = assessment.resolution, assessment.compliance
        covered = [(each.revision, each.in_place, True) for each in compliance.revisions]
        own = workload.stored.users.annotations
        covered += [(each, in_place(resolution, each.template, own), False) for each in old]
        may_be_refused = compliance.state == "violating" or any(
            each.violations for each in compliance.revisions
        )
        for revision, changes, is_in_use in covered:
            has_pods = f"{workload.namespace}/{revision.name}" in self.with_pods
            step = Step(workload, resolution, revision, changes, is_in_use, has_pods)
            if changes:
                self._check(step)
            elif is_in_use and may_be_refused and step.decision.refusals:
                step.end("skipped", "violating", "; ".join(step.decision.refusals))
            else:
                step.result = "ready"
            yield step

    def _check(self, step: Step) -> None:
        """Skip the step if there is a reason that `include` does not name, or else warn of it."""
        reasons = {
            why: text for why, text in self._reasons_to_skip(step) if why not in self.include
        }
        # If one reason cannot be overruled, it would mislead to offer --include for the others.
        if reasons := {why: reasons[why] for why in reasons if why not in INCLUDABLE} or reasons:
            step.result, step.reasons = "skipped", list(reasons)
            step.message = "; ".join(reasons.values())
            return
        if lost := step.extensions_lost:
            step.warnings["switches-off"] = f"this plan switches off {_in_words(lost)}"
        if refusals := step.decision.refusals:
            step.warnings["violating"] = f"the team's own value stays: {'; '.join(refusals)}"

    def _reasons_to_skip(self, step: Step) -> Iterator[tuple[str, str]]:
        revision, before, after = step.revision, step.revision.template.values, step.new_values
        gains = any(change.after for change in step.changes)
        if gains and (errors := step.decision.errors):
            yield "violating", "; ".join(errors)
        cause = self._who_withholds_the_token(step)
        # Such a Revision stays outdated, so that the rollout after the fix replaces its pods.
        if cause and _runs_guard(after) and not _runs_guard(before):
            yield "no-token", f"Guard cannot start, as {cause} has {knative.TOKEN}: false"
        is_down = not step.has_pods and step.title not in self.scaled_to_zero
        # If a value of ours is to change or go, that may be the very one that broke it.
        if is_down and revision.failure and not any(change.before for change in step.changes):
            yield "unready", "not Ready already, so new pods would fail as well"
        yield from _switches(step)

    def _who_withholds_the_token(self, step: Step) -> str | None:
        revision = step.revision
        account = f"{step.workload.namespace}/{revision.service_account}"
        if knative.gets_token(revision.automount_token, account not in self.tokenless_accounts):
            return None
        is_own = revision.automount_token is False
        return "the Revision" if is_own else f"the ServiceAccount {revision.service_account}"


def startable(steps: Sequence[Step], max_failures: int) -> list[Step]:
    """The planned steps that the failures so far allow.

    A failure that this run only found counts, or running the command again and again would spread
    a bad value. It counts in its own namespace alone, or one team's broken Revision would hold up
    every other team for ever.
    """
    failed = [step for step in steps if step.result == "failed"]
    caused = sum(bool(step.changes) for step in failed)
    found = Counter(step.workload.namespace for step in failed if not step.changes)
    return [
        step
        for step in steps
        if step.result == "planned" and caused + found[step.workload.namespace] < max_failures
    ]


def _switches(step: Step) -> Iterator[tuple[str, str]]:
    """The reasons to skip a step that switches an extension off, or an exempt workload's on."""
    resolution, template = step.resolution, step.revision.template
    if lost := step.extensions_lost:
        changes = step.changes_for(resolution.without_exemptions, template)
        unexempted = after_changes(changes, template).values
        lost_anyway = lost & extensions_lost(template.values, unexempted)
        if lost_anyway:
            yield "switch-off", f"{_in_words(lost_anyway)} would be switched off"
        if lost := lost - lost_anyway:
            yield "exempt", f"an exemption would switch off {_in_words(lost)}"
    # An exemption that keeps defaults may have been given because the extension breaks the Service.
    optional = {
        policy.activations[key]
        for key, policy in resolution.activations.items()
        if resolution.exemption_from(policy)
    }
    if optional and (gained := optional & extensions_gained(template.values, step.new_values)):
        yield "exempt", f"exempt, and {_in_words(gained)} would be switched on"


def _runs_guard(values: Annotations) -> bool:
    return is_active(normalize(values), GUARD_ACTIVATE)


def _in_words(extensions: set[str]) -> str:
    return " and ".join(sorted(extensions))
