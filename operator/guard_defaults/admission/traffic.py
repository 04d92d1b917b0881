"""The review of a write that moves traffic, for policies with `spec.strict`.

A write *promotes* a Revision if it makes it reachable or raises its share of the traffic. Such a
policy refuses that for a Revision which lacks the enforced annotations. `policy.strict_traffic`
has the rules, and this module looks up the Revisions that they are applied to.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from functools import partial

from guard_defaults import knative
from guard_defaults.admission.review import RefusedError, Review
from guard_defaults.api.names import Object
from guard_defaults.api.text import at_most
from guard_defaults.api.unstructured import get
from guard_defaults.cluster.resources import CONFIGURATIONS, REVISIONS
from guard_defaults.connection.resource import Resource
from guard_defaults.knative import PodTemplate, pod_template_of
from guard_defaults.policy import strict_traffic
from guard_defaults.policy.policies import PolicySet, Resolution
from guard_defaults.policy.selectors import Labels

MAX_LOOKUPS = 100
"""The most Revisions, and the most Configurations, that are read for one write."""

Finder = Callable[[Resource, str, str], Awaitable[Object | None]]
"""From a resource, a namespace and a name, to the object, or None if there is none."""


class _TooManyLookupsError(Exception):
    """A write names more than MAX_LOOKUPS objects."""


async def check_write(
    review: Review,
    policies: PolicySet,
    namespace_labels: Labels,
    find: Finder,
    *,
    keep_defaults: bool,
    seconds: float | None = None,
    now: datetime | None = None,
) -> None:
    """Check the Revisions that a write promotes: raise RefusedError, or under Audit add warnings.

    A refusal includes a command that creates a one-hour exemption. That hour runs from `now`, by
    default this machine's time, and `keep_defaults` says whether the cluster's CRD has the field
    `keepDefaults`. `seconds` limits the look-ups, and None means no limit.
    """

    async def resolve(revision: Object) -> Resolution:
        find_configuration = partial(find, CONFIGURATIONS, review.namespace)
        return await policies.resolve_object(namespace_labels, revision, None, find_configuration)

    try:
        async with asyncio.timeout(seconds):
            await _check_revisions(review, resolve, find, keep_defaults, now or datetime.now(UTC))
    except (TimeoutError, _TooManyLookupsError) as error:
        # This webhook fails open, and the user decides how much there is to look up. If a write
        # that takes too long were let through, making it slow would be a way round the policy.
        if policy := policies.traffic_enforcer_in(namespace_labels):
            message = (
                f'GuardDefaults "{policy.name}" is strict, and cannot check so many or so large '
                "Revisions in one write; move the traffic in smaller steps"
            )
            raise RefusedError(policy.with_contact(message)) from error


async def _check_revisions(
    review: Review,
    resolve: Callable[[Object], Awaitable[Resolution]],
    find: Finder,
    keep_defaults: bool,
    now: datetime,
) -> None:
    latest = await _latest_ready_revisions(review, find)
    promoted = strict_traffic.promoted_revisions(review.object, review.old, latest)
    refusals, violations = [], []
    for name in _within_limit(promoted):
        revision = await find(REVISIONS, review.namespace, name)
        if revision is None:
            continue
        resolution = await resolve(revision)
        pod = pod_template_of(revision)
        review.warnings += _audit_warnings(resolution, name, pod)
        if breach := strict_traffic.first_violation(resolution, pod):
            policy, violation = breach
            cause = (
                f'GuardDefaults "{policy.name}" is strict, and refuses more traffic to Revision '
                f"{name}, which {violation.in_revision}"
            )
            workload = f"{review.namespace}/{knative.workload_name(revision)}"
            command = strict_traffic.rollback_exemption_command(
                resolution, workload, now, keep_defaults=keep_defaults
            )
            exemption = f", or have an admin run: {command}" if command else ""
            refusals.append(f"{policy.with_contact(cause)}; deploy its code anew{exemption}")
            violations.append(violation)
    if refusals:
        raise RefusedError("\n".join(at_most(refusals)), violations=violations)


def _audit_warnings(resolution: Resolution, revision: str, pod: PodTemplate) -> Iterator[str]:
    """A warning from each strict Audit policy that would refuse the Revision under Enforce."""
    for audit_name, if_enforced in resolution.trials.items():
        breach = strict_traffic.first_violation(if_enforced, pod)
        if breach is None:
            continue
        policy, violation = breach
        if policy.name == audit_name:
            yield policy.with_contact(
                f'GuardDefaults "{policy.name}" (Audit) would refuse more traffic to Revision '
                f"{revision}, which {violation.in_revision}"
            )


async def _latest_ready_revisions(review: Review, find: Finder) -> dict[str, str | None]:
    """The name of the latest Ready Revision of each Configuration that the traffic follows."""
    if review.resource != "routes":
        # A Service follows only its own Configuration, and repeats that one's status in its own.
        return {review.object["metadata"].get("name", ""): _latest_ready(review.old)}
    followed = strict_traffic.followed_configurations(review.object)
    followed |= strict_traffic.followed_configurations(review.old or {})
    return {
        name: _latest_ready(await find(CONFIGURATIONS, review.namespace, name))
        for name in _within_limit(sorted(followed))
    }


def _within_limit(names: list[str]) -> list[str]:
    """The names, unless there are too many to look up."""
    if len(names) > MAX_LOOKUPS:
        raise _TooManyLookupsError
    return names


def _latest_ready(obj: Object | None) -> str | None:
    return get(obj, "status", "latestReadyRevisionName") or None
