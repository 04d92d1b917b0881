"""When the policy cache is fresh, and which policies it puts in force, in virtual time."""

from asyncio import sleep
from datetime import UTC, datetime, timedelta

import pytest

from guard_defaults.cluster.informer import STALE_SECONDS
from guard_defaults.cluster.policy_cache import PolicyCache
from guard_defaults.cluster.resources import NAMESPACES, POLICIES, SERVICE_ACCOUNTS
from guard_defaults.connection.client import ApiError
from tests.support.objects import ON, policy
from tests.support.virtual_time import clock, in_virtual_time, start

WIDGETS = {"groups": ["example.com"], "versions": ["v1"], "kinds": ["Widget"]}


class ApiServer:
    """Holds one policy, which never changes, and serves Widgets. Its clock starts in 2050."""

    def __init__(self, **spec):
        self.reaches_etcd = self.ready = self.serves_widgets = self.lists_accounts = True
        self.is_throttling = False
        self._policy = policy(**spec)
        self._policy["metadata"] |= {"uid": "a", "generation": 1, "resourceVersion": "1"}

    def now(self):
        return datetime(2050, 1, 1, tzinfo=UTC) + timedelta(seconds=clock())

    async def pages(self, path, query):
        if path == SERVICE_ACCOUNTS.path() and not self.lists_accounts:
            raise ApiError(500, "the list failed")
        items = [self._policy] if path == POLICIES.path() else []
        yield {"metadata": {"resourceVersion": "1"}, "items": items}

    async def watch(self, path, query, seconds, on_open):
        self._admit()
        on_open()
        await sleep(seconds)
        yield {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}}

    def _admit(self):
        if self.is_throttling:
            raise ApiError(429, "too many requests", retry_after=8)

    async def get(self, path, timeout=None):
        self._admit()
        if path == NAMESPACES.path("default") and not self.reaches_etcd:
            raise ApiError(500, "etcdserver: request timed out")
        group = {"name": "example.com", "versions": [{"version": "v1"}]}
        widgets = {"name": "widgets", "kind": "Widget"}
        return {"groups": [group] if self.serves_widgets else [], "resources": [widgets]}

    async def is_ready(self):
        return self.ready and self.reaches_etcd


async def loaded(server):
    cache = PolicyCache(server, set(), clock)
    start(cache.run())
    await sleep(1)
    assert cache.fresh
    assert in_force(cache) == ["cluster"]
    return cache


def in_force(cache):
    return [policy.name for policy in cache.snapshot.policies.policies]


@in_virtual_time
async def test_no_review_is_answered_before_the_service_accounts_are_listed():
    server = ApiServer(**ON)
    server.lists_accounts = False
    cache = PolicyCache(server, set(), clock)
    start(cache.run())
    await sleep(5)
    assert not await cache.caught_up()
    server.lists_accounts = True
    assert await cache.caught_up()


@pytest.mark.parametrize("is_throttling", [False, True])
@in_virtual_time
async def test_it_turns_stale_if_the_api_server_has_lost_etcd_though_watches_work(is_throttling):
    server = ApiServer(requiredAPIs=[[WIDGETS]], **ON)
    cache = await loaded(server)
    server.is_throttling = is_throttling
    await sleep(120)
    assert await cache.caught_up()

    server.reaches_etcd = False
    await sleep(STALE_SECONDS)
    assert cache.stored.fresh
    assert not await cache.caught_up()

    server.reaches_etcd = True
    await sleep(8)
    assert await cache.caught_up()


@in_virtual_time
async def test_an_exemption_expires_by_the_api_servers_clock():
    expires = "2050-01-01T00:00:10Z"
    cache = await loaded(ApiServer(mode="Exempt", workloads=["a/b"], expires=expires))
    await sleep(10)
    assert (in_force(cache), cache.snapshot.expired) == ([], {"cluster"})


@in_virtual_time
async def test_a_required_api_is_not_lost_while_the_api_server_is_still_starting():
    server = ApiServer(requiredAPIs=[[WIDGETS]], **ON)
    cache = await loaded(server)
    server.ready = server.serves_widgets = False
    await sleep(20)
    assert in_force(cache) == ["cluster"]
    server.ready = True
    await sleep(11)
    assert in_force(cache) == []
