"""Reading and writing times as Kubernetes does, in RFC 3339."""

from datetime import UTC, datetime


def parse_time(text: str | None) -> datetime | None:
    """None if it cannot be read. A tenant can store times that only Go holds, as in the year 0."""
    try:
        return datetime.fromisoformat(text or "").astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def format_time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
