"""When the leader gives its count up, and when it starts another. In virtual time."""

import asyncio
from asyncio import sleep
from types import SimpleNamespace

import pytest

from guard_defaults.api.conditions import true
from guard_defaults.cluster.loops import reconcile_loop
from guard_defaults.controller.coverage import counter
from guard_defaults.controller.coverage.count import PolicyCount
from tests.support.virtual_time import in_virtual_time, start

LIMIT = 256 * 2**20
RETRY_SECONDS = counter.RETRY_MINUTES * 60


class Leader:
    """A CoverageCounter whose counts take `needs` bytes after a second, and end after another."""

    def __init__(self, needs):
        self.needs = needs
        self.counts_started = 0
        self.in_memory = set()

    def start(self, monkeypatch, limit=LIMIT):
        monkeypatch.setattr(counter, "Count", lambda *_: Count(self))
        cache, options = SimpleNamespace(fresh=True), SimpleNamespace(memory_limit=limit)
        self.counter = counter.CoverageCounter(None, cache, options, None, self._memory_in_use)
        start(reconcile_loop("counting", self.counter.run, every=0))
        return self

    @property
    def reason(self):
        return self.counter.of(None).condition.reason

    def _memory_in_use(self):
        return sum(count.size for count in self.in_memory)


class Count:
    has_counted = must_restart = False
    size = 0

    def __init__(self, leader):
        self.leader = leader
        leader.counts_started += 1

    async def run(self):
        self.leader.in_memory.add(self)
        try:
            await sleep(1)
            self.size = self.leader.needs
            await sleep(1)
            self.has_counted = True
            await asyncio.Event().wait()
        finally:
            self.leader.in_memory.remove(self)

    def of(self, _):
        return PolicyCount({}, true("Current" if self.has_counted else "Counting", ""))


@in_virtual_time
async def test_a_count_that_nears_the_limit_is_ended_and_seldom_tried_again(monkeypatch):
    leader = Leader(0.9 * LIMIT).start(monkeypatch)
    await sleep(RETRY_SECONDS)
    assert (leader.reason, leader.counts_started, len(leader.in_memory)) == ("OutOfMemory", 1, 0)

    leader.needs = 0.7 * LIMIT
    await sleep(2)
    assert (leader.reason, leader.counts_started) == ("OutOfMemory", 2)
    await sleep(2)
    assert leader.reason == "Current"


@pytest.mark.parametrize("limit", [0, 2 * LIMIT])
@in_virtual_time
async def test_a_restart_ends_the_old_count_first_and_does_not_wait(monkeypatch, limit):
    leader = Leader(LIMIT).start(monkeypatch, limit)
    await sleep(3)
    next(iter(leader.in_memory)).must_restart = True
    await sleep(3)
    assert (leader.reason, leader.counts_started, len(leader.in_memory)) == ("Current", 2, 1)
