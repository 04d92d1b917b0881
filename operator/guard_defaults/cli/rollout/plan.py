"""Which Revisions a rollout changes, which it skips, and which still wait for their new pods."""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from guard_defaults import knative
from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.cli.describing import extensions_gained, extensions_lost
from guard_defaults.cli.rollout.deployments import Deployment, Setting, settings_in
from guard_defaults.coverage.assessment import Assessment
from guard_defaults.coverage.index import Workload
from guard_defaults.coverage.transforms import Revision
from guard_defaults.flags.rollout import INCLUDABLE
from guard_defaults.knative import Annotations
from guard_defaults.policy.decision import decide
from guard_defaults.policy.normalized import is_active, normalize
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.policies import Resolution
from guard_defaults.policy.revisions import Change, in_place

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
    deployment: Deployment | None
    """As it was last read."""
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

    @property
    def has_pods(self) -> bool:
        return self.deployment is not None and self.deployment.has_pods

    @cached_property
    def new_values(self) -> Annotations:
        return _after(self.changes, self.revision.template)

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

    deployments: Mapping[str, Deployment]
    tokenless_accounts: Container[str]
    include: Collection[str]

    def steps(
        self, workload: Workload, assessment: Assessment, old: Sequence[Revision]
    ) -> Iterator[Step]:
        """`old` are the workload's Revisions that no Route leads to."""
        resolution, compliance = assessment.resolution, assessment.compliance
        covered = [(each.revision, each.in_place, True) for each in compliance.revisions]
        own = workload.stored.users.annotations
        covered += [(each, in_place(resolution, each.template, own), False) for each in old]
        may_be_refused = compliance.state == "violating" or any(
            each.violations for each in compliance.revisions
        )
        for revision, changes, is_in_use in covered:
            deployment = self.deployments.get(f"{workload.namespace}/{revision.name}")
            step = Step(workload, resolution, revision, changes, is_in_use, deployment)
            if changes:
                self._check(step)
                yield step
            elif deployment and deployment.waits_for(step.new_values):
                step.result = "requested"
                yield step
            elif is_in_use and may_be_refused and (refusals := _refusals(step)):
                step.end("skipped", "violating", refusals)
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
        if lost := extensions_lost(step.revision.template.values, step.new_values):
            step.warnings["switches-off"] = f"this plan switches off {_in_words(lost)}"
        if refusals := _refusals(step):
            step.warnings["violating"] = f"the team's own value stays: {refusals}"

    def _reasons_to_skip(self, step: Step) -> Iterator[tuple[str, str]]:
        revision, before, after = step.revision, step.revision.template.values, step.new_values
        gains = any(change.after for change in step.changes)
        if gains and (errors := decide(step.resolution, revision.template.users).errors):
            yield "violating", "; ".join(errors)
        has_guard, gets_guard = (is_active(normalize(v), GUARD_ACTIVATE) for v in (before, after))
        # Such a Revision stays outdated, so that the rollout after the fix replaces its pods.
        if gets_guard and not has_guard and (cause := self._who_withholds_the_token(step)):
            yield "no-token", f"Guard cannot start, as {cause} has {knative.TOKEN}: false"
        is_down = step.deployment and step.deployment.wants_pods and not step.has_pods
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
    if lost := extensions_lost(template.values, step.new_values):
        unexempted = _after(step.changes_for(resolution.without_exemptions, template), template)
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


def _refusals(step: Step) -> str:
    return "; ".join(decide(step.resolution, step.revision.template.users).refusals)


def _after(changes: Sequence[Change], template: StoredTemplate) -> Annotations:
    changed = {change.key for change in changes}
    kept = {key: value for key, value in template.values.items() if key not in changed}
    return kept | {change.key: change.after.value for change in changes if change.after}


def _in_words(extensions: set[str]) -> str:
    return " and ".join(sorted(extensions))
