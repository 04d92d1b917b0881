"""Print each figure beside its target. It needs Linux, and a machine that is otherwise idle."""

import argparse
import os
import platform
import time

from tests.bench import deploys, limits, rest, reviews, scale
from tests.support.sandbox import KUBERNETES

PARTS = {
    "rate": reviews.rate,
    "latency": deploys.latency,
    "calls": deploys.calls,
    "policies": reviews.policies,
    "rest": rest.rest,
    "scale": lambda: scale.scale(arguments.services),
    "capacity": lambda: scale.capacity(arguments.capacity),
    "annotations": scale.annotations,
    "leak": reviews.leak,
    "limits": limits.limits,
}

parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument(
    "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)"
)
for flag, part, default in ("--services", "scale", 10_000), ("--capacity", "capacity", 40_000):
    about = f"the Services in `{part}`, a multiple of 100 (default: {default})"
    parser.add_argument(flag, type=int, default=default, metavar="N", help=about)
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
if any(size < 100 or size % 100 for size in (arguments.services, arguments.capacity)):
    parser.error("--services and --capacity are multiples of 100")

machine = f"{os.cpu_count()} cores, {platform.machine()}"
print(f"{machine}, Python {platform.python_version()}, Kubernetes {KUBERNETES}\n")
print("| Figure | guard-defaults | Baseline | Target | Met |\n|---|---|---|---|---|")
durations = []
for name in arguments.parts or PARTS:
    started = time.monotonic()
    for *cells, met in PARTS[name]():
        print(f"| {' | '.join(cells)} | {'yes' if met else 'NO'} |", flush=True)
    durations.append(f"{name} {time.monotonic() - started:.0f} s")
print(f"\nIt took: {', '.join(durations)}")
