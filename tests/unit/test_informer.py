"""The informer, against a model of the API server's list and watch, in virtual time."""

import asyncio
import copy
from asyncio import sleep

import pytest

from guard_defaults.cluster.informer import STALE_SECONDS, Informer
from guard_defaults.cluster.resources import POLICIES
from guard_defaults.connection.client import ApiError
from tests.support.virtual_time import clock, in_virtual_time, start


class ApiServer:
    """One kind's history. Like the real one, it is silent on a watch from a future version."""

    def __init__(self, **values):
        self.history = []
        self.version = 100
        self.oldest_version = 0
        self.served = True
        self.error = None
        """The status with which every request fails."""
        self.watch_fault = None
        """The status with which watches fail, or one of "stall", "end" and "lag"."""
        self.queue_seconds = None
        """If set, each new request waits this long for a 429, while open watches go on."""
        self.response_delay = 0
        """How late the client learns that a watch has opened."""
        self.watches = 0
        self.lists = 0
        self.reads = 0
        for name, value in values.items():
            self.write(name, value)

    def write(self, name, value):
        """None deletes the object."""
        self.version += 1
        obj = {"metadata": {"name": name, "resourceVersion": str(self.version)}, "value": value}
        self.history.append(obj)
        return copy.deepcopy(obj)

    def restore(self, version):
        self.history = [obj for obj in self.history if version_of(obj) <= version]
        self.version = self.oldest_version = version

    async def pages(self, path, query):
        await self._admit()
        self.lists += 1
        yield self._page()

    async def get(self, path, query=None, timeout=None):
        await self._admit()
        self.reads += query is not None
        page = self._page()
        if query is None:
            return {"resources": [{"name": POLICIES.plural}]}
        name = query.get("fieldSelector", "").removeprefix("metadata.name=")
        items = [obj for obj in page["items"] if name in ("", obj["metadata"]["name"])]
        return page | {"items": items[:1]}

    async def watch(self, path, query, seconds, on_open):
        await self._admit()
        self.watches += 1
        sent, ends_at = int(query["resourceVersion"]), clock() + seconds
        self._check()
        if sent < self.oldest_version:
            raise ApiError(410, "too old resource version")
        if self.response_delay:
            await sleep(self.response_delay)
        on_open()
        while clock() < ends_at:
            self._check()
            if self.watch_fault == "end":
                return
            if self.watch_fault == "stall":
                await sleep(ends_at + 5 - clock())
                raise ApiError(0, "timed out")
            if isinstance(self.watch_fault, int):
                raise ApiError(self.watch_fault, "the watch failed")
            for obj in [obj for obj in self.history if version_of(obj) > sent]:
                if self.watch_fault != "lag":
                    sent = version_of(obj)
                    yield {"type": "MODIFIED" if obj["value"] else "DELETED", "object": obj}
            await sleep(0.25)

    async def _admit(self):
        if self.queue_seconds is not None:
            await sleep(self.queue_seconds)
            raise ApiError(429, "too many requests", retry_after=32)

    def _page(self):
        self._check()
        latest = {obj["metadata"]["name"]: obj for obj in self.history}
        items = [obj for obj in latest.values() if obj["value"]]
        return {"metadata": {"resourceVersion": str(self.version)}, "items": items}

    def _check(self):
        if self.error is not None or not self.served:
            status = 404 if self.error is None else self.error
            raise ApiError(status, "the request failed", retry_after=5 if status == 503 else 0)


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


async def following(server, for_reviews=True):
    informer = Informer(
        server, POLICIES, lambda obj: obj["value"], for_reviews=for_reviews, clock=clock
    )
    start(informer.run())
    await sleep(1)
    assert informer.synced
    return informer


async def stays_fresh(informer, seconds):
    for _ in range(seconds * 2):
        await sleep(0.5)
        assert informer.fresh, f"stale at {clock()} s"


@pytest.mark.parametrize(("for_reviews", "watches"), [(True, 10), (False, 3)])
@in_virtual_time
async def test_at_rest_it_stays_fresh_on_one_list_and_a_few_watches(for_reviews, watches):
    server = ApiServer(a="1", b="1")
    informer = await following(server, for_reviews)
    server.write("a", "2")
    server.write("b", None)
    await stays_fresh(informer, 120)
    assert informer.items == {"a": "2"}
    assert (server.lists, server.reads, server.watches) == (1, 0, watches)


@pytest.mark.parametrize("queue_seconds", [0, 17], ids=["rejected", "queued"])
@in_virtual_time
async def test_while_it_is_throttled_the_spare_watch_keeps_it_current(queue_seconds):
    server = ApiServer(a="1", b="1")
    informer = await following(server)
    server.queue_seconds = queue_seconds
    await stays_fresh(informer, 600)
    server.write("a", None)
    await sleep(0.5)
    assert (informer.items, informer.live) == ({"b": "1"}, True)

    server.queue_seconds = None
    await stays_fresh(informer, 60)
    assert (informer.failure, server.lists, server.reads) == (None, 1, 0)


@in_virtual_time
async def test_if_the_spare_watch_ends_while_it_is_throttled_it_is_stale_at_once():
    server = ApiServer(a="1")
    informer = await following(server)
    server.queue_seconds = 0
    await stays_fresh(informer, 60)
    server.watch_fault = "end"
    await sleep(0.5)
    assert (informer.fresh, informer.live) == (False, False)

    server.write("a", "2")
    server.queue_seconds = server.watch_fault = None
    await sleep(12)
    assert (informer.items, informer.fresh) == ({"a": "2"}, True)


@in_virtual_time
async def test_an_open_spare_watch_excuses_no_failure_but_throttling():
    server = ApiServer(a="1")
    informer = await following(server)

    async def unanswered():
        raise ApiError(0, "timed out")

    server._admit = unanswered
    await sleep(STALE_SECONDS + 15)
    assert not informer.fresh


@in_virtual_time
async def test_a_spare_watch_that_has_missed_a_change_is_not_relied_on():
    class StallsLongWatches(ApiServer):
        def watch(self, path, query, seconds, on_open):
            return (super() if seconds < 60 else ApiServer()).watch(path, query, seconds, on_open)

    server = StallsLongWatches(a="1")
    informer = await following(server)
    server.write("a", "2")
    await sleep(1)
    server.queue_seconds = 0
    await sleep(STALE_SECONDS + 15)
    assert not informer.fresh


@in_virtual_time
async def test_each_change_is_applied_once_and_in_order_though_two_watches_bring_it():
    server = ApiServer(a="1")
    informer = await following(server)
    values = []
    with informer.subscribed(lambda key, old: values.append(informer.items[key])):
        for value in "234":
            server.write("a", value)
        await sleep(1)
    assert values == ["2", "3", "4"]


@in_virtual_time
async def test_a_watch_whose_opening_is_noticed_late_still_ends_on_time():
    server = ApiServer(a="1")
    informer = await following(server)
    server.response_delay, server.error = 0.7, 500
    await sleep(2)
    assert not informer.live
    server.error = None
    await sleep(5)
    assert (informer.live, informer.failure, server.lists) == (True, None, 1)


@pytest.mark.parametrize("fault", ["end", 0], ids=["ended early", "connection lost"])
@in_virtual_time
async def test_a_broken_watch_is_resumed_with_no_other_request(fault):
    server = ApiServer(a="1", b="1")
    watch = server.watch

    def next_watch_works(*arguments):
        server.watch_fault = None
        return watch(*arguments)

    informer = await following(server, for_reviews=False)
    server.watch, server.watch_fault = next_watch_works, fault
    server.write("b", None)
    await sleep(0.5)
    assert informer.items == {"a": "1"}
    assert informer.live
    assert (server.lists, server.reads) == (1, 0)


@pytest.mark.parametrize("status", [0, 401, 403, 429, 500])
@in_virtual_time
async def test_in_an_outage_it_turns_stale_and_afterwards_resumes_without_a_list(status):
    server = ApiServer(a="1", b="1")
    informer = await following(server)
    server.error = status
    server.write("a", None)
    server.write("b", "2")
    await sleep(STALE_SECONDS)
    assert not informer.fresh
    assert not informer.live
    assert informer.forbidden == (status == 403)

    server.error = None
    await sleep(3)
    assert informer.items == {"b": "2"}
    assert (informer.fresh, informer.live, informer.failure) == (True, True, None)
    assert server.lists == 1


@in_virtual_time
async def test_it_is_live_within_a_second_of_the_api_servers_start():
    server = ApiServer(a="1")
    informer = await following(server)
    server.error = 503
    await sleep(1)
    server.write("another", "1")
    server.error, server.oldest_version = None, server.version
    await sleep(1)
    assert informer.live


@in_virtual_time
async def test_a_version_that_is_gone_is_made_up_for_by_one_list():
    server = ApiServer(a="1", b="1")
    informer = await following(server)
    server.error = 0
    await sleep(5)
    server.write("a", None)
    server.error, server.oldest_version = None, server.version
    await sleep(1)
    assert informer.items == {"b": "1"}
    assert server.lists == 2


@pytest.mark.parametrize("later_writes", [0, 1000], ids=["etcd is behind us", "etcd has passed us"])
@pytest.mark.parametrize("lost", [("a", "2"), ("a", None), ("b", "1")], ids=str)
@in_virtual_time
async def test_a_change_that_a_restore_of_etcd_undid_is_dropped(lost, later_writes):
    server = ApiServer(a="1")
    informer = await following(server)
    backup = server.version
    server.write(*lost)
    await sleep(1)
    server.error = 0
    await sleep(5)
    server.restore(backup)
    server.error, server.version = None, backup + later_writes
    await sleep(1)
    assert informer.items == {"a": "1"}


@in_virtual_time
async def test_after_a_restore_that_undid_nothing_new_changes_are_seen():
    server = ApiServer(a="1")
    backup, server.version = server.version, 5000
    informer = await following(server)
    server.error = 0
    await sleep(5)
    server.restore(backup)
    server.error = None
    await sleep(1)
    server.write("a", "2")
    await sleep(1)
    assert informer.items == {"a": "2"}


@pytest.mark.parametrize("fault", ["stall", "end", 403, 504])
@in_virtual_time
async def test_while_only_watches_fail_occasional_lists_keep_it_fresh(fault):
    server = ApiServer(a="1")
    informer = await following(server)
    server.watch_fault = fault
    server.write("a", "2")
    await stays_fresh(informer, STALE_SECONDS)
    assert informer.items == {"a": "2"}
    await stays_fresh(informer, 75)
    assert server.lists <= 10


@in_virtual_time
async def test_a_kind_that_is_not_served_is_not_listed_until_it_comes_back():
    server = ApiServer(a="1")
    informer = await following(server)
    server.served = False
    await stays_fresh(informer, 60)
    assert (informer.served, informer.items, server.lists) == (False, {}, 1)

    server.history.clear()
    server.write("b", "1")
    server.served = True
    await sleep(3)
    assert (informer.served, informer.items, server.lists) == (True, {"b": "1"}, 2)


@in_virtual_time
async def test_a_late_response_to_our_write_does_not_undo_what_the_watch_has_brought():
    server = ApiServer(a="1", b="1")
    informer = await following(server)
    responses = server.write("a", "ours"), server.write("b", "ours")
    server.write("a", "theirs")
    server.write("b", None)
    await sleep(1)
    for response in responses:
        informer.put(response)
    assert informer.items == {"a": "theirs"}


@in_virtual_time
async def test_a_late_event_does_not_undo_our_write():
    server = ApiServer(a="1")
    informer = await following(server)
    values = []
    server.watch_fault = "lag"
    with informer.subscribed(lambda key, old: values.append(informer.items.get(key))):
        informer.put(server.write("a", "2"))
        informer.put(server.write("a", "3"))
        server.write("a", "4")
        server.watch_fault = None
        await sleep(1)
    assert values == ["2", "3", "4"]


@in_virtual_time
async def test_a_change_wakes_its_readers_and_a_write_that_the_transform_hides_does_not():
    server = ApiServer(a="1")
    informer = await following(server)
    with informer.changed.wakes(woken := asyncio.Event()):
        server.write("a", "1")
        await sleep(1)
        assert not woken.is_set()
        server.write("a", "2")
        await sleep(1)
        assert woken.is_set()
