"""The facts about one workload: how it complies, and what Guard does on each of its Revisions."""

from collections.abc import Container, Iterable
from datetime import datetime
from typing import Literal, NamedTuple, Self, get_args

from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.cli.report.guardians import NO_GUARDIAN, UNKNOWN_GUARDIAN, Guardian, Guardians
from guard_defaults.coverage.assessment import Assessment, Assessor
from guard_defaults.coverage.compliance import RevisionCompliance
from guard_defaults.coverage.index import Reachable, Workload
from guard_defaults.coverage.protection import (
    Protection,
    ProtectionInputs,
    escapes_enforce,
    exception_for,
    protection,
)
from guard_defaults.coverage.transforms import Revision
from guard_defaults.policy.policies import Policy, PolicySet

GuardStatus = Literal[
    "unguarded",
    "partly guarded",
    "unknown",
    "no traffic",
    "has no rules",
    "alerts only",
    "guarded",
    "will block",
    "blocks",
]
"""What Guard does, in the words of the table, the weakest first. `guarded` is all that can be said
where Guard runs and the user may not read its Guardian."""

_STATUS_BY_LEVEL: dict[str, GuardStatus] = {
    "unguarded": "unguarded",
    "partly": "partly guarded",
    "unknown": "unknown",
    "idle": "no traffic",
}
_STATUS_BY_ACTION: dict[str, GuardStatus] = {
    "none": "has no rules",
    "alert": "alerts only",
    "unknown": "guarded",
    "block": "blocks",
}


class RowInputs(NamedTuple):
    """What is needed to make a Row of any workload."""

    assessor: Assessor
    """Judges by the cluster's policies, with the proposal applied on top."""
    assessor_before_proposal: Assessor | None
    """With a proposal, judges by the cluster's policies alone."""
    expired_exemptions: PolicySet
    protection: ProtectionInputs
    guardians: Guardians
    now: datetime
    """The API server's time."""
    scaled_to_zero: Container[str] = ()
    """Those Revisions, as namespace/name."""


class ServingRevision(NamedTuple):
    """A reachable Revision, judged as if it had all its workload's traffic."""

    reachable: Reachable
    compliance: RevisionCompliance | None
    """None if the Revision is gone or unreadable."""
    protection: Protection
    guardian: Guardian

    @classmethod
    def of(
        cls, reachable: Reachable, workload: Workload, assessment: Assessment, inputs: RowInputs
    ) -> Self:
        alone = protection(workload._replace(reachable=[reachable]), assessment, inputs.protection)
        # A Guardian does nothing for a Revision on which Guard does not run.
        guardian = NO_GUARDIAN if alone.has_gap else UNKNOWN_GUARDIAN
        if alone.level == "guarded" and isinstance(reachable.revision, Revision):
            guardian = inputs.guardians.of(workload.namespace, reachable.revision, inputs.now)
        return cls(reachable, assessment.compliance.of_revision(reachable.name), alone, guardian)

    @property
    def guard_status(self) -> GuardStatus:
        if self.guardian.blocks_from or self.guardian.awaits_restart:
            return "will block"
        return _STATUS_BY_LEVEL.get(self.protection.level, _STATUS_BY_ACTION[self.guardian.action])

    @property
    def differing_keys(self) -> list[str] | None:
        """The keys in which it is not what the policies ask for. None if that cannot be told."""
        if self.compliance is None:
            return None
        changed = {change.key for change in self.compliance.changes}
        return sorted(changed | {violation.key for violation in self.compliance.violations})


class Row(NamedTuple):
    """One workload, judged."""

    inputs: RowInputs
    workload: Workload
    assessment: Assessment
    assessment_before_proposal: Assessment | None
    protection: Protection
    revisions: list[ServingRevision]
    escapes_enforce: bool
    """Whether a request can reach it without what an Enforce policy asks for."""

    @classmethod
    def of(cls, workload: Workload, inputs: RowInputs) -> Self:
        assessment, before = inputs.assessor.assess(workload), inputs.assessor_before_proposal
        return cls(
            inputs,
            workload,
            assessment,
            before.assess(workload) if before else None,
            protection(workload, assessment, inputs.protection),
            [ServingRevision.of(each, workload, assessment, inputs) for each in workload.reachable],
            escapes_enforce(workload, assessment, inputs.protection),
        )

    @property
    def name(self) -> str:
        """Its name, with its kind in front unless it is a Service."""
        kind, name = self.workload.kind, self.workload.name
        return name if kind == "Service" else f"{kind.lower()}/{name}"

    @property
    def title(self) -> str:
        return f"{self.workload.namespace}/{self.name}"

    @property
    def state(self) -> str | None:
        """How it compares with the policies. None if that cannot be told."""
        return self._state_in(self.assessment)

    @property
    def state_before_proposal(self) -> str | None:
        return self._state_in(self.assessment_before_proposal or self.assessment)

    @property
    def has_hidden_revisions(self) -> bool:
        """Whether it may have Revisions, of which the user could read none."""
        return not (self.assessment.compliance.revisions or self.inputs.protection.sees_traffic)

    def _state_in(self, assessment: Assessment) -> str | None:
        state = assessment.compliance.state
        # The template alone would say so, while `rollout` may have given the Revisions the values.
        is_guess = state == "outdated" and self.has_hidden_revisions
        return state if self.workload.has_template and not is_guess else None

    @property
    def guard_status(self) -> GuardStatus:
        """Where Guard runs on every reachable Revision, the weakest Guardian counts."""
        statuses = (revision.guard_status for revision in self.revisions)
        by_level = _STATUS_BY_LEVEL.get(self.protection.level)
        return by_level or min(statuses, key=get_args(GuardStatus).index)

    @property
    def guardian(self) -> Guardian:
        """That of the Revision with the most traffic."""
        if not self.revisions:
            return UNKNOWN_GUARDIAN if self.protection.level == "unknown" else NO_GUARDIAN
        return max(self.revisions, key=lambda revision: revision.reachable.percent).guardian

    @property
    def blocks_from(self) -> datetime | None:
        """While it only `will block`: when the last of its pods will have fetched the Guardian."""
        if self.guard_status != "will block" or self.awaits_restart:
            return None
        return max(filter(None, (revision.guardian.blocks_from for revision in self.revisions)))

    @property
    def awaits_restart(self) -> bool:
        """Whether it `will block` only once guard-service has restarted."""
        guardians = (revision.guardian for revision in self.revisions)
        return self.guard_status == "will block" and any(each.awaits_restart for each in guardians)

    @property
    def guard_policy(self) -> Policy | None:
        """The policy that switches Guard on for it, in the mode in which it acts here."""
        resolution = self.assessment.resolution
        audits = (policy for policy in resolution.audits if GUARD_ACTIVATE in policy.activations)
        return resolution.activations.get(GUARD_ACTIVATE) or next(audits, None)

    @property
    def is_exception(self) -> bool:
        """Whether an exemption or an excluded namespace allows it to go without Guard."""
        return exception_for(self.assessment) is not None

    @property
    def expired_exemption(self) -> Policy | None:
        """An exemption that has ended, if the workload still does what that allowed."""
        takes_liberty = self.state == "violating" or self.escapes_enforce or self.protection.has_gap
        if self.is_exception or not takes_liberty:
            return None
        workload = self.workload
        labels = self.inputs.assessor.labels(workload.namespace)
        ended = self.inputs.expired_exemptions.resolve(labels, workload.labels, workload.known_as)
        return ended.exemption

    @property
    def is_affected_by_proposal(self) -> bool:
        """Whether the proposal changes the outcome of its next deploy."""
        if not (self.assessment_before_proposal and self.workload.has_template):
            return False
        before = self.assessment_before_proposal.compliance.decision
        after = self.assessment.compliance.decision
        return before.values != after.values or bool(before.refusals) != bool(after.refusals)

    @property
    def lagging_revisions(self) -> list[ServingRevision]:
        """The reachable Revisions that lack the policies' values, or are gone."""
        if not self.inputs.protection.sees_traffic:
            return []
        return [revision for revision in self.revisions if revision.differing_keys != []]

    def fails(self, fail_on: str | None, allow_exceptions: bool) -> bool:
        """Whether it makes `report` exit with 1."""
        if self.state == "violating" or self.escapes_enforce:
            return True
        if not fail_on or self.protection.level == "idle":
            return False
        if allow_exceptions and self.is_exception:
            return False
        if fail_on == "not-blocking":
            return self.guard_status != "blocks"
        return self.protection.level != "guarded"


def percent_of(revisions: Iterable[ServingRevision]) -> int:
    """Their share of the traffic. Each Route has 100% to give, so the sum is capped."""
    return min(sum(revision.reachable.percent for revision in revisions), 100)
