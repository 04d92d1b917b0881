"""Writing results. All text passes through `printable`, so none of it can drive the terminal."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import yaml

from guard_defaults.api.names import Object
from guard_defaults.api.text import printable
from guard_defaults.cli.files import scalars

FINE, FINDINGS = 0, 1

_COLOURS = {
    **dict.fromkeys(("error", "failed", "refused", "unguarded", "violating"), "31"),
    **dict.fromkeys(("current", "guarded", "ready"), "32"),
    **dict.fromkeys(("outdated", "partly", "skipped", "unknown", "warning"), "33"),
    **dict.fromkeys(("overridden", "planned", "requested"), "36"),
}
_WIDEST_COLUMN = 64


class Word(str):
    """A word of ours that has a colour, unlike a Service that happens to be named `failed`."""


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML quotes what it would misread itself, but not `y` or `1e3`, which kubectl would.
        style = "|" if "\n" in text else None if scalars.resolve(text) == text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def say(*parts: str, file: TextIO | None = None) -> None:
    file = file or sys.stdout
    print("".join(_shown(part, file) for part in parts).rstrip(), file=file)


def warn(text: str) -> None:
    aside(Word("warning"), f": {text}")


def aside(*parts: str) -> None:
    """A line that is not part of the result, in its place if both streams go to one file."""
    sys.stdout.flush()
    say(*parts, file=sys.stderr)


def table(rows: Sequence[Sequence[str]], indent: str = "", file: TextIO | None = None) -> None:
    """Columns as kubectl prints them: never cut or wrapped, so that grep and awk work."""
    lengths = [[len(printable(cell)) for cell in row] for row in rows]
    widths = [min(max(column), _WIDEST_COLUMN) for column in zip(*lengths, strict=True)]
    for row, sizes in zip(rows, lengths, strict=True):
        gaps = (" " * (3 + max(width - n, 0)) for width, n in zip(widths, sizes, strict=True))
        say(indent, *(part for pair in zip(row, gaps, strict=True) for part in pair), file=file)


def data(form: str, value: Any) -> None:
    if form == "json":
        print(json.dumps(value, indent=2))
    else:
        objects(form, [value])


def objects(form: str, items: Sequence[Object]) -> None:
    """Kubernetes objects, in a form that `kubectl apply -f -` takes."""
    if form == "yaml":
        yaml.dump_all(items, sys.stdout, _Dumper, sort_keys=False, width=2**30)
    else:
        listed = {"apiVersion": "v1", "kind": "List", "items": items}
        data(form, items[0] if len(items) == 1 else listed)


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or f'{one}s'}"


def tally(words: Iterable[str], values: Sequence[str]) -> dict[str, int]:
    return {word: values.count(word) for word in words}


def in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{number} {word}" for word, number in counts.items() if number)


def is_terminal(file: TextIO) -> bool:
    return file.isatty() and os.environ.get("TERM") != "dumb"


def _shown(text: str, file: TextIO) -> str:
    coloured = isinstance(text, Word) and text in _COLOURS
    if coloured and is_terminal(file) and not os.environ.get("NO_COLOR"):
        return f"\x1b[{_COLOURS[text]}m{text}\x1b[0m"
    return printable(text)
