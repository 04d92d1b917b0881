"""Print each figure beside its target. It needs Linux, and a machine that is otherwise idle."""

import argparse
import os
import platform

from tests.bench import deploys, layer, limits, reviews, scale
from tests.support.sandbox import KUBERNETES

PARTS = {
    part.__name__: part
    for part in (
        reviews.rate,
        deploys.latency,
        deploys.calls,
        layer.layer,
        reviews.policies,
        scale.scale,
        scale.tenfold,
        reviews.leak,
        limits.limits,
    )
}

parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument(
    "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)"
)
chosen = parser.parse_args().parts or PARTS
if unknown := set(chosen) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")

machine = f"{os.cpu_count()} cores, {platform.machine()}"
print(f"{machine}, Python {platform.python_version()}, Kubernetes {KUBERNETES}\n")
print("| Figure | guard-defaults | Baseline | Target | Met |\n|---|---|---|---|---|")
for name in chosen:
    for *cells, met in PARTS[name]():
        print(f"| {' | '.join(cells)} | {'yes' if met else 'NO'} |", flush=True)
