"""All that `report` knows of one workload, and the fields that JSON and YAML give for it.

Guard is Knative's Security-Guard, and a Guardian holds its rules. A Revision is reachable if it has
a share of the traffic or a tag. The proposal is the policies of `--policies`, taken as applied. A
trial is what an Audit policy would do if its mode were Enforce.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC
from typing import Literal, NamedTuple, Self, get_args

from guard_defaults.api.names import Object
from guard_defaults.api.text import at_most
from guard_defaults.cli import describing
from guard_defaults.cli.report.guardians import Guardian, GuardianAction, Guardians
from guard_defaults.coverage.assessment import Assessment, Assessor
from guard_defaults.coverage.compliance import overridden_by_user
from guard_defaults.coverage.drift import differences
from guard_defaults.coverage.index import Reachable, Workload
from guard_defaults.coverage.protection import (
    Protection,
    ProtectionInputs,
    exception_for,
    protection,
)
from guard_defaults.knative import PodTemplate

GuardStatus = Literal[
    "blocks",
    "alerts only",
    "has no rules",
    "guarded",
    "partly guarded",
    "unguarded",
    "no traffic",
    "unknown",
]
"""What Guard does for a workload, in the words of the table. `guarded` is all that can be said
where Guard runs and the user may not read its Guardian."""

_STATUS_BY_ACTION: dict[GuardianAction, GuardStatus] = {
    "block": "blocks",
    "alert": "alerts only",
    "none": "has no rules",
    "unknown": "guarded",
}
_STATUS_BY_LEVEL: dict[str, GuardStatus] = {
    "partly": "partly guarded",
    "unguarded": "unguarded",
    "idle": "no traffic",
    "unknown": "unknown",
}
_WEAKEST_FIRST = get_args(GuardianAction)


class RowInputs(NamedTuple):
    """What is needed to make a Row of any workload."""

    assessor: Assessor
    """Judges by the cluster's policies, with those of `--policies` applied on top."""
    assessor_before_proposal: Assessor | None
    """With `--policies`, judges by the cluster's policies alone."""
    protection: ProtectionInputs
    guardians: Guardians
    revision_pods: Mapping[str, PodTemplate] | None
    """Of each reachable Revision, by namespace/name. None if the user may not list Revisions."""


class ServingRevision(NamedTuple):
    """A Revision that gets a share of a workload's traffic, or has a tag."""

    reachable: Reachable
    guardian: Guardian
    differing_keys: list[str] | None
    """The keys in which it is not what the policies ask for. None if it is gone or unreadable."""

    def as_data(self) -> Object:
        return {
            "name": self.reachable.name,
            "percent": self.reachable.percent,
            "hasValues": None if self.differing_keys is None else not self.differing_keys,
            "differingKeys": self.differing_keys or [],
        }


class Row(NamedTuple):
    """One workload, judged."""

    inputs: RowInputs
    workload: Workload
    assessment: Assessment
    assessment_before_proposal: Assessment | None
    """With `--policies`, how it stands without them."""
    protection: Protection
    revisions: list[ServingRevision]
    guardian: Guardian
    """That of the Revision with the most traffic, or without traffic that of the next Revision."""

    @classmethod
    def of(cls, workload: Workload, inputs: RowInputs) -> Self:
        assessment = inputs.assessor.assess(workload)
        revisions = []
        for reachable in workload.reachable:
            pod = (inputs.revision_pods or {}).get(f"{workload.namespace}/{reachable.name}")
            differing_keys = differences(assessment, pod) if pod else None
            guardian = inputs.guardians.of(workload, reachable)
            revisions.append(ServingRevision(reachable, guardian, differing_keys))
        busiest = max(revisions, key=lambda revision: revision.reachable.percent, default=None)
        return cls(
            inputs,
            workload,
            assessment,
            inputs.assessor_before_proposal.assess(workload)
            if inputs.assessor_before_proposal
            else None,
            protection(workload, assessment, inputs.protection),
            revisions,
            busiest.guardian if busiest else inputs.guardians.of(workload, None),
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
        """How its template compares with the policies. None if it has no readable template."""
        return self.assessment.compliance.state if self.workload.has_template else None

    @property
    def state_before_proposal(self) -> str | None:
        """Its `state` under the cluster's own policies."""
        assessment = self.assessment_before_proposal or self.assessment
        return assessment.compliance.state if self.workload.has_template else None

    @property
    def guardians(self) -> list[Guardian]:
        """That of each reachable Revision, or without traffic that of the next Revision."""
        return [revision.guardian for revision in self.revisions] or [self.guardian]

    @property
    def weakest_guardian(self) -> Guardian:
        return min(self.guardians, key=lambda guardian: _WEAKEST_FIRST.index(guardian.action))

    @property
    def guard_status(self) -> GuardStatus:
        return _guard_status(self.protection, self.weakest_guardian)

    @property
    def is_blocking(self) -> bool:
        """Whether it is guarded, and the Guardian of every reachable Revision blocks."""
        return self.guard_status == "blocks"

    @property
    def is_exception(self) -> bool:
        """Whether an exemption or an excluded namespace allows it to go without Guard."""
        return exception_for(self.assessment) is not None

    @property
    def is_affected_by_proposal(self) -> bool:
        """Whether the policies of `--policies` change the outcome of its next deploy."""
        if not (self.assessment_before_proposal and self.workload.has_template):
            return False
        before = self.assessment_before_proposal.compliance.decision
        after = self.assessment.compliance.decision
        return before.values != after.values or bool(before.refusals) != bool(after.refusals)

    @property
    def lagging_revisions(self) -> list[ServingRevision]:
        """The reachable Revisions that lack the policies' values, or are gone."""
        if self.inputs.revision_pods is None:
            return []
        return [revision for revision in self.revisions if revision.differing_keys != []]

    @property
    def traffic(self) -> str:
        """The TRAFFIC column of `-o wide` and of CSV."""
        if not self.revisions:
            return "none"
        if self.inputs.revision_pods is None:
            return "unknown"
        if not self.lagging_revisions:
            return "-" if self.assessment.compliance.state == "unmatched" else "ok"
        percent = percent_of(self.lagging_revisions)
        return f"{percent}%-behind" if percent else "tag-behind"

    @property
    def detail(self) -> str:
        """The DETAIL column of `-o wide` and of CSV, and the field `detail`."""
        return "; ".join(self._details())

    def protection_of(self, revision: ServingRevision) -> Protection:
        """The protection that the workload would have if this Revision had all its traffic."""
        alone = self.workload._replace(reachable=[revision.reachable])
        return protection(alone, self.assessment, self.inputs.protection)

    def guard_status_of(self, revision: ServingRevision) -> GuardStatus:
        return _guard_status(self.protection_of(revision), revision.guardian)

    def fails(self, fail_on: str | None, allow_exceptions: bool) -> bool:
        """Whether it makes `report` exit with 1."""
        if self.state == "violating":
            return True
        if not fail_on or self.protection.level == "idle":
            return False
        if allow_exceptions and self.is_exception:
            return False
        if fail_on == "not-blocking":
            return not self.is_blocking
        return self.protection.level != "guarded"

    def as_data(self) -> Object:
        workload, compliance = self.workload, self.assessment.compliance
        deploys = workload.has_template
        item: Object = {
            "namespace": workload.namespace,
            "name": workload.name,
            "kind": workload.kind,
            "state": self.state,
            "excluded": bool(self.assessment.exclusion),
            "exemption": self.exemption_as_data(),
            "policies": compliance.by_policy if deploys else {},
            "changes": describing.changes_as_data(compliance.changes) if deploys else [],
            "refusals": compliance.decision.refusals if deploys else [],
            "revisions": [revision.as_data() for revision in self.revisions],
            "protection": self.protection.level,
            "unguardedBecause": list(self.protection.reasons),
            "guardian": {"name": self.guardian.name, "action": self.guardian.action},
            "blocking": self.is_blocking,
            "underEnforce": self._under_enforce() if deploys else {},
            "detail": self.detail,
        }
        if self.assessment_before_proposal:
            item |= {
                "presentState": self.state_before_proposal,
                "affected": self.is_affected_by_proposal,
            }
        return item

    def exemption_as_data(self) -> Object | None:
        exemption = self.assessment.resolution.exemption
        if exemption is None:
            return None
        end = exemption.expires
        return {
            "name": exemption.name,
            "reason": exemption.reason or None,
            "expires": end.astimezone(UTC).isoformat().replace("+00:00", "Z") if end else None,
            "keepDefaults": exemption.keep_defaults,
        }

    def _under_enforce(self) -> dict[str, Object]:
        return {
            policy: {
                "state": trial.state,
                "changes": describing.changes_as_data(trial.changes),
                "refusals": at_most(v for v in trial.decision.violations if v.policy == policy),
            }
            for policy, trial in self.assessment.compliance.trials.items()
        }

    def _details(self) -> Iterator[str]:
        workload, assessment = self.workload, self.assessment
        if assessment.exclusion:
            yield assessment.exclusion
        if not workload.has_template:
            yield workload.problem or "a Route reaches it, and it has no Service or Configuration"
            return
        compliance, decision = assessment.compliance, assessment.compliance.decision
        yield from at_most(decision.errors)
        yield from at_most(f"{v.policy} enforces {v.detail}" for v in decision.violations)
        if compliance.state == "outdated":
            yield describing.changes_in_short(compliance.changes)
            reused = workload.reused_template
            if reused and workload.stored.as_run_by(reused) != workload.stored:
                yield "its template names an earlier Revision, which Knative reuses as it is"
        if compliance.state == "overridden":
            keys = overridden_by_user(assessment.resolution, decision)
            yield f"its own {', '.join(map(describing.short_key, keys))}"
        if assessment.resolution.exemption:
            yield f"exempt by {assessment.resolution.exemption.name}"
        for policy, trial in compliance.trials.items():
            broken = {v.key for v in trial.decision.violations if v.policy == policy}
            keys = at_most(sorted(map(describing.short_key, broken)))
            cause = f", for {', '.join(keys)}" if keys else ""
            yield f"{trial.state} under {policy} (Audit){cause}"
        # If the template itself lacks the values, it goes without saying that its Revisions do.
        if compliance.state not in ("outdated", "violating"):
            yield from at_most(map(_describe_lag, self.lagging_revisions))


def percent_of(revisions: list[ServingRevision]) -> int:
    """Their share of the traffic. Each Route has 100% to give, so the sum is capped."""
    return min(sum(revision.reachable.percent for revision in revisions), 100)


def _guard_status(verdict: Protection, guardian: Guardian) -> GuardStatus:
    if verdict.level == "guarded":
        return _STATUS_BY_ACTION[guardian.action]
    return _STATUS_BY_LEVEL[verdict.level]


def _describe_lag(revision: ServingRevision) -> str:
    if revision.differing_keys is None:
        return f"{revision.reachable.name} is gone or unreadable"
    keys = at_most(map(describing.short_key, revision.differing_keys))
    return f"{revision.reachable.name} differs in {', '.join(keys)}"
