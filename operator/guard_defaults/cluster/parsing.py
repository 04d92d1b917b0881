"""Reading JSON that a tenant had a hand in.

The API server stores objects nested 10,000 deep. Parsers stop near 1,000, and copying, comparing
and printing fail sooner still. So the depth is bounded here, once, and no other code need care.
"""

import contextlib
import re
from typing import Any

import orjson

# Far below anything that we read, and far above where Python's recursion ends.
MAX_DEPTH = 100

_ORJSON_WRITES = 254
# Up to the next bracket outside a string. It matches at every place and never goes back, which
# keeps a scan linear even if the text is not JSON.
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.?)*+"?)*+(?:([\[{])|([\]}])|\Z)', re.S)


def loads(data: bytes) -> tuple[Any, bool]:
    """The value, and whether anything was cut off: lists and maps at MAX_DEPTH come back empty.

    Raises orjson.JSONDecodeError if the data is not JSON.
    """
    with contextlib.suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        return shallow(data), False
    # A built-in kind keeps the bytes of a name in managedFields, even if they are not UTF-8.
    data = data.decode(errors="replace").encode()
    kept = _cut(data)
    return orjson.loads(kept), len(kept) < len(data)


def shallow(data: bytes) -> Any:
    """The value, or one of orjson's errors if it needs the repairs of `loads`."""
    value = padded = orjson.loads(data)
    if len(data) < 8192 and data.count(b"{") + data.count(b"[") < MAX_DEPTH:
        return value
    # Writing it out against orjson's own limit is many times faster than a walk in Python.
    for _ in range(_ORJSON_WRITES - MAX_DEPTH + 1):
        padded = [padded]
    orjson.dumps(padded)
    return value


def _cut(data: bytes) -> bytes:
    kept, depth, start = bytearray(), 0, 0
    for match in _TO_BRACKET.finditer(data):
        if match.lastindex == 1:
            depth += 1
            if depth == MAX_DEPTH:
                kept += data[start : match.end()]
                start = len(data)
        elif match.lastindex == 2:
            if depth == MAX_DEPTH:
                start = match.end() - 1
            depth -= 1
    return bytes(kept + data[start:])
