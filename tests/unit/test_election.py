"""The election among replicas that share one Lease, in virtual time."""

import asyncio
import copy
from asyncio import sleep
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from guard_defaults.connection.client import ApiError
from guard_defaults.controller.runtime.election import LEASE_DURATION, PERIOD, Election
from tests.support.virtual_time import clock, in_virtual_time, start

OPTIONS = SimpleNamespace(namespace="guard-defaults", owner_cluster_role=None)
TAKEOVER_SECONDS = LEASE_DURATION + PERIOD + 1


class Replica:
    """An Election with its own connection to `store`, which holds the Lease under "lease"."""

    def __init__(self, store, fresh=True):
        self.store = store
        self.connected = True
        self.fresh = fresh
        self.reconciling = False
        self.election = Election(self, OPTIONS, lambda: self.fresh, clock)
        self.task = start(self.election.run(self._lead))

    async def _lead(self):
        self.reconciling = True
        try:
            await asyncio.Event().wait()
        finally:
            self.reconciling = False

    def now(self):
        return datetime(2050, 1, 1, tzinfo=UTC) + timedelta(seconds=clock())

    async def find(self, path, timeout=None):
        await self._travel()
        return copy.deepcopy(self.store.get("lease"))

    get = find

    async def replace(self, path, lease, timeout=None):
        await self._travel()
        version = self.store.get("lease", {"metadata": {}})["metadata"].get("resourceVersion")
        if lease["metadata"].get("resourceVersion") != version:
            raise ApiError(409, "the object has been modified")
        lease["metadata"]["resourceVersion"] = str(int(version or 0) + 1)
        self.store["lease"] = lease
        return copy.deepcopy(lease)

    async def _travel(self):
        await sleep(0.01)
        if not self.connected:
            raise ApiError(0, "cannot reach the API server")


async def leaders_during(seconds, *replicas):
    """Each replica that leads in this time, in order. Two must never lead at once."""
    leaders = []
    for _ in range(seconds * 4):
        await sleep(0.25)
        leading = [replica for replica in replicas if replica.reconciling]
        assert len(leading) <= 1, f"two leaders at {clock()} s"
        if leading and leading != leaders[-1:]:
            leaders += leading
    return leaders


async def leader_and_follower():
    leader = Replica({})
    await sleep(1)
    follower = Replica(leader.store)
    assert await leaders_during(3, leader, follower) == [leader]
    return leader, follower


@in_virtual_time
async def test_of_three_that_start_at_once_one_leads_and_keeps_the_lease():
    store = {}
    (leader,) = await leaders_during(35, *(Replica(store) for _ in range(3)))
    spec = store["lease"]["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == (leader.election.identity, 0)
    assert spec["renewTime"].startswith("2050-01-01T00:00:3"), "not the API server's time"


@in_virtual_time
async def test_a_leader_that_is_cut_off_stops_before_another_starts():
    leader, follower = await leader_and_follower()
    leader.connected = False
    assert await leaders_during(TAKEOVER_SECONDS, leader, follower) == [leader, follower]
    leader.connected = True
    assert await leaders_during(5, leader, follower) == [follower]
    assert leader.store["lease"]["spec"]["leaseTransitions"] == 1


@in_virtual_time
async def test_a_short_outage_does_not_end_the_term():
    leader, _ = await leader_and_follower()
    leader.connected = False
    await sleep(4)
    assert leader.reconciling
    leader.connected = True
    await sleep(6)
    assert leader.reconciling


@in_virtual_time
async def test_a_released_lease_is_taken_at_the_next_try():
    leader, follower = await leader_and_follower()
    leader.task.cancel()
    await leader.election.release()
    assert await leaders_during(PERIOD + 1, leader, follower) == [follower]


@in_virtual_time
async def test_a_follower_that_stops_does_not_release_the_leaders_lease():
    leader, follower = await leader_and_follower()
    follower.task.cancel()
    await follower.election.release()
    assert leader.store["lease"]["spec"]["holderIdentity"] == leader.election.identity


@in_virtual_time
async def test_a_leader_with_stale_informers_leaves_the_lease_to_a_fresh_replica():
    leader, follower = await leader_and_follower()
    leader.fresh = False
    assert await leaders_during(TAKEOVER_SECONDS, leader, follower) == [leader, follower]


@in_virtual_time
async def test_a_stale_replica_leads_briefly_if_no_other_does_so_that_it_can_say_so():
    stale = Replica({}, fresh=False)
    assert await leaders_during(2 * LEASE_DURATION, stale) == []
    assert await leaders_during(2 * LEASE_DURATION, stale) == [stale]
    assert not stale.reconciling
