"""Sending one request to the API server: its credentials, its retries and its errors."""

import asyncio
import contextlib
import http.client
import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import datetime
from http import HTTPStatus
from typing import Self
from urllib.parse import urlencode

import aiohttp
import orjson
from aiohttp.http_exceptions import HttpProcessingError

from guard_defaults.connection.clock import ServerClock
from guard_defaults.connection.credentials import CredentialLoader, Credentials
from guard_defaults.connection.errors import ApiError, KubeconfigError
from guard_defaults.connection.resource import Object
from guard_defaults.connection.transport import Transport

TIMEOUT = 10.0
_MAX_RETRIES = 10
_JSON = "application/json"

Query = Mapping[str, str]


class Session:
    """Sends requests to one API server. It renews credentials, and retries when asked to wait."""

    server: str
    """The API server's URL, which holds no credential."""
    namespace: str
    """The context's namespace, or the pod's."""
    context: str | None
    """The name of the kubeconfig's context. None for the pod's ServiceAccount."""

    def __init__(self, loader: CredentialLoader, user_agent: str) -> None:
        """`user_agent` is PROGRAM/VERSION. The program is also the field manager of each write."""
        self._loader = loader
        self._user_agent = user_agent
        self._renewing = asyncio.Lock()
        self._clock = ServerClock()
        self._transports = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._credentials = await self._loader.current()
        self._use_new_transport(self._credentials)
        self.server = self._credentials.endpoint.server.url
        self.namespace, self.context = self._credentials.namespace, self._credentials.context
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transports.aclose()

    def now(self) -> datetime:
        """The API server's time in UTC. Before any response, the local time."""
        return self._clock.now()

    async def send(
        self,
        method: str,
        path: str,
        body: Object | bytes | None = None,
        content_type: str = _JSON,
        timeout: float = math.inf,
    ) -> aiohttp.ClientResponse:
        """The open response to a request that succeeded. The caller closes it.

        The path may have a query. A server that asks us to wait is tried again, as in client-go,
        but only within the timeout, which ends when the response begins.
        """
        if time.monotonic() >= self._credentials.renew_at:
            # The old credentials may still work. If they do not, the 401 below gives the cause.
            with contextlib.suppress(ApiError):
                await self._renew(self._credentials)
        headers = [("Accept", _JSON), ("Content-Type", content_type)]
        headers.append(("User-Agent", self._user_agent))
        url, deadline = self.server + path, time.monotonic() + timeout
        retries, has_renewed, error = 0, False, None
        while True:
            credentials, sent_at = self._credentials, time.monotonic()
            with self._as_api_error(timeout, previous=error):
                async with asyncio.timeout(deadline - sent_at):
                    all_headers = [*headers, *credentials.headers]
                    response = await self._transport.send(method, url, all_headers, body)
                    if response.ok:
                        # Only here: an error may come from a gateway, which has its own clock.
                        date = response.headers.get("Date", "")
                        self._clock.observe(date, seconds_waited=time.monotonic() - sent_at)
                        return response
                    async with response:
                        error = await _error_of(response, self.server)
            longest_wait = deadline - time.monotonic() - 0.5
            if error.status == HTTPStatus.UNAUTHORIZED and not has_renewed:
                has_renewed = True
                try:
                    await self._renew(credentials)
                except ApiError as cause:
                    raise ApiError(error.status, f"{error}; {cause}") from cause
            elif retries < _MAX_RETRIES and 0 < error.retry_after < longest_wait:
                retries += 1
                await asyncio.sleep(error.retry_after)
            else:
                raise error

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Object | bytes | None = None,
        content_type: str = _JSON,
        timeout: float = TIMEOUT,
        read_timeout: float | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Like `send`, but a failure while the response is being read is an ApiError too.

        Reading may take `read_timeout`, or by default what is left of `timeout`.
        """
        path = f"{path}?{urlencode(query)}" if query else path
        deadline = time.monotonic() + timeout
        response = await self.send(method, path, body, content_type, timeout)
        # asyncio.timeout would cancel whatever the caller awaits between two reads.
        timer = asyncio.get_running_loop().call_later(
            read_timeout or deadline - time.monotonic(),
            response.content.set_exception,
            TimeoutError(),
        )
        with self._as_api_error(read_timeout or timeout):
            try:
                async with response:
                    yield response
            finally:
                timer.cancel()

    @contextlib.contextmanager
    def _as_api_error(self, timeout: float, previous: ApiError | None = None) -> Iterator[None]:
        """`previous` is the answer to the try before this one."""
        server = f"the API server at {self.server}"
        try:
            yield
        except TimeoutError as error:
            # A server that throttles us keeps a request in its queue before it answers 429.
            if previous and previous.is_throttled:
                raise previous from error
            raise ApiError(0, f"{server} did not answer in {timeout:g}s") from error
        except (aiohttp.ClientError, HttpProcessingError, OSError, orjson.JSONDecodeError) as error:
            raise ApiError(0, f"cannot reach {server}: {error}") from error

    async def _renew(self, stale: Credentials) -> None:
        async with self._renewing:
            # Requests that failed together renew once, so that an exec plugin prompts once.
            if self._credentials is not stale:
                return
            renewed = await self._loader.load()
            # An open connection keeps the certificates that it began with.
            if renewed.endpoint != self._transport.endpoint:
                self._use_new_transport(renewed)
            self._credentials = renewed

    def _use_new_transport(self, credentials: Credentials) -> None:
        """The old one stays open, so that its requests can finish. Its idle connections expire."""
        try:
            self._transport = Transport(credentials.endpoint)
        except (KubeconfigError, OSError) as error:
            origin = "the kubeconfig" if credentials.context else "the pod's ServiceAccount"
            raise ApiError(0, f"cannot use {origin}: {error}") from error
        self._transports.push_async_callback(self._transport.close)


async def _error_of(response: aiohttp.ClientResponse, server: str) -> ApiError:
    status = response.status
    # Only a JSON Status is quoted. A proxy's error page may repeat our headers, token and all.
    message = f"{server} answered {status} {http.client.responses.get(status, '')}".rstrip()
    with contextlib.suppress(ValueError, KeyError, TypeError):
        message = str(orjson.loads(await response.text(errors="replace"))["message"]) or message
    if status == HTTPStatus.UNAUTHORIZED and server.startswith("http:"):
        message = f"{server} asks for credentials, which are sent only over https: {message}"
    elif status == HTTPStatus.UNAUTHORIZED:
        message = f"the API server refused our credentials: {message}"

    # As in client-go, a 429 is always retried, and a 5xx only if it says when.
    is_throttled = status == HTTPStatus.TOO_MANY_REQUESTS
    retry_after = response.headers.get("Retry-After", "")
    if retry_after.isdecimal() and (is_throttled or status >= HTTPStatus.INTERNAL_SERVER_ERROR):
        return ApiError(status, message, max(1, int(retry_after)))
    return ApiError(status, message, 1 if is_throttled else 0)
