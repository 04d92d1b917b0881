"""Whether the cluster's set-up lets a queue-proxy extension, such as Security-Guard, run.

This follows the condition PrerequisitesMet, with one exception. Guard needs guard-service, but one
that has no ready endpoint may only be restarting, and a restart must not turn every workload
unguarded. So it gets five minutes, after which it is *overdue*. They run from the stored
condition's lastTransitionTime, on which every leader and `report` agree.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from guard_defaults.api.conditions import Condition
from guard_defaults.api.names import Object
from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.coverage import prerequisites
from guard_defaults.coverage.installation import Installation
from guard_defaults.coverage.prerequisites import NO_ENDPOINT, stored_condition
from guard_defaults.policy.policies import Policy
from guard_defaults.policy.validated import ValidatedPolicy

RESTART_ALLOWANCE = timedelta(minutes=5)


class Readiness(NamedTuple):
    """Whether an extension can run, and what to do if it may not."""

    ready: bool | None
    """None if that cannot be told."""
    problems: tuple[str, ...] = ()
    """Messages to show as they are. Each begins with what to do."""


class _Overdue(NamedTuple):
    """The policies under which a missing endpoint is no longer taken for a restart."""

    for_all: bool = False
    policies: frozenset[str] = frozenset()

    @classmethod
    def of(cls, stored_policies: Iterable[Object], now: datetime) -> Self:
        def is_old(timestamp: str) -> bool:
            return now - datetime.fromisoformat(timestamp.upper()) >= RESTART_ALLOWANCE

        overdue_reasons, lost_endpoint_lately = {}, False
        for obj in stored_policies:
            # An edit of the policy keeps lastTransitionTime, so it does not restart the minutes.
            condition = stored_condition(obj, any_generation=True)
            if condition.get("status") != "False":
                continue
            # The time includes any spent False for another reason. That is harmless for this
            # policy's own workloads: they already count as unguarded, and stay so until
            # guard-service has an endpoint.
            if is_old(condition["lastTransitionTime"]):
                overdue_reasons[obj["metadata"]["name"]] = condition["reason"]
            elif condition["reason"] == NO_ENDPOINT:
                lost_endpoint_lately |= is_old(obj["metadata"]["creationTimestamp"])
        # There is one guard-service, so a new policy does not give it five more minutes. But if an
        # old policy has only just turned False, the endpoint has only just gone, and the others'
        # earlier times date from other faults.
        if NO_ENDPOINT in overdue_reasons.values() and not lost_endpoint_lately:
            return cls(for_all=True)
        return cls(policies=frozenset(overdue_reasons))

    def includes(self, policy: Policy | None) -> bool:
        return self.for_all or (policy is not None and policy.name in self.policies)


class ClusterReadiness(NamedTuple):
    """The facts from which readiness is judged. Equal facts give equal answers."""

    installation: Installation
    stored_conditions: Mapping[Policy, Condition]
    """The PrerequisitesMet to believe for a policy, in place of checking the installation."""
    overdue: _Overdue
    ignores_restart: bool
    """If set, a restarting guard-service is taken to be up. If not, readiness is unknown."""

    @classmethod
    def from_installation(
        cls,
        installation: Installation,
        stored_policies: Iterable[Object],
        now: datetime,
        no_endpoint_since: datetime | None,
    ) -> Self:
        """For the leader, which checks the installation itself.

        `no_endpoint_since` is when it first saw guard-service without an endpoint, or None if
        there is one. Where users switch Guard on with no policy, no condition holds the time, and
        this is the only clock.
        """
        if no_endpoint_since is None:
            overdue = _Overdue()
        elif now - no_endpoint_since >= RESTART_ALLOWANCE:
            overdue = _Overdue(for_all=True)
        else:
            overdue = _Overdue.of(stored_policies, now)
        return cls(installation, {}, overdue, ignores_restart=True)

    @classmethod
    def from_status(
        cls, installation: Installation, stored_policies: Iterable[Object], now: datetime
    ) -> Self:
        """For a command, which believes a policy's status over its own reading of the installation.

        The operator may have more rights than the user, and only the operator dials guard-service.
        """
        stored_policies = list(stored_policies)
        conditions = {}
        for obj in stored_policies:
            condition = stored_condition(obj)
            if condition and (policy := ValidatedPolicy.of(obj).policy):
                conditions[policy] = Condition.of(condition)
        overdue = _Overdue.of(stored_policies, now)
        return cls(installation, conditions, overdue, ignores_restart=False)

    def under(self, policy: Policy | None, activation_key: str) -> Readiness:
        """For the extension that this key activates, with the policy's options or with none."""
        is_overdue = self.overdue.includes(policy)
        if policy and policy in self.stored_conditions:
            results = [self.stored_conditions[policy]]
        else:
            options = policy.annotations if policy else {}
            is_guard = activation_key == GUARD_ACTIVATE
            results = prerequisites.check(self.installation, options, is_guard=is_guard)
        if self.ignores_restart and not is_overdue:
            results = [result for result in results if result.reason != NO_ENDPOINT]

        problems = [result for result in results if result.status != "True"]
        if not problems:
            return Readiness(True)
        may_be_restarting = problems[0].reason == NO_ENDPOINT and not is_overdue
        is_unknown = problems[0].status == "Unknown" or may_be_restarting
        return Readiness(None if is_unknown else False, tuple(each.message for each in problems))
