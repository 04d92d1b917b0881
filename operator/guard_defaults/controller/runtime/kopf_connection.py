"""Kopf's connection to the API server, which sends each of its requests through our client.

Kopf discovers kinds, watches CRDs and policies, and posts Events. Left to itself, it would end the
process on a 401, a deleted CRD, one broken aggregated API, or an object nested 1,000 deep.
"""

import asyncio
import contextlib
import json
import logging
import re
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

import aiohttp
import kopf
import orjson

from guard_defaults.api.names import LABELS, Object
from guard_defaults.connection import parsing
from guard_defaults.connection.client import ApiError, Cluster

_FORBIDDEN_RETRY_SECONDS = 10
_DISCOVERY_LAG_SECONDS = 0.3
_LONGEST_START_SECONDS = 30
_GROUP_VERSION_PATH = re.compile("/apis/[^/]+/[^/]+")
_API_IS_DOWN = HTTPStatus.NOT_FOUND, HTTPStatus.SERVICE_UNAVAILABLE

log = logging.getLogger(__name__)


def connect(cluster: Cluster) -> kopf.AiohttpSession:
    """What the login handler returns. Kopf itself gets no credentials."""
    session = aiohttp.ClientSession(middlewares=[_Forwarder(cluster)])
    # Events about a cluster-scoped object belong in the default namespace.
    return kopf.AiohttpSession(
        server=cluster.server, aiohttp_session=session, default_namespace="default"
    )


class _Forwarder:
    """An aiohttp middleware that answers each request by our client, and never calls the next."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._failing_paths: set[str] = set()

    async def __call__(self, request: aiohttp.ClientRequest, _: object) -> aiohttp.ClientResponse:
        path = request.url.raw_path
        try:
            response = await self._send(request)
        except ApiError as error:
            if path not in self._failing_paths:
                log.warning("Kopf's call to %s failed and will be retried: %s", path, error)
            self._failing_paths.add(path)
            if error.status == HTTPStatus.FORBIDDEN:
                await asyncio.sleep(_FORBIDDEN_RETRY_SECONDS)
            # Kopf retries after a connection error, whereas some statuses would end it.
            raise aiohttp.ClientOSError(str(error)) from None
        self._failing_paths.discard(path)
        response.content = _DepthLimitedBody(response)  # type: ignore[assignment]
        return response

    async def _send(self, request: aiohttp.ClientRequest) -> aiohttp.ClientResponse:
        path, event = request.url.raw_path, None
        is_group_version = _GROUP_VERSION_PATH.fullmatch(path)
        if path == "/apis":
            # Kopf reads discovery once after each change of a CRD, and discovery lags a moment.
            await asyncio.sleep(_DISCOVERY_LAG_SECONDS)
        if path == "/apis" or is_group_version:
            await self._wait_for_api_server()
        elif request.method == "POST":
            payload: Any = request.body
            event = self._corrected_event(json.loads(payload.decode()))
        try:
            return await self._cluster.send(request.method, request.url.raw_path_qs, event)
        except ApiError as error:
            if error.status not in _API_IS_DOWN or not is_group_version:
                raise
        # One broken API must not hold up discovery of the others. Kopf reads any JSON object
        # without `resources`, such as this one, as an API with no kinds.
        return await self._cluster.send("GET", "/version")

    async def _wait_for_api_server(self) -> None:
        """An API server that is starting lists only some kinds, and Kopf would drop the others.

        Every read of discovery waits, since it may be our first request after the restart.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_START_SECONDS):
                while not await self._cluster.is_ready():
                    await asyncio.sleep(0.2)

    def _corrected_event(self, event: Object) -> Object:
        # Kopf gives the policy a namespace, under which `kubectl describe` finds no Event.
        del event["involvedObject"]["namespace"]
        event["metadata"]["labels"] = LABELS
        now = self._cluster.now().isoformat(timespec="microseconds")
        return event | dict.fromkeys(("firstTimestamp", "lastTimestamp", "eventTime"), now)


class _DepthLimitedBody:
    """Stands in for a response's `content`, and cuts off JSON that is nested too deep for Kopf."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._content = response.content

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    async def read(self) -> bytes:
        """The whole body, as Kopf reads a list."""
        return orjson.dumps(await parsing.parse_response(await self._content.read()))

    async def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        """One event at a time, as Kopf reads a watch."""
        async for line in parsing.read_lines(self._response):
            event = await parsing.parse_response(line)
            if event["type"] == "ERROR":
                # After this status Kopf lists again. Any other would end it.
                event["object"]["code"] = HTTPStatus.GONE.value
            yield orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
