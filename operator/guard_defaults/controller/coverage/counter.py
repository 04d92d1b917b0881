"""Keeps a count of the workloads running on the leader, within the container's memory.

The count holds a summary of every Knative object, and is the only part of a replica that grows
with the cluster. A leader that is killed for its memory hands the count to the next replica, which
is killed in turn, and then no deploy is answered. So the count is given up well before the limit.
"""

import asyncio
import ctypes
import logging
import mmap
from collections.abc import Callable
from functools import partial
from pathlib import Path

from guard_defaults.api.conditions import Condition, false
from guard_defaults.cluster.installation_poller import InstallationPoller
from guard_defaults.cluster.loops import Trigger, wait_until
from guard_defaults.cluster.policy_cache import PolicyCache
from guard_defaults.connection.client import Cluster
from guard_defaults.controller.coverage.count import NOT_YET_COUNTED, Count, PolicyCount
from guard_defaults.controller.options import Options
from guard_defaults.coverage import transforms
from guard_defaults.policy.selectors import Labels
from guard_defaults.policy.validated import ValidatedPolicy

OUT_OF_MEMORY = "OutOfMemory"
RETRY_MINUTES = 30
# The rest is for reviews, and for what a list adds between two checks.
_SHARE_OF_LIMIT = 0.8
_CHECK_SECONDS = 0.1

log = logging.getLogger(__name__)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


class CoverageCounter:
    """Runs one Count after another, and answers for the one that is running."""

    def __init__(
        self,
        cluster: Cluster,
        policy_cache: PolicyCache,
        options: Options,
        installation: InstallationPoller,
        memory_in_use: Callable[[], int] = resident_bytes,
    ) -> None:
        self.changed = Trigger()
        self._new_count = partial(Count, cluster, policy_cache, options, installation, self.changed)
        self._policy_cache = policy_cache
        self._limit = options.memory_limit
        self._memory_in_use = memory_in_use
        self._count: Count | None = None
        self._given_up: Condition | None = None
        """Counted, from when a count ran out of memory until a later one is complete."""

    @property
    def has_knative(self) -> bool:
        return self._count is None or self._count.has_knative

    def of(self, policy: ValidatedPolicy) -> PolicyCount:
        if self._given_up or self._count is None:
            return PolicyCount(None, self._given_up or NOT_YET_COUNTED)
        return self._count.of(policy)

    def workload_labels(self, namespace: str, name: str) -> Labels | None:
        """The labels of the Service or Configuration of this name, or None if none is known."""
        return self._count.workload_labels(namespace, name) if self._count else None

    async def run(self) -> None:
        """Run one count to its end. The caller runs this again and again."""
        # The policies say which labels and annotations the count has to keep.
        await wait_until(lambda: self._policy_cache.fresh)
        self._count = count = self._new_count()
        async with asyncio.TaskGroup() as tasks:
            counting = tasks.create_task(count.run())
            while not (count.must_restart or self._is_short_of_memory()):
                if count.has_counted:
                    self._given_up = None
                await asyncio.sleep(_CHECK_SECONDS)
            self._count = None
            counting.cancel()
        if not count.must_restart:
            self._give_up()
            await asyncio.sleep(RETRY_MINUTES * 60)

    def _is_short_of_memory(self) -> bool:
        return bool(self._limit) and self._memory_in_use() > _SHARE_OF_LIMIT * self._limit

    def _give_up(self) -> None:
        message = (
            "Raise the chart's resources.limits.memory, because counting the workloads came too "
            f"close to the limit of {self._limit // 2**20} MiB. Deploys are not affected. The "
            f"leader tries again every {RETRY_MINUTES} minutes"
        )
        log.warning("%s", message)
        self._given_up = false(OUT_OF_MEMORY, message)
        self.changed.notify()
        transforms.clear_caches()
        # The C library keeps freed memory for later use, unless it is told to give it back.
        ctypes.CDLL(None).malloc_trim(0)
