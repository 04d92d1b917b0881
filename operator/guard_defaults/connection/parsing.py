"""Reading JSON whose size and depth a tenant can choose: API responses and admission reviews.

The API server stores objects nested 10,000 deep. Parsers stop near 1,000, and copying, comparing
and printing fail sooner still. So the depth is bounded here, once, and no other code need care.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import orjson

from guard_defaults.connection.resource import Object

# Far deeper than any field that we read, and far from Python's recursion limit.
MAX_DEPTH = 100

# orjson refuses to write a value that is nested deeper than this.
_ORJSON_MAX_DEPTH = 254
# For a text this short, counting its brackets is the quickest way to bound its depth.
_SHORT_BYTES = 8192
# Matches up to the next bracket outside a string: group 1 if it opens, group 2 if it closes. It
# matches at every position and never backtracks, so a scan is linear even if the text is not JSON.
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.?)*+"?)*+(?:([\[{])|([\]}])|\Z)', re.S)
_OPENING, _CLOSING = 1, 2


def loads(data: bytes) -> tuple[Any, bool]:
    """The value, and whether anything was cut off: lists and maps at MAX_DEPTH come back empty.

    Raises orjson.JSONDecodeError if the data is not JSON.
    """
    with contextlib.suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        return _loads_if_ordinary(data), False
    # A built-in kind keeps the bytes of a name in managedFields, even if they are not UTF-8.
    data = data.decode(errors="replace").encode()
    truncated = _truncate(data)
    return orjson.loads(truncated), len(truncated) < len(data)


async def parse_response(data: bytes) -> Object:
    """Like `loads`, but without holding up the event loop."""
    try:
        value: Object = _loads_if_ordinary(data)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        # Truncating a large object can take a second, and admission reviews share our loop.
        value, _ = await asyncio.to_thread(loads, data)
    return value


async def read_up_to(response: aiohttp.ClientResponse, max_bytes: float) -> bytes | None:
    """The response's body, or None as soon as it turns out longer than `max_bytes`."""
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > max_bytes:
            return None
    return bytes(data)


async def read_lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The lines of a watch. aiohttp's own reader refuses a line as long as a large object."""
    unfinished: list[bytes] = []
    async for chunk in response.content.iter_any():
        *line_ends, rest = chunk.split(b"\n")
        for line_end in line_ends:
            yield b"".join([*unfinished, line_end])
            unfinished.clear()
        unfinished.append(rest)


def _loads_if_ordinary(data: bytes) -> Any:
    """The value. Raises one of orjson's errors if it is too deep, or is not JSON in UTF-8."""
    value = orjson.loads(data)
    if len(data) < _SHORT_BYTES and data.count(b"{") + data.count(b"[") < MAX_DEPTH:
        return value
    # To measure the depth, wrap the value in so many lists that orjson can write it only if it is
    # less than MAX_DEPTH deep. That is many times faster than walking it in Python.
    wrapped = value
    for _ in range(_ORJSON_MAX_DEPTH - MAX_DEPTH + 1):
        wrapped = [wrapped]
    orjson.dumps(wrapped)
    return value


def _truncate(data: bytes) -> bytes:
    """The JSON text without the contents of the lists and maps that are MAX_DEPTH deep."""
    kept, depth, keep_from = bytearray(), 0, 0
    for match in _TO_BRACKET.finditer(data):
        if match.lastindex == _OPENING:
            depth += 1
            if depth == MAX_DEPTH:
                kept += data[keep_from : match.end()]
                # Keep nothing more, unless this bracket is closed.
                keep_from = len(data)
        elif match.lastindex == _CLOSING:
            if depth == MAX_DEPTH:
                keep_from = match.end() - 1
            depth -= 1
    return bytes(kept + data[keep_from:])
