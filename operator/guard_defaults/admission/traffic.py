"""The strict policies' check of a write that moves traffic, with the Revisions that it names."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from guard_defaults.admission.builtin import Resolver
from guard_defaults.admission.review import RefusedError, Review
from guard_defaults.api.names import Object
from guard_defaults.api.text import at_most
from guard_defaults.cluster.resources import CONFIGURATIONS, REVISIONS, Resource
from guard_defaults.policy import reachability, workloads
from guard_defaults.policy.workloads import get, pod_template_of

# Each costs a call to the API server, and a review that timed out would let the write through.
MAX_TARGETS = 100

Finder = Callable[[Resource, str, str], Awaitable[Object | None]]
"""From a kind, a namespace and a name, to the object."""


async def check(review: Review, resolve: Resolver, find: Finder) -> None:
    """Raises RefusedError under Enforce, and adds warnings under Audit."""
    obj, namespace = review.object, review.namespace
    too_many = len(get(obj, "spec", "traffic") or ()) > MAX_TARGETS
    if too_many and (await resolve(namespace, obj, review.old)).strict:
        raise RefusedError(f"a strict policy checks at most {MAX_TARGETS} traffic targets")
    names = reachability.promoted(obj, review.old, await _latest(review, find))
    found = await asyncio.gather(*(find(REVISIONS, namespace, n) for n in names[: MAX_TARGETS + 1]))
    refusals, violations = [], []
    for revision in filter(None, found):
        resolution, pod = await resolve(namespace, revision, None), pod_template_of(revision)
        what = f"traffic to Revision {revision['metadata']['name']}"
        for trial in resolution.trials.values():
            if (lack := reachability.shortfall(trial, pod)) and lack[0].name in resolution.trials:
                policy, violation = lack
                said = f'GuardDefaults "{policy.name}" (Audit) would refuse more {what}'
                review.warnings.append(policy.signed(f"{said}, for {violation.key}"))
        if lack := reachability.shortfall(resolution, pod):
            policy, violation = lack
            workload = f"{namespace}/{workloads.workload_name(revision)}"
            exemption = reachability.short_exemption(policy, workload, datetime.now(UTC))
            said = f'GuardDefaults "{policy.name}" is strict, and refuses more {what}'
            said = policy.signed(f"{said}, which does not comply in {violation.key[:200]}")
            refusals.append(f"{said}; deploy its code anew, or have an admin run: {exemption}")
            violations.append(violation)
    if refusals:
        raise RefusedError("\n".join(at_most(refusals)), violations=violations)


async def _latest(review: Review, find: Finder) -> dict[str, str | None]:
    """The latest Ready Revision of each Configuration that the traffic follows."""
    if review.resource != "routes":
        return {review.object["metadata"].get("name", ""): _ready(review.old)}
    followed = reachability.followed(review.object) | reachability.followed(review.old or {})
    names = sorted(followed)[: 2 * MAX_TARGETS]
    found = await asyncio.gather(*(find(CONFIGURATIONS, review.namespace, name) for name in names))
    return dict(zip(names, map(_ready, found), strict=True))


def _ready(obj: Object | None) -> str | None:
    return get(obj, "status", "latestReadyRevisionName") or None
