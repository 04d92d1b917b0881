"""Putting other people's text into messages, as text."""

import json
from collections.abc import Iterable
from itertools import islice

MAX_MESSAGES = 16


def quoted(text: str, limit: int = 80) -> str:
    """Text for a message: in quotes, short, and with no control characters.

    The API server drops a warning that holds a control character.
    """
    shown = text if len(text) <= limit else f"{text[:limit]}..."
    return printable(json.dumps(shown, ensure_ascii=False))


def printable(text: str) -> str:
    """The text with all that a terminal would act on written as an escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def at_most(messages: Iterable[object], limit: int = MAX_MESSAGES) -> list[str]:
    """The first few messages, and a note if there are more. A tenant can cause thousands."""
    first = [str(message) for message in islice(messages, limit + 1)]
    return first if len(first) <= limit else [*first[:limit], "and more, which are not shown"]
