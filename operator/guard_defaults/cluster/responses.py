"""Reading the body of a response, whose size and shape a tenant can choose."""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
import orjson

from guard_defaults.api.names import Object
from guard_defaults.cluster import parsing


async def at_most(response: aiohttp.ClientResponse, most: float) -> bytes | None:
    """The body, or None as soon as it is longer than `most`."""
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > most:
            return None
    return bytes(data)


async def lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own reader refuses a long line, and an event is as long as its object."""
    begun: list[bytes] = []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun.clear()
        begun.append(rest)


async def parsed(data: bytes) -> Object:
    try:
        value: Object = parsing.shallow(data)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        # Cutting a large object can take a second, and reviews share our loop.
        value = (await asyncio.to_thread(parsing.loads, data))[0]
    return value
