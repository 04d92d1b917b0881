"""From bytes to values that know their lines, within bounds.

Built on libyaml's events: PyYAML's own composer recurses without limit, keeps the last of two
equal keys in silence, and cannot say how far aliases expand.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.text import quoted
from guard_defaults.cli.files import scalars

MAX_DEPTH = 100
_UNRENDERED = "this looks like an unrendered Helm template; pipe `helm template` to `-f -`"
NO_BREAK = "replace the no-break spaces with plain ones"

_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_VALUE_BYTES = 16
_JSON_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
# Where files were joined. kubectl reads each document by itself, and so takes a BOM on each.
_JOINED_BOM = re.compile(rb"(\n---\r?\n)\xef\xbb\xbf")
_SPACE = re.compile(r"\s*")
_ONLY_JSON = re.compile(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|[\x7f-\x9f\u2028\u2029]")

Lines = dict[int, dict[Any, int]]
"""By the `id` of a mapping or list, the line of each of its keys or indexes."""


class FileError(CannotRunError):
    """A fault at a place in a file."""

    def __init__(self, file: str, line: int | None, problem: str) -> None:
        super().__init__(f"{file}:{line}: {problem}" if line else f"{file}: {problem}")
        self.file, self.line, self.problem = file, line, problem


class Parser:
    """One serves all of a command's files, so that many small bombs count as one."""

    def __init__(self) -> None:
        self._allowance = 8 * 2**20

    def parse(self, file: str, data: bytes) -> Iterator[tuple[Any, int, Lines]]:
        """Each document, with its first line."""
        self._file = file
        self._allowance += 8 * len(data)
        data = _JOINED_BOM.sub(rb"\1", data)
        self._next = yaml.CSafeLoader(_json_as_yaml(data)).get_event
        try:
            while event := self._next():
                if isinstance(event, yaml.NodeEvent):
                    self._lines: Lines = {}
                    self._anchors: dict[str, Any] = {}
                    yield self._value(event, 1), _line(event), self._lines
        except yaml.MarkedYAMLError as error:
            raise _explained(file, data, error) from error
        except yaml.reader.ReaderError as error:
            line = data.count(b"\n", 0, error.position) + 1
            raise FileError(file, line, f"{error.reason}; save it as UTF-8 text") from error

    def _value(self, event: Any, depth: int) -> Any:
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fault(event, f"*{event.anchor} names no anchor that ends before it")
            value = self._anchors[event.anchor]
            self._charge(event, value, depth)
        elif isinstance(event, yaml.ScalarEvent):
            try:
                value = scalars.of(event.value, event.tag, bool(event.style))
            except ValueError as error:
                raise self._fault(event, str(error)) from error
        else:
            self._stay_in_limits(event, depth)
            read = self._mapping if isinstance(event, yaml.MappingStartEvent) else self._list
            value = read(depth)
        self._anchors[event.anchor] = value
        return value

    def _charge(self, event: Any, value: Any, depth: int) -> None:
        """Count all that an alias stands for, as if it were written out there."""
        self._allowance -= _VALUE_BYTES + (len(value) if isinstance(value, str) else 0)
        nested = isinstance(value, dict | list)
        self._stay_in_limits(event, depth if nested else 0)
        if nested:
            for item in (*value, *value.values()) if isinstance(value, dict) else value:
                self._charge(event, item, depth + 1)

    def _stay_in_limits(self, event: Any, depth: int) -> None:
        # Unlike a FileError, this ends the command even where it goes on after a faulty file.
        if depth > MAX_DEPTH:
            raise CannotRunError(f"{self._file}:{_line(event)}: nested over {MAX_DEPTH} deep")
        if self._allowance < 0:
            raise CannotRunError(f"{self._file}:{_line(event)}: aliases expand the input too far")

    def _list(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines = self._lines[id(items)] = {}
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            lines[len(items)] = _line(event)
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines = self._lines[id(mapping)] = {}
        written: dict[str, int] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if isinstance(event, yaml.MappingStartEvent) and event.flow_style:
                raise self._fault(event, _UNRENDERED)
            key = self._value(event, depth + 1)
            if key is None or isinstance(key, dict | list):
                raise self._fault(event, "a key must be a string; put it in quotes")
            value = self._value(self._next(), depth + 1)
            if key == "<<" and not getattr(event, "style", None):
                # As in kubectl, a merge replaces the keys above it, and its first source wins.
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._fault(event, "<< takes a mapping, or a list of them")
                    mapping.update(source)
                    lines.update(self._lines[id(source)])
                continue
            name = key if isinstance(key, str) else json.dumps(key)
            if name in written:
                problem = f"duplicate key {quoted(name)}, first on line {written[name]}"
                hint = "; is a --- missing?" if depth == 1 else "; keep one of them"
                raise self._fault(event, problem + hint)
            mapping[name] = value
            written[name] = lines[name] = _line(event)
        return mapping

    def _fault(self, event: Any, problem: str) -> FileError:
        return FileError(self._file, _line(event), problem)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _explained(file: str, data: bytes, error: yaml.MarkedYAMLError) -> FileError:
    numbers = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
    lines = data.split(b"\n", max(numbers) + 1)
    # The NULs are the other halves of UTF-16's characters.
    texts = {n + 1: lines[n].replace(b"\0", b"") for n in numbers if n < len(lines)}
    for number, text in texts.items():
        if b"{{" in text:
            return FileError(file, number, _UNRENDERED)
    problem = f"not valid YAML or JSON: {error.problem}"
    text = texts.get(numbers[0] + 1, b"")
    if re.match(rb" *\t", text):
        problem += "; indent with spaces, not tabs"
    elif b"```" in text:
        problem += "; remove the Markdown fence"
    elif _NO_BREAK_SPACE in text:
        problem += f"; {NO_BREAK}"
    elif error.context and numbers[-1] != numbers[0]:
        problem += f" ({error.context} from line {numbers[-1] + 1})"
    return FileError(file, numbers[0] + 1, problem)


def _json_as_yaml(data: bytes) -> bytes:
    """JSON is YAML, but for objects in a row, as jq prints them, and a few characters."""
    if not _JSON_OBJECT.match(data):
        return data
    parts, position, decoder = [], 0, json.JSONDecoder()
    try:
        text = data.decode("utf-8-sig").rstrip()
        while position < len(text) and (space := _SPACE.match(text, position)):
            _, end = decoder.raw_decode(text, space.end())
            gap = "\n" * max(space[0].count("\n"), bool(position))
            parts.append(f"{gap}--- {_ONLY_JSON.sub(_yaml_escape, text[space.end() : end])}")
            position = end
    except (ValueError, RecursionError):
        return data
    return "".join(parts).encode()


def _yaml_escape(match: re.Match[str]) -> str:
    character = json.loads(f'"{match[0]}"')
    return f"\\U{ord(character):08x}"
