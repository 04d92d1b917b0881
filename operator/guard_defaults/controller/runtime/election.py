"""Leader election by a Lease, with the rules of client-go's.

The `kubernetes` library has an election too, but it creates its Lease by POST, which RBAC cannot
limit to one name.
"""

import asyncio
import contextlib
import logging
import secrets
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from guard_defaults.api.names import LEASE, Object
from guard_defaults.cluster.informer import without_managed_fields
from guard_defaults.cluster.loops import NEVER, Clock, reconcile_loop, wait_until
from guard_defaults.cluster.resources import LEASES
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.controller import metrics
from guard_defaults.controller.objects import owned_object
from guard_defaults.controller.options import Options

LEASE_DURATION = 15
RENEW_DEADLINE = 10
PERIOD = 5
_RELEASE_TIMEOUT = 2

log = logging.getLogger(__name__)


class Election:
    """One replica's part in the election. `is_fresh` says whether its informers are current."""

    def __init__(
        self,
        cluster: Cluster,
        options: Options,
        is_fresh: Callable[[], bool],
        clock: Clock = time.monotonic,
    ) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._cluster = cluster
        self._options = options
        self._is_fresh = is_fresh
        self._clock = clock
        self._path = LEASES.path(LEASE, options.namespace)
        self._renewed_at = NEVER
        self._written: Object | None = None
        """The Lease as our last write left it, which saves the leader a read for each renewal."""
        self._observed_spec: Object | None = None
        self._observed_at = 0.0

    @property
    def leading(self) -> bool:
        return self._clock() - self._renewed_at < RENEW_DEADLINE

    async def run(self, lead: Callable[[], Coroutine[Any, Any, object]]) -> NoReturn:
        """Start `lead` each time that this replica gets the Lease, and cancel it at each loss."""
        # Let the informers load first, so that the first try is not wasted.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(wait_until(self._is_fresh), LEASE_DURATION)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(
                reconcile_loop("renewing the Lease", self._acquire_or_renew, every=PERIOD)
            )
            while True:
                await wait_until(lambda: self.leading)
                log.info("leading", extra={"identity": self.identity})
                metrics.LEADER.set(1)
                term = tasks.create_task(lead())
                try:
                    await wait_until(lambda: not self.leading)
                finally:
                    metrics.LEADER.set(0)
                log.warning("no longer leading")
                term.cancel()
                await asyncio.wait([term])
        raise AssertionError("the loop above never ends")

    async def release(self) -> None:
        """Give the Lease up, so that the next leader need not wait. Cancel `run` first."""
        with contextlib.suppress(ApiError):
            lease = await self._cluster.get(self._path, timeout=_RELEASE_TIMEOUT)
            if lease["spec"].get("holderIdentity") == self.identity:
                del lease["spec"]["holderIdentity"]
                released = without_managed_fields(lease)
                await self._cluster.replace(self._path, released, timeout=_RELEASE_TIMEOUT)

    async def _acquire_or_renew(self) -> None:
        started = self._clock()
        lease, self._written = self._written or await self._cluster.find(self._path), None
        if lease is None:
            lease = await owned_object(self._cluster, self._options, LEASES, LEASE)
        spec = lease.get("spec") or {}
        # The Lease's age runs from when we saw it change, so that no two clocks need agree.
        if spec != self._observed_spec:
            self._observed_spec, self._observed_at = spec, self._clock()
        unchanged_for = self._clock() - self._observed_at
        holder = spec.get("holderIdentity")
        if holder and holder != self.identity:
            self._renewed_at = NEVER
            if unchanged_for < LEASE_DURATION:
                return
        # A replica with stale informers leaves the Lease to one with fresh ones. If none takes it,
        # it takes the Lease once, without renewing it, so that someone sets each policy's Ready to
        # False.
        if not self._is_fresh() and unchanged_for < 2 * LEASE_DURATION:
            return
        # This PUT creates a Lease that is absent. It fails if another replica has just written one.
        claimed = without_managed_fields(lease) | {"spec": self._held_by_us(spec)}
        self._written = await self._cluster.replace(self._path, claimed)
        self._renewed_at = started

    def _held_by_us(self, spec: Object) -> Object:
        # `report` and `rollout` compare renewTime with the API server's time, so write that time.
        now = self._cluster.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = spec | {"renewTime": now, "leaseDurationSeconds": LEASE_DURATION}
        if spec.get("holderIdentity") != self.identity:
            spec["holderIdentity"], spec["acquireTime"] = self.identity, now
            spec["leaseTransitions"] = spec.get("leaseTransitions", -1) + 1
        return spec
