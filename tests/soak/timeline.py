"""When each fault lasted, so that what went wrong can be traced to it."""

import contextlib
import time
from typing import NamedTuple

# Each replica and the API server learn of a change through their own watches, and get this long.
LAG_SECONDS = 1

API_SERVER_DOWN = {"kill_the_api_server"}
NOT_REGISTERED = {"damage_the_mutating_configuration"}
"""Until the leader has repaired it, a write may be stored without the call that defaults it."""
CALLS_FAIL = {
    "kill_the_leader",
    "kill_the_follower",
    "kill_every_replica",
    "hang_the_leader",
    "hang_every_replica",
    "damage_the_mutating_configuration",
    "damage_the_validating_configuration",
}
"""The faults in which the API server may call a replica and get no answer."""


class Period(NamedTuple):
    fault: str
    began: float
    ended: float


class Timeline:
    def __init__(self, periods=()):
        self.periods = list(periods)

    @contextlib.contextmanager
    def during(self, fault):
        began = time.time()
        yield
        self.periods.append(Period(fault, began, time.time()))

    def faults_between(self, start, end):
        """The faults that lasted at any moment between these times."""
        return {
            period.fault
            for period in self.periods
            if period.began <= end and start <= period.ended + LAG_SECONDS
        }
