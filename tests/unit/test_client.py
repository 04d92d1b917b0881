"""The client's timeouts, against a server that stops answering."""

import json
import threading

import pytest

from guard_defaults.cluster.connecting import connect
from guard_defaults.connection import client
from guard_defaults.connection.client import ApiError
from guard_defaults.connection.credentials import CredentialLoader
from tests.support import connecting

EVENT = {"type": "ADDED", "object": {}}


@pytest.fixture
async def cluster(tmp_path):
    """`/stalls` sends one event and no more. `/queues` answers 429 once, and then nothing."""
    has_throttled, is_over = threading.Event(), threading.Event()

    class Api(connecting.QuietHandler):
        def do_GET(self):
            if self.path.startswith("/stalls"):
                self.answer(200, json.dumps(EVENT) + "\n")
            elif self.path == "/queues" and not has_throttled.is_set():
                has_throttled.set()
                self.answer(429)
                return
            is_over.wait(30)

    with connecting.listening(Api) as port:
        file = connecting.kubeconfig(
            tmp_path / "config", {"server": f"http://127.0.0.1:{port}"}, {}
        )
        async with connect(CredentialLoader(str(file))) as cluster:
            yield cluster
        is_over.set()


async def test_a_watch_that_outlasts_its_time_has_stalled(cluster, monkeypatch):
    monkeypatch.setattr(client, "_WATCH_GRACE_SECONDS", 0)
    opened = threading.Event()
    events = cluster.watch("/stalls", {}, 1, opened.set)
    assert await anext(events) == EVENT
    assert opened.is_set()
    with pytest.raises(ApiError, match="did not answer in 1s"):
        await anext(events)


@pytest.mark.parametrize("path", ["/silent", "/stalls"])
async def test_a_calls_timeout_covers_the_response_to_its_end(cluster, path):
    with pytest.raises(ApiError, match=r"did not answer in 0\.2s"):
        await cluster.get(path, timeout=0.2)


async def test_a_call_whose_time_ends_in_the_servers_queue_was_throttled(cluster):
    with pytest.raises(ApiError) as failure:
        await cluster.get("/queues", timeout=2.5)
    assert failure.value.is_throttled
