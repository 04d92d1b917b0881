"""Steady creates from a few threads, bounded in count and time."""

import threading
import time

from tests.support.api import Refused
from tests.support.objects import GUARDED, service, values
from tests.support.waiting import eventually

MOST_SECONDS = 300
MOST_CREATES = 20_000


class SteadyCreates:
    """Dry runs, which pass through admission like any create. `also` runs after each."""

    def __init__(self, sandbox, threads=2, also=lambda api: None):
        self._also = also
        self.done = 0
        self.errors = []
        self.undefaulted = []
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, args=[sandbox.client()]) for _ in range(threads)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def wait_for_more(self, count=30):
        goal = self.done + count
        eventually(lambda: self.done >= goal)

    def _work(self, api):
        deadline = time.monotonic() + MOST_SECONDS
        while (
            self.done < MOST_CREATES and time.monotonic() < deadline and not self._stop.wait(0.02)
        ):
            try:
                created = api.create(service("load"), dryRun="All")
                if values(created) != GUARDED:
                    self.undefaulted.append(created)
                self._also(api)
            except (Refused, OSError, AssertionError) as error:
                self.errors.append(str(error))
            self.done += 1
