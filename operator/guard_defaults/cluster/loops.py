"""The reconcile loop, the trigger that wakes it, and helpers for sharing one event loop."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from http import HTTPStatus
from typing import Any, NoReturn, TypeVar

from prometheus_client import Counter

from guard_defaults.connection.client import ApiError

Clock = Callable[[], float]
"""Monotonic seconds. Tests pass a clock that they control."""
NEVER = float("-inf")
"""The time of something that has not happened yet."""

RETRY = 1.0
_LONGEST_RETRY_AFTER = 10.0
_RETRY_AFTER_BUG = 5.0
_TIME_SLICE = 0.0005

_FAILURES = Counter(
    "guard_defaults_reporting_errors", "Unexpected errors in status and coverage.", ["loop"]
)

T = TypeVar("T")

log = logging.getLogger(__name__)


class Trigger:
    """Tells the loops that depend on something that it has changed. It carries no data."""

    def __init__(self) -> None:
        self._listeners: set[asyncio.Event] = set()

    def notify(self) -> None:
        for listener in self._listeners:
            listener.set()

    @contextlib.contextmanager
    def wakes(self, event: asyncio.Event) -> Iterator[None]:
        """Within this block, each `notify` sets the event."""
        self._listeners.add(event)
        try:
            yield
        finally:
            self._listeners.discard(event)


async def reconcile_loop(
    name: str,
    step: Callable[[], Awaitable[object]],
    *triggers: Trigger,
    every: float,
    retry: float = RETRY,
    contained: bool = False,
) -> NoReturn:
    """Run `step` now, after each trigger, and at least `every` so many seconds.

    After a failed API call the step runs again in `retry` seconds. Any other error is a bug. It
    ends the process, which would otherwise look healthy while a loop that reviews depend on is
    dead. A loop that only feeds status is `contained`: there a bug is logged, counted and retried.
    """
    triggered = asyncio.Event()
    last_failure = None
    with contextlib.ExitStack() as stack:
        for trigger in triggers:
            stack.enter_context(trigger.wakes(triggered))
        while True:
            triggered.clear()
            delay = every
            try:
                await step()
                last_failure = None
            except ApiError as error:
                # A conflict only means that our cache was behind, so it is not worth a warning.
                if error.status != HTTPStatus.CONFLICT and str(error) != last_failure:
                    log.warning("%s failed and will be retried: %s", name, error)
                last_failure = str(error)
                delay = retry
                await asyncio.sleep(min(error.retry_after, _LONGEST_RETRY_AFTER))
            except Exception as error:
                if not contained:
                    raise
                report_failure(name, error)
                await asyncio.sleep(_RETRY_AFTER_BUG)
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await triggered.wait()


def report_failure(loop: str, error: Exception, **about: object) -> None:
    """Log and count a bug that a loop survives. `loop` labels a metric, so pass a constant."""
    _FAILURES.labels(loop).inc()
    log.error("%s failed and will be retried", loop, exc_info=error, extra=about)


async def run_together(*loops: Coroutine[Any, Any, object]) -> None:
    """Run the loops side by side. If one fails, the others are cancelled."""
    async with asyncio.TaskGroup() as tasks:
        for loop in loops:
            tasks.create_task(loop)


async def yielding(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate, and yield to the event loop twice a millisecond so that reviews need not wait."""
    pause_at = time.perf_counter() + _TIME_SLICE
    for item in items:
        yield item
        if time.perf_counter() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + _TIME_SLICE


async def wait_until(condition: Callable[[], object]) -> None:
    """Poll a condition. This is for one that time alone can change, so that no trigger fires."""
    while not condition():
        await asyncio.sleep(0.05)
