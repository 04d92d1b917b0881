"""What the costliest objects that Kubernetes admits take to review and to count."""

import time
import tracemalloc

from guard_defaults.coverage.compliance import compliance
from guard_defaults.coverage.index import Workload
from guard_defaults.policy.ownership import StoredTemplate
from tests.bench.measuring import Figure
from tests.support import outsized
from tests.support.deciding import check, default, resolution

MOST_SECONDS = 1
MOST_MEBIBYTES = 32


def _review(matched, obj, stored):
    check(matched, default(matched, obj, stored).object, stored)


def _standing(matched, obj, stored):
    compliance(matched, Workload("Service", "default", "hello", {}, StoredTemplate.of(stored), []))


def _cost(work, stored):
    """CPU seconds, and MiB at the peak. Tracing slows the work down, so it runs twice."""
    arguments = resolution(outsized.POLICIES), outsized.redeployed(stored), stored
    started = time.process_time()
    work(*arguments)
    seconds = time.process_time() - started
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 2**20


def limits():
    for name, work in (("Both reviews of a deploy", _review), ("One workload's count", _standing)):
        full, quarter = (
            {shape: _cost(work, build(size)) for shape, build in outsized.SHAPES.items()}
            for size in (outsized.LIMIT, outsized.LIMIT // 4)
        )
        for index, (unit, scale, most) in enumerate(
            [("ms", 1000, MOST_SECONDS), ("MiB", 1, MOST_MEBIBYTES)]
        ):
            worst = max(full, key=lambda shape: full[shape][index])
            yield Figure(
                f"{name} at the API server's limits, worst of {len(full)} shapes ({worst})",
                f"{full[worst][index] * scale:.0f} {unit}",
                f"{quarter[worst][index] * scale:.0f} {unit} at a quarter of the size",
                f"at most {most * scale} {unit}",
                full[worst][index] <= most,
            )
