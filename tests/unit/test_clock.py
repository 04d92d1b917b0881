"""The API server's clock, as read from Date headers."""

import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest

from guard_defaults.connection.clock import ServerClock

START = 1_000_000_000


class Cluster:
    """API servers whose clocks are off by some seconds, and our clock that follows them."""

    def __init__(self):
        self.seconds = 0.0
        self.clock = ServerClock(lambda: self.seconds)

    def answer(self, skew=0, after=1, delay=0):
        """How far off our clock is after a response that was `delay` seconds on its way."""
        self.seconds += after
        header = formatdate(START + self.seconds + skew, usegmt=True)
        self.seconds += delay
        self.clock.observe(header, delay)
        return self.clock.now().timestamp() - START - self.seconds


@pytest.mark.parametrize("skew", [5, 600, 70 * 86400])
def test_of_two_servers_the_one_behind_is_followed_steadily(skew):
    cluster = Cluster()
    assert cluster.answer(skew) == skew
    errors = {cluster.answer(0 if turn % 10 == 0 else skew) for turn in range(100)}
    assert errors == {0}


def test_a_server_that_was_behind_is_forgotten_once_its_clock_is_corrected():
    cluster = Cluster()
    assert cluster.answer(-3600) == -3600
    assert [cluster.answer() for _ in range(20)][-1] == 0


def test_a_response_that_was_long_on_its_way_does_not_set_the_clock_back():
    cluster = Cluster()
    cluster.answer()
    assert cluster.answer(delay=60) == 0


def test_whole_seconds_do_not_set_the_clock_back():
    cluster = Cluster()
    errors = [cluster.answer(after=1.375) for _ in range(20)]
    assert errors == sorted(errors)
    assert errors[-1] == 0


@pytest.mark.parametrize("header", ["", "soon", "Sat, 99 Feb 2001 04:05:06 GMT"])
def test_a_header_that_is_missing_or_no_date_changes_nothing(header):
    cluster = Cluster()
    cluster.clock.observe(header)
    assert abs(cluster.clock.now().timestamp() - time.time()) < 60
    cluster.answer()
    cluster.clock.observe(header)
    assert cluster.clock.now().timestamp() == START + cluster.seconds


@pytest.mark.parametrize(
    "header",
    [
        "Sat, 03 Feb 2001 04:05:06 GMT",
        "Sat Feb  3 04:05:06 2001",
        "Sat, 03 Feb 2001 06:05:06 +0200",
    ],
)
def test_a_date_is_read_in_its_zone_or_else_in_gmt(header):
    clock = ServerClock(lambda: 0)
    clock.observe(header)
    assert clock.now() - datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC) == timedelta(0)
