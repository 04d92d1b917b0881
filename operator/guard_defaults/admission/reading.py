"""Reading an AdmissionReview from an HTTP request, within limits of time, size and depth."""

import asyncio
import re
from http import HTTPStatus
from typing import Any

import orjson
from aiohttp import web

from guard_defaults.admission.kopf_body import seal
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import put
from guard_defaults.connection import parsing

READ_SECONDS = 10
MAX_BODY = 8 * 2**20

# A body over MAX_BODY is still read to its end, so that the API server gets our refusal. None of
# its reviews is longer than this: a write has 3 MiB, and JSON can escape one byte as six.
_MAX_FROM_API_SERVER = 32 * 2**20
# A body over this size is parsed in a thread, and only a few such bodies are held at a time.
_LARGE = 128 * 2**10
_LARGE_AT_ONCE = 4
_UID = re.compile(rb'"request": ?\{"uid": ?"([-\w]+)"')

_REQUIRED_FIELDS = {"uid": str, "operation": str, "resource": dict, "userInfo": dict}
_OBJECT_FIELDS = {"object": dict, "oldObject": dict}
_OBJECTS_BY_OPERATION = {
    "CREATE": ["object"],
    "UPDATE": ["object", "oldObject"],
    "DELETE": ["oldObject"],
}


class NoAnswerError(Exception):
    """An HTTP error, to which the API server applies the failure policy.

    `result` is the label under which the review is counted.
    """

    def __init__(self, status: int, message: str, result: str = "invalid") -> None:
        super().__init__(message)
        self.status = status
        self.result = result


class UnreadableError(Exception):
    """The user's object is too large or too deep to review.

    The write is refused. An HTTP error would let it through wherever the webhook fails open.
    """

    def __init__(self, uid: str, code: int, message: str) -> None:
        super().__init__(message)
        self.uid = uid
        self.code = code


class ReviewReader:
    """Reads reviews so that large ones hold up no small one."""

    def __init__(self) -> None:
        self._large_slots = asyncio.Semaphore(_LARGE_AT_ONCE)

    async def read(self, http: web.BaseRequest) -> Object:
        """The review's `request`, checked, with its objects' bulky parts hidden from Kopf."""
        if http.method != "POST":
            raise NoAnswerError(405, "an AdmissionReview is sent by POST")
        declared = http.content_length
        try:
            if declared is not None and declared <= _LARGE:
                has_arrived = http.content.is_eof()
                return _parse(http.content.read_nowait() if has_arrived else await _read_body(http))
            async with self._large_slots:
                return await asyncio.to_thread(_parse, await _read_body(http))
        except orjson.JSONDecodeError as error:
            raise NoAnswerError(400, f"the body is not JSON: {error.msg}") from error
        except (TimeoutError, ConnectionError, web.RequestPayloadError) as error:
            raise NoAnswerError(408, "the body did not arrive whole") from error


async def _read_body(http: web.BaseRequest) -> bytes:
    declared = http.content_length or 0
    body, received = bytearray(), 0
    async with asyncio.timeout(READ_SECONDS):
        while max(declared, received) <= _MAX_FROM_API_SERVER:
            chunk = await http.content.readany()
            if not chunk:
                break
            received += len(chunk)
            if len(body) <= MAX_BODY:
                body += chunk
    if max(declared, received) <= MAX_BODY:
        return bytes(body)
    message = "the review is over the limit of 8 MiB"
    # A refusal needs the review's UID, which the API server sends near the start.
    if uid := _UID.search(body, 0, 1024):
        raise UnreadableError(uid[1].decode(), HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
    raise NoAnswerError(413, message)


def _parse(data: bytes) -> Object:
    review, was_cut = parsing.loads(data)
    request: Any = review.get("request") if isinstance(review, dict) else None
    if fault := _fault(request):
        raise NoAnswerError(400, f"not an AdmissionReview: {fault}")
    if was_cut and _nests_too_deep(request):
        message = f"the object is nested about {parsing.MAX_DEPTH} deep or more; flatten it"
        raise UnreadableError(request["uid"], HTTPStatus.BAD_REQUEST, message)
    is_large = len(data) > _LARGE
    sealed = {key: seal(request[key], is_large) for key in _OBJECT_FIELDS if request.get(key)}
    return dict(request | sealed)


def _nests_too_deep(request: Object) -> bool:
    """Whether the parser cut the object anywhere but in managedFields, where that does no harm."""
    rest = put(request.get("object"), ("metadata", "managedFields"), None)
    # The review held the object two levels down, and what was cut is now an empty list or map at
    # the greatest depth. One level further down, the parser cuts again wherever it did before.
    _, was_cut = parsing.loads(orjson.dumps([[[rest]]]))
    return was_cut


def _fault(request: Any) -> str | None:
    """What keeps this from being an AdmissionRequest, or None."""
    if not isinstance(request, dict):
        return "request is missing"
    for name, kind in _REQUIRED_FIELDS.items():
        if not isinstance(request.get(name), kind):
            return f"request.{name} is missing or of the wrong type"
    for name, kind in _OBJECT_FIELDS.items():
        if not isinstance(request.get(name), kind | None):
            return f"request.{name} is of the wrong type"
    if request["operation"] not in _OBJECTS_BY_OPERATION:
        return "request.operation is not CREATE, UPDATE or DELETE"
    for name in _OBJECTS_BY_OPERATION[request["operation"]]:
        if not request.get(name):
            return f"request.{name} is missing"
    for name in ("group", "version", "resource"):
        if not isinstance(request["resource"].get(name), str):
            return f"request.resource.{name} is missing or of the wrong type"
    return None
