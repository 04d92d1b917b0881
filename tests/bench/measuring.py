"""Sending reviews to a webhook's port, and reading what that costs its process."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import ssl
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import uvloop

CONNECTIONS = 8
MOST_REVIEWS = 500_000
MOST_SECONDS = 900


class Figure(NamedTuple):
    name: str
    ours: str
    baseline: str
    target: str
    met: bool


class Target(NamedTuple):
    process: object
    port: int


def cpu_seconds(process):
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mebibytes(process, field):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def p99(latencies):
    return statistics.quantiles(latencies, n=100)[98]


def repeated(review):
    return itertools.repeat(json.dumps(review).encode())


def send(port, bodies, done):
    """The latency of each review, sent until `done(count)`. Each must come back patched."""
    return uvloop.run(_send(port, bodies, done))


def for_seconds(seconds):
    deadline = time.monotonic() + seconds
    return lambda _: time.monotonic() > deadline


def compare(targets, bodies, rounds=15, seconds=0.4):
    """For each target, the medians of reviews a second and of CPU seconds a review."""
    samples = [[] for _ in targets]
    for target in targets:
        send(target.port, bodies, for_seconds(0.5))
    for _, (target, taken) in itertools.product(range(rounds), zip(targets, samples, strict=True)):
        cpu, started = cpu_seconds(target.process), time.monotonic()
        count = len(send(target.port, bodies, for_seconds(seconds)))
        taken.append(
            (count / (time.monotonic() - started), (cpu_seconds(target.process) - cpu) / count)
        )
    return [tuple(map(statistics.median, zip(*taken, strict=True))) for taken in samples]


async def _send(port, bodies, done):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    head = b"POST /mutate HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    latencies = []

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=tls)
        with contextlib.closing(writer):
            while len(latencies) < MOST_REVIEWS and not done(len(latencies)):
                body, started = next(bodies), time.perf_counter()
                writer.write(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
                headers = await reader.readuntil(b"\r\n\r\n")
                answer = await reader.readexactly(int(re.search(rb"Length: (\d+)", headers)[1]))
                latencies.append(time.perf_counter() - started)
                assert b'"JSONPatch"' in answer, answer

    async with asyncio.timeout(MOST_SECONDS):
        await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))
    return latencies
