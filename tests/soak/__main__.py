"""Run a soak and print what it found. The exit status is 1 if a promise was broken."""

import argparse
import sys
from functools import partial

from tests.soak.run import soak

parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
parser.add_argument("--seed", type=int, default=1, help="picks the writes and faults (default: 1)")
parser.add_argument("--seconds", type=int, default=180, help="at most 3600 (default: 180)")
parser.add_argument("--writes", type=int, default=0, help="store this many, at full speed")
parser.add_argument("--logs", metavar="FOLDER", help="copy the replicas' logs here at the end")
arguments = parser.parse_args()
if not 0 <= arguments.seconds <= 3600:
    parser.error("--seconds is at most 3600")

say = partial(print, flush=True)
result = soak(arguments.seed, arguments.seconds, arguments.writes, say=say, logs=arguments.logs)

for title, counts in [
    (
        f"Seed {arguments.seed}: {len(result.timeline.periods)} faults, and these writes",
        result.outcomes,
    ),
    ("The audit log holds", result.stored),
    ("The writes that failed did so during", result.excused),
]:
    print(f"\n{title}:")
    for name, count in sorted(counts.items(), reverse=True):
        print(f"{count:7}  {name}")

print()
print(*result.violations, f"{len(result.violations)} violations.", sep="\n")
sys.exit(bool(result.violations))
