"""The HTTPS server that hands each review to Kopf, in place of `kopf.WebhookServer`."""

import asyncio
import contextlib
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, NoReturn, cast

import kopf
import orjson
from aiohttp import web

from guard_defaults.admission import metrics
from guard_defaults.admission.kopf_review import NO_DECISION, UID_HEADER
from guard_defaults.admission.reading import (
    READ_SECONDS,
    NoAnswerError,
    ReviewReader,
    UnreadableError,
)
from guard_defaults.api.names import Object
from guard_defaults.api.text import printable

PROBE_PREFIX = "/probe/"
"""A review at any path below this is allowed, with the path as a warning. The leader checks by
that warning which webhook configuration the API server is using."""

_PUBLIC_WEBHOOKS = ("mutate", "validate")
# Their answers tell of other tenants' Revisions, so their paths go on with a token.
_PRIVATE_WEBHOOKS = ("revision", "traffic")
_WEBHOOKS = _PUBLIC_WEBHOOKS + _PRIVATE_WEBHOOKS
_MAX_WARNINGS = 32
_LONGEST_WARNING = 2048
_LONGEST_REFUSAL = 16384
_DISCOVERY_SECONDS = 3
# The API server drops its own idle connections after 90 s.
_IDLE_SECONDS = 120


class Server:
    """Reads each AdmissionReview, has Kopf's handlers decide it, and writes the response.

    `caught_up` says whether this replica's policies are current. If they are not, or if a handler
    fails, the response is an HTTP error, so that the API server applies the failure policy.
    """

    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext,
        caught_up: Callable[[], Awaitable[bool]],
        is_private_path: Callable[[str], bool],
    ) -> None:
        self.serving = False
        self.draining = False
        """Set at shutdown. Each connection is then closed after its next response."""
        self._listener = listener
        self._tls = tls
        self._caught_up = caught_up
        self._is_private_path = is_private_path
        self._reader = ReviewReader()
        self._close_at: dict[Any, float] = {}
        self._seconds = {name: metrics.SECONDS.labels(name) for name in _WEBHOOKS}
        self._reviews = {
            (name, result): metrics.REVIEWS.labels(name, result)
            for name in _WEBHOOKS
            for result in metrics.RESULTS
        }

    async def run(self, handlers: kopf.WebhookFn) -> NoReturn:
        """Serve until cancelled, and then finish the reviews that have begun."""
        self._handlers = handlers
        http = web.Server(self._handle, access_log=None, auto_decompress=False)
        listening = await asyncio.get_running_loop().create_server(
            http, sock=self._listener, ssl=self._tls, ssl_handshake_timeout=READ_SECONDS
        )
        self.serving = True
        try:
            while True:
                await asyncio.sleep(1)
                self._close_idle(http.connections)
        finally:
            self.serving = False
            listening.close()
            http.pre_shutdown()
            await http.shutdown(READ_SECONDS)

    async def kopf_has_discovered(self, resource: Object) -> bool:
        """Whether Kopf has discovered a kind, given as in a review's `request.resource`."""
        # Kopf has no call for this. A review for no handler fails only if the kind is unknown.
        empty_review: Any = {"request": {"resource": resource, "userInfo": {}, "object": {}}}
        try:
            await self._handlers(empty_review, webhook="none")
        except Exception:  # Kopf does not export its UnknownResourceError.
            return False
        return True

    def _close_idle(self, connections: list[Any]) -> None:
        """aiohttp waits for a request's headers for ever, and any pod can open a connection."""
        now = time.monotonic()
        self._close_at = {
            connection: self._close_at.get(connection, now + READ_SECONDS)
            for connection in connections
        }
        for connection, deadline in self._close_at.items():
            if deadline < now and connection.transport:
                connection.transport.abort()

    async def _handle(self, http: web.BaseRequest) -> web.Response:
        started = time.perf_counter()
        self._close_at[http.protocol] = time.monotonic() + _IDLE_SECONDS
        webhook = self._webhook_at(http.path)
        try:
            answer = await self._answer(http, webhook)
            result = _result_of(answer)
            body = {
                "apiVersion": "admission.k8s.io/v1",
                "kind": "AdmissionReview",
                "response": answer,
            }
            response = web.Response(body=orjson.dumps(body), content_type="application/json")
        except NoAnswerError as error:
            result, response = error.result, web.Response(status=error.status, text=f"{error}\n")
        # The API server reuses a connection, so only closing it sends the next review elsewhere.
        # After a timeout, the rest of the body could be taken for the next request.
        if self.draining or result == "unready" or response.status == HTTPStatus.REQUEST_TIMEOUT:
            response.force_close()
        if webhook:
            self._reviews[webhook, result].inc()
            self._seconds[webhook].observe(time.perf_counter() - started)
        return response

    def _webhook_at(self, path: str) -> str | None:
        name, slash, _ = path.removeprefix("/").partition("/")
        if name in _PRIVATE_WEBHOOKS:
            return name if self._is_private_path(path) else None
        return name if name in _PUBLIC_WEBHOOKS and not slash else None

    async def _answer(self, http: web.BaseRequest, webhook: str | None) -> Object:
        """The review's `response`. `webhook` is None for a probe and for an unknown path."""
        if not webhook and not http.path.startswith(PROBE_PREFIX):
            raise NoAnswerError(404, "no such webhook; use /mutate or /validate")
        try:
            request = await self._reader.read(http)
        except UnreadableError as error:
            status = {"code": error.code, "message": str(error)}
            return {"uid": error.uid, "allowed": False, "status": status}
        if not await self._caught_up():
            raise NoAnswerError(503, "this replica's policies are out of date", "unready")
        if not webhook:
            return {"uid": request["uid"], "allowed": True, "warnings": [http.path]}

        answer = await self._dispatch(request, webhook)
        if warnings := answer.get("warnings"):
            distinct = list(dict.fromkeys(warnings))[:_MAX_WARNINGS]
            answer["warnings"] = [printable(warning[:_LONGEST_WARNING]) for warning in distinct]
        if not answer["allowed"]:
            status = answer["status"]
            status["message"] = status["message"][:_LONGEST_REFUSAL]
            # Kopf turns an error into a denial, which would hold even under failurePolicy: Ignore.
            if status["code"] == NO_DECISION:
                raise NoAnswerError(500, status["message"], "error")
        return answer

    async def _dispatch(self, request: Object, webhook: str) -> Object:
        try:
            return await self._call_kopf(request, webhook)
        except Exception:
            if await self.kopf_has_discovered(request["resource"]):
                raise
        # A kind that has just been installed is served a moment before Kopf discovers it.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DISCOVERY_SECONDS):
                while not await self.kopf_has_discovered(request["resource"]):
                    await asyncio.sleep(0.05)
        if not await self.kopf_has_discovered(request["resource"]):
            raise NoAnswerError(503, "this replica has not discovered the kind yet", "unready")
        return await self._call_kopf(request, webhook)

    async def _call_kopf(self, request: Object, webhook: str) -> Object:
        review: Any = {"request": request}
        answered = await self._handlers(
            review, webhook=webhook, headers={UID_HEADER: request["uid"]}
        )
        return cast(Object, answered["response"])


def _result_of(answer: Object) -> str:
    """The `result` label of the metric."""
    if not answer["allowed"]:
        return "refused"
    return "patched" if "patch" in answer else "allowed"
