"""Parsing YAML and JSON into plain values, with each field's line, and with limits on size.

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
from guard_defaults.cli.files.budget import MAX_OBJECTS, MAX_VALUES, Budget, LimitError

MAX_DEPTH = 100
_UNRENDERED = "this looks like an unrendered Helm template; pipe `helm template` to `-f -`"
NO_BREAK_ADVICE = "replace the no-break spaces with plain ones"

_JSON_OBJECT = re.compile(r"\s*\{")
_JSON_GAP = re.compile(r"[\s\ufeff]*")
# JSON allows these two things in a string, and YAML does not. Escaped backslashes before a pair are
# matched with it, so that the "u" after one is not taken for an escape.
_SURROGATE_PAIR = re.compile(r"(?i)(?<!\\)((?:\\\\)*+)(\\ud[89ab]..\\ud[c-f]..)")
_CONTROL_ESCAPES = {
    code: ascii(chr(code))[1:-1] for code in (*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFFFE, 0xFFFF)
}

Lines = dict[int, dict[Any, int]]
"""By the `id` of a mapping or list, the line of each of its keys or indexes."""


class FileError(CannotRunError):
    """A fault at a place in a file."""

    def __init__(self, file: str, line: int | None, problem: str) -> None:
        super().__init__(f"{file}:{line}: {problem}" if line else f"{file}: {problem}")
        self.file, self.line, self.problem = file, line, problem


def decode(file: str, data: bytes) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(file, line, f"{error.reason}; save it as UTF-8 text") from error


class Parser:
    """Parses one file, and spends the command's budget on what it reads."""

    def __init__(self, file: str, budget: Budget) -> None:
        self._file, self._budget = file, budget

    def parse(self, text: str) -> Iterator[tuple[Any, int, Lines]]:
        """Each document's value, its first line, and the lines of its fields."""
        file = self._file
        # Joining files leaves the byte order mark of each at the start of a line.
        text = text.replace("\n\ufeff", "\n")
        if _JSON_OBJECT.match(text):
            text = _json_as_yaml(file, text)
        self._next_event = yaml.CSafeLoader(text).get_event
        try:
            while event := self._next_event():
                if isinstance(event, yaml.NodeEvent):
                    self._budget.begin_object(file, _line(event))
                    self._lines: Lines = {}
                    self._anchors: dict[str, Any] = {}
                    yield self._value(event, 1), _line(event), self._lines
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(file, text, error) from error
        except yaml.reader.ReaderError as error:
            # libyaml gives the position in bytes of UTF-8.
            line = text.encode().count(b"\n", 0, error.position) + 1
            raise FileError(file, line, f"{error.reason}; save it as UTF-8 text") from error
        except UnicodeDecodeError as error:
            raise FileError(file, None, "a tag has % escapes that are not UTF-8") from error

    def _value(self, event: Any, depth: int, holds_objects: bool = False) -> Any:
        """Read the value that begins with this event. The `items` of a List hold objects."""
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error_at(event, f"*{event.anchor} names no anchor that ends before it")
            value = self._anchors[event.anchor]
            self._spend_on_alias(_line(event), value, depth)
        elif isinstance(event, yaml.ScalarEvent):
            try:
                value = scalars.parse(event.value, event.tag, bool(event.style))
            except ValueError as error:
                raise self._error_at(event, str(error)) from error
        else:
            self._check_depth(_line(event), depth)
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            value = self._mapping(depth) if is_mapping else self._list(depth, holds_objects)
        self._anchors[event.anchor] = value
        return value

    def _spend_on_alias(self, line: int, value: Any, depth: int) -> None:
        """Count all that an alias stands for, as if it were written out there."""
        if isinstance(value, str):
            self._budget.spend_bytes(len(value), self._file, line)
        elif isinstance(value, dict | list):
            self._check_depth(line, depth)
            self._budget.spend_values(len(value), self._file, line)
            for item in (*value, *value.values()) if isinstance(value, dict) else value:
                self._spend_on_alias(line, item, depth + 1)

    def _check_depth(self, line: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise CannotRunError(f"{self._file}:{line}: nested over {MAX_DEPTH} deep")

    def _list(self, depth: int, holds_objects: bool) -> list[Any]:
        items: list[Any] = []
        lines = self._lines[id(items)] = {}
        while not isinstance(event := self._next_event(), yaml.SequenceEndEvent):
            lines[len(items)] = line = _line(event)
            if holds_objects:
                self._budget.begin_object(self._file, line)
            self._budget.spend_values(1, self._file, line)
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines = self._lines[id(mapping)] = {}
        first_lines: dict[str, int] = {}
        while not isinstance(event := self._next_event(), yaml.MappingEndEvent):
            # To YAML, `{{ .Values.a }}` is a mapping whose key is a mapping.
            if isinstance(event, yaml.MappingStartEvent) and event.flow_style:
                raise self._error_at(event, _UNRENDERED)
            self._budget.spend_values(1, self._file, line := _line(event))
            key = self._value(event, depth + 1)
            if key is None or isinstance(key, dict | list):
                raise self._error_at(event, "a key must be a string; put it in quotes")
            value = self._value(self._next_event(), depth + 1, (depth, key) == (1, "items"))
            if key == "<<" and not getattr(event, "style", None):
                # As in kubectl, a merge replaces the keys above it, and its first source wins.
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._error_at(event, "<< takes a mapping, or a list of them")
                    mapping.update(source)
                    lines.update(self._lines[id(source)])
                continue
            name = key if isinstance(key, str) else json.dumps(key)
            if name in first_lines:
                problem = f"duplicate key {quoted(name)}, first on line {first_lines[name]}"
                hint = "; is a --- missing?" if depth == 1 else "; keep one of them"
                raise self._error_at(event, problem + hint)
            mapping[name] = value
            first_lines[name] = lines[name] = line
        return mapping

    def _error_at(self, event: Any, problem: str) -> FileError:
        return FileError(self._file, _line(event), problem)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _syntax_error(file: str, text: str, error: yaml.MarkedYAMLError) -> FileError:
    """libyaml's error, with advice if the faulty line shows one of the usual causes."""
    # The line of the problem, and that on which the construct around it began. Both count from 1.
    numbers = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
    lines = text.split("\n", max(numbers))
    texts = {n: lines[n - 1] for n in numbers if n <= len(lines)}
    for number, line in texts.items():
        if "{{" in line:
            return FileError(file, number, _UNRENDERED)
    problem = f"not valid YAML or JSON: {error.problem}"
    line = texts.get(numbers[0], "")
    if re.match(r" *\t", line):
        problem += "; indent with spaces, not tabs"
    elif "```" in line:
        problem += "; remove the Markdown fence"
    elif "\N{NO-BREAK SPACE}" in line:
        problem += f"; {NO_BREAK_ADVICE}"
    elif error.context and numbers[-1] != numbers[0]:
        problem += f" ({error.context} from line {numbers[-1]})"
    return FileError(file, numbers[0], problem)


def _json_as_yaml(file: str, text: str) -> str:
    """JSON as YAML with the same line numbers. Any other text is returned as it is.

    JSON is nearly YAML already. What needs changing is a row of objects, as jq prints them, which
    gets a "---" before each, and a few characters in strings.
    """
    # Python's decoder finds where each object ends, and has no limit of its own. A value has at
    # most two of these marks, and few strings have any.
    if sum(map(text.count, ",[{")) > 2 * MAX_VALUES:
        raise LimitError(file, None, f"{MAX_VALUES:,} values")
    parts: list[str] = []
    position, decoder = 0, json.JSONDecoder(object_pairs_hook=len)
    try:
        while (gap := _JSON_GAP.match(text, position)) and gap.end() < len(text):
            if len(parts) == MAX_OBJECTS:
                raise LimitError(file, None, f"{MAX_OBJECTS:,} objects")
            _, position = decoder.raw_decode(text, gap.end())
            if text[gap.end()] != "{":
                return text
            # A "---" must begin a line, so each object but the first needs a line break before it.
            line_breaks = "\n" * max(gap[0].count("\n"), 1 if parts else 0)
            parts.append(f"{line_breaks}--- {text[gap.end() : position]}")
    except (ValueError, RecursionError):
        return text
    return _SURROGATE_PAIR.sub(_as_one_character, "".join(parts)).translate(_CONTROL_ESCAPES)


def _as_one_character(match: re.Match[str]) -> str:
    character: str = json.loads(f'"{match[2]}"')
    return match[1] + character
