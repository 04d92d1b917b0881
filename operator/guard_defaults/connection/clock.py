"""The API server's time, for decisions that must not depend on this machine's clock."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

# A Date header is cut to whole seconds, so two within this many may be from the same clock.
_TOLERANCE_SECONDS = 2
# Longer than an informer's watch, so that each API server in use answers at least once within it.
_FORGET_SECONDS = 20


class ServerClock:
    """Follows the Date header of the API server's responses, to within two seconds.

    Where several API servers disagree, it follows the one that is furthest behind. Following each
    in turn would end and revive an exemption over and over. And a certificate that is dated by the
    earliest clock is already valid by all the others.
    """

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._header = ""
        self._offset: float | None = None
        """The server's Unix time minus our monotonic time. None before the first date."""
        self._confirmed_at = 0.0
        """When a response last came from the clock that we follow."""

    def observe(self, header: str, seconds_waited: float = 0) -> None:
        """Take note of a response's Date header. One that is not a date is ignored."""
        # The first response in a second gives the closest time, and the others need no parsing.
        if header == self._header or (date := _unix_time(header)) is None:
            return
        self._header, received_at = header, self._monotonic()
        offset = date - received_at
        if self._offset is not None:
            ahead_by = offset - self._offset
            is_confirmed = received_at - self._confirmed_at < _FORGET_SECONDS
            if ahead_by > _TOLERANCE_SECONDS and is_confirmed:
                return
            # A date looks older than it is by as long as the response took to reach us, as when
            # this process was paused. That is no reason to set the clock back.
            if ahead_by > -_TOLERANCE_SECONDS - seconds_waited:
                offset = max(offset, self._offset)
        self._offset, self._confirmed_at = offset, received_at

    def now(self) -> datetime:
        """The server's time in UTC, or the local time before the first date."""
        if self._offset is None:
            return datetime.now(UTC)
        return datetime.fromtimestamp(self._monotonic() + self._offset, UTC)


def _unix_time(header: str) -> float | None:
    try:
        date = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    # HTTP's oldest date format names no zone, and means GMT.
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
