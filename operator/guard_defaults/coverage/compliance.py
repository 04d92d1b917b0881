"""Whether a workload complies with the policies, for the status and for `report`.

Requests are served by Revisions, so it is those that must have the policies' values. The template
tells whether the next *deploy*, a write in which its user changes it, would be refused. It is
judged for its values only while there is no Revision.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from guard_defaults.api.qpoptions import is_for_extensions
from guard_defaults.coverage.index import Workload
from guard_defaults.coverage.transforms import Revision
from guard_defaults.policy import record
from guard_defaults.policy.decision import Decision, decide
from guard_defaults.policy.enforcement import Violation, violations
from guard_defaults.policy.normalized import NormalizedAnnotations, differing, has, normalize
from guard_defaults.policy.policies import Policy, Resolution
from guard_defaults.policy.revisions import Change, after_changes, changes_between, differences

State = Literal["violating", "outdated", "overridden", "current", "unmatched"]
"""Worst first: the next deploy is refused; a Revision's defaults are not the current ones; another
value wins over the policy's; it has the policy's values; no policy in force selects it."""


class RevisionCompliance(NamedTuple):
    """How one Revision compares with a workload's policies.

    Another workload's Revision has no changes here, since it takes its values from that one's.
    """

    revision: Revision
    in_place: list[Change]
    """What `rollout` changes."""
    at_deploy: list[Change]
    """The templateAnnotations that it cannot change, and that only a new Revision gets."""
    violations: list[Violation]

    @property
    def changes(self) -> list[Change]:
        return [*self.in_place, *self.at_deploy]

    @property
    def lacks_enforced(self) -> bool:
        """Whether an enforced value is missing or different. An option of its own is not that."""
        return any(violation.wanted is not None for violation in self.violations)

    @property
    def once_changed(self) -> NormalizedAnnotations:
        return normalize(after_changes(self.changes, self.revision.template).values)


class Compliance(NamedTuple):
    """How one workload compares with the policies."""

    state: State
    """Under all the policies together, leaving out those in Audit mode."""
    by_policy: dict[str, State]
    """Under each policy that selects it or once gave it a value. For Audit, as if enforced."""
    changes: list[Change]
    """Why it is outdated: the changes that its Revisions need, or with none its template."""
    overridden: list[str]
    """The keys in which its template or a Revision keeps the team's value over the policies'."""
    decision: Decision
    """What the next deploy gets."""
    template_changes: list[Change]
    """What the next deploy changes on the stored template."""
    revisions: list[RevisionCompliance]
    """One for each of `Workload.judged`."""
    trials: Mapping[str, "Compliance"]
    """For each Audit policy, how it would be if that alone moved to Enforce, with its state."""

    def of_revision(self, name: str) -> RevisionCompliance | None:
        return next((each for each in self.revisions if each.revision.name == name), None)


def compliance(resolution: Resolution, workload: Workload) -> Compliance:
    stored = workload.stored
    decision = decide(resolution, stored.users)
    template_changes = [] if workload.tool else changes_between(stored.ours, decision.added)
    judged = [_judge(resolution, workload, *each) for each in workload.judged]
    own = [each for each, (_, is_own) in zip(judged, workload.judged, strict=True) if is_own]
    changes = _distinct(c for each in own for c in each.changes) if own else template_changes
    outcomes = [decision.normalized, *(each.once_changed for each in own)]
    overridden = [
        key
        for key, value in resolution.wanted.items()
        if any(differing(annotations, key, value) for annotations in outcomes)
    ]

    by_policy = {p.name: _state_under(p, decision, changes, outcomes) for p in resolution.matched}
    trials = {}
    for name, if_enforced in resolution.trials.items():
        trial = compliance(if_enforced, workload)
        by_policy[name] = trial.by_policy[name]
        trials[name] = trial._replace(state=by_policy[name])
    # A value must show under the policy that gave it, even if that no longer selects the workload.
    for change in changes:
        source = change.before.source if change.before else None
        if isinstance(source, record.FromPolicy) and by_policy.get(source) != "violating":
            by_policy[str(source)] = "outdated"
    state = _overall_state(resolution, decision, changes, overridden)
    return Compliance(
        state, by_policy, changes, overridden, decision, template_changes, judged, trials
    )


def _judge(
    resolution: Resolution, workload: Workload, revision: Revision, is_own: bool
) -> RevisionCompliance:
    template, workloads_own = revision.template, workload.stored.users.annotations
    broken = violations(resolution, template.pod)
    if not is_own:
        return RevisionCompliance(revision, [], [], broken)
    changes = differences(resolution, template, workloads_own)
    in_place = [change for change in changes if is_for_extensions(change.key)]
    at_deploy = [change for change in changes if not is_for_extensions(change.key)]
    return RevisionCompliance(revision, in_place, at_deploy, broken)


def _distinct(changes: Iterable[Change]) -> list[Change]:
    return sorted(dict.fromkeys(changes), key=lambda change: change.key)


def _overall_state(
    resolution: Resolution, decision: Decision, changes: list[Change], overridden: list[str]
) -> State:
    if decision.refusals:
        return "violating"
    if changes:
        return "outdated"
    if overridden:
        return "overridden"
    if any(policy.mode != "Audit" for policy in resolution.matched):
        return "current"
    return "unmatched"


def _state_under(
    policy: Policy,
    decision: Decision,
    changes: list[Change],
    outcomes: Sequence[NormalizedAnnotations],
) -> State:
    """`outcomes` holds the annotations of the template and each Revision, once they are changed."""
    if any(violation.policy == policy.name for violation in decision.violations):
        return "violating"
    # No one policy causes a refusal for a team's own mistake, or for the size of the annotations.
    if decision.errors and policy.writes:
        return "violating"
    # A withdrawal shows under every policy that selects the workload, because the policy that
    # causes it, such as an exemption, is not the source of the value.
    if any(change.after is None or policy.name in change.sources for change in changes):
        return "outdated"
    wanted = policy.annotations_with_pod_info
    if not all(has(each, key, value) for each in outcomes for key, value in wanted.items()):
        return "overridden"
    # Another policy, with the same value, is about to add one of this policy's keys.
    if any(change.key in wanted for change in changes):
        return "outdated"
    return "current"
