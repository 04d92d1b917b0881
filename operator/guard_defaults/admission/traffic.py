"""The review of a write that moves traffic, for strict policies.

A write *promotes* a Revision if it gives it a share or a tag, when it had neither. A strict policy
refuses that for a Revision which lacks the enforced annotations. `policy.strict_traffic` has the
rules, and this module looks up the Revisions that they are applied to.
"""

import asyncio
from collections.abc import Iterator
from datetime import UTC, datetime

from guard_defaults import knative
from guard_defaults.admission.facts import Facts, select
from guard_defaults.admission.review import RefusedError, Review
from guard_defaults.api.names import APP, Object
from guard_defaults.api.text import at_most
from guard_defaults.api.unstructured import get
from guard_defaults.cluster.resources import CONFIGURATIONS, REVISIONS
from guard_defaults.policy import strict_traffic
from guard_defaults.policy.enforcement import Violation
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.policies import Resolution

MAX_LOOKUPS = 100
"""The most Revisions, and the most Configurations, that are read for one write."""
_FEW_LOOKUPS = 4


class _TooManyLookupsError(Exception):
    """A write names more than MAX_LOOKUPS objects."""


async def check_write(
    review: Review, facts: Facts, *, seconds: float | None = None, now: datetime | None = None
) -> None:
    """Check the Revisions that a write promotes: raise RefusedError, or under Audit add warnings.

    A refusal includes a command that creates a one-hour exemption. That hour runs from `now`, by
    default this machine's time. `seconds` limits the look-ups, and None means no limit.
    """
    labels = await facts.namespace_labels(review.namespace)
    if labels is None or not (strict := facts.policies.strict_in(labels)):
        return
    check = _Check(review, facts, now or datetime.now(UTC))
    try:
        async with asyncio.timeout(seconds):
            await check.run()
    except (TimeoutError, _TooManyLookupsError) as error:
        # This webhook fails open, and the user decides how much there is to look up. If a write
        # that takes too long were let through, making it slow would be a way round the policy.
        # With little to look up, it is the API server that is slow, and the write must go on.
        enforcer = next((policy for policy in strict if policy.mode == "Enforce"), None)
        if enforcer and check.lookups > _FEW_LOOKUPS and not check.refusals:
            message = (
                f'GuardDefaults "{enforcer.name}" is strict, and cannot check so many or so large '
                "Revisions in one write; move the traffic in smaller steps"
            )
            raise RefusedError(enforcer.with_contact(message)) from error
    if check.refusals:
        refusals = check.refusals.values()
        messages = at_most(message for message, _ in refusals)
        raise RefusedError("\n".join(messages), violations=[cause for _, cause in refusals])


class _Check:
    """The check of one write. What it has found so far counts even if its time runs out."""

    def __init__(self, review: Review, facts: Facts, now: datetime) -> None:
        self.refusals: dict[str, tuple[str, Violation]] = {}
        """For each Revision that may not be promoted, the message and its cause."""
        self.lookups = 0
        self._review = review
        self._facts = facts
        self._now = now

    async def run(self) -> None:
        review, facts = self._review, self._facts
        latest = await self._latest_ready_revisions()
        promoted = strict_traffic.promoted_revisions(review.object, review.old, latest)
        warnings: dict[str, list[str]] = {}
        for name in self._within_limit(promoted):
            if obj := await facts.find(REVISIONS, review.namespace, name):
                resolution = await select(facts, review.namespace, obj)
                revision = StoredTemplate.of_pod(knative.pod_template_of(obj, facts.is_tokenless))
                warnings[name] = list(_audit_warnings(resolution, name, revision))
                self._judge(resolution, name, revision, knative.workload_name(obj))
        # A Revision that another Route reaches already is not promoted by this write.
        if self.refusals or any(warnings.values()):
            for name in await facts.reachable_revisions(review.namespace):
                self.refusals.pop(name, None)
                warnings.pop(name, None)
        review.warnings += (warning for each in warnings.values() for warning in each)

    def _judge(
        self, resolution: Resolution, name: str, revision: StoredTemplate, workload_name: str
    ) -> None:
        breach = strict_traffic.first_violation(resolution, revision)
        if breach is None:
            return
        policy, violation = breach
        cause = policy.with_contact(
            f'GuardDefaults "{policy.name}" is strict, and refuses traffic to Revision {name}, '
            f"which {violation.in_revision}"
        )
        workload = f"{self._review.namespace}/{workload_name}"
        remedies = ["deploy its code anew"]
        if command := strict_traffic.rollback_exemption_command(resolution, workload, self._now):
            if strict_traffic.rollout_would_mend(resolution, revision):
                remedies.append(f"have an admin mend it with `{APP} rollout {workload}`")
            remedies.append(f"to exempt the Service for an hour, have an admin run: {command}")
        self.refusals[name] = f"{cause}; {', or '.join(remedies)}", violation

    async def _latest_ready_revisions(self) -> dict[str, str | None]:
        """The name of the latest Ready Revision of each Configuration that the traffic follows."""
        review = self._review
        if review.resource != "routes":
            # A Service follows only its own Configuration, and repeats that one's status.
            return {review.object["metadata"].get("name", ""): _latest_ready(review.old)}
        followed = strict_traffic.followed_configurations(review.object)
        followed |= strict_traffic.followed_configurations(review.old or {})
        return {
            name: _latest_ready(await self._facts.find(CONFIGURATIONS, review.namespace, name))
            for name in self._within_limit(sorted(followed))
        }

    def _within_limit(self, names: list[str]) -> list[str]:
        """The names, unless there are too many to look up."""
        self.lookups += len(names)
        if len(names) > MAX_LOOKUPS:
            raise _TooManyLookupsError
        return names


def _audit_warnings(resolution: Resolution, name: str, revision: StoredTemplate) -> Iterator[str]:
    """A warning from each strict Audit policy that would refuse the Revision under Enforce."""
    for audit_name, if_enforced in resolution.trials.items():
        breach = strict_traffic.first_violation(if_enforced, revision)
        if breach is None:
            continue
        policy, violation = breach
        if policy.name == audit_name:
            yield policy.with_contact(
                f'GuardDefaults "{policy.name}" (Audit) would refuse traffic to Revision {name}, '
                f"which {violation.in_revision}"
            )


def _latest_ready(obj: Object | None) -> str | None:
    return get(obj, "status", "latestReadyRevisionName") or None
