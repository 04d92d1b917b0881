"""A check that Kopf has discovered each kind that we review.

Kopf looks for kinds only when a CRD changes. If it misses one, as it can while its watch is down,
it fails that kind's reviews until the process is started again.
"""

import contextlib
import random
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

from guard_defaults.api.names import Object
from guard_defaults.cluster import discovery, resources
from guard_defaults.cluster.loops import reconcile_loop
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.hooks import Hook

_BUILT_IN = (
    resources.POLICIES,
    resources.SERVICES,
    resources.CONFIGURATIONS,
    resources.REVISIONS,
    resources.ROUTES,
)


class KindMissedError(Exception):
    """Ends the process. The kubelet starts it again, and Kopf then discovers every kind anew."""


class KindCheck:
    """Raises KindMissedError if Kopf lacks a served kind at two consecutive checks."""

    def __init__(
        self,
        cluster: Cluster,
        hooks: Iterable[Hook],
        kopf_has_discovered: Callable[[Object], Awaitable[bool]],
    ) -> None:
        self._cluster = cluster
        self._kopf_has_discovered = kopf_has_discovered
        # The core group has no CRDs, so Kopf cannot miss one of its kinds.
        hooked = [
            Resource(hook.group, hook.version or "", hook.resource, kind="")
            for hook in hooks
            if hook.group
        ]
        self._reviewed = {*_BUILT_IN, *hooked}
        self._missed_last_time: set[str] = set()

    async def run(self) -> NoReturn:
        # The period is random, so that replicas that have all missed a kind do not end at once.
        await reconcile_loop("checking Kopf's kinds", self.check, every=random.uniform(10, 20))

    async def check(self) -> None:
        # A check that fails counts as one that found nothing.
        missed_before, self._missed_last_time = self._missed_last_time, set()
        needs_groups = not all(resource.version for resource in self._reviewed)
        groups = await discovery.api_groups(self._cluster) if needs_groups else {}
        missed = set()
        for resource in self._reviewed:
            # A hook that names no version is checked at the group's preferred one.
            version = resource.version or next(iter(groups.get(resource.group, ())), None)
            if version and await self._is_missed(resource._replace(version=version)):
                missed.add(f"{resource.plural}.{resource.group}")
        self._missed_last_time = missed
        if missed_twice := missed & missed_before:
            raise KindMissedError(", ".join(sorted(missed_twice)))

    async def _is_missed(self, resource: Resource) -> bool:
        named = {"group": resource.group, "version": resource.version, "resource": resource.plural}
        if not await self._kopf_has_discovered(named):
            with contextlib.suppress(ApiError):
                return await discovery.serves(self._cluster, resource)
        return False
