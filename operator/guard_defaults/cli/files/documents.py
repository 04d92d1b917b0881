"""The Kubernetes objects in the files, folders and standard input that a flag names."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from guard_defaults.api import names, validation
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import get
from guard_defaults.api.validation import Finding
from guard_defaults.cli.files import sources
from guard_defaults.cli.files.budget import Budget
from guard_defaults.cli.files.syntax import NO_BREAK_ADVICE, FileError, Lines, Parser, decode

_OBJECT_FIELDS = {"apiVersion", "kind", "metadata", "spec"}
_TOOLS_OWN_FILE = re.compile(r"(Chart|kustomization|values([-.].+)?)\.ya?ml")
_SERVING_KINDS = ("Service", "Configuration", "Revision", "Route", "DomainMapping")


@dataclass(frozen=True, eq=False)
class Document:
    """One Kubernetes object from the input, which knows the line of each of its fields."""

    object: Object
    file: str
    line: int
    lines: Lines = field(repr=False)

    @property
    def kind(self) -> str:
        return str(self.object["kind"])

    @property
    def group(self) -> str:
        version: str = self.object["apiVersion"]
        return "" if version == "v1" else version.partition("/")[0]

    def is_core(self, kind: str) -> bool:
        """Whether it is of this kind in the core group: a Service, say, and not Knative's."""
        return (self.group, self.kind) == ("", kind)

    def type_errors(self, version: str, kind: str) -> list[Finding]:
        """A finding for its `apiVersion`, and for its `kind`, if they are not these."""
        return [
            Finding((key,), f"is {quoted(self.object[key])}; write {wanted}")
            for key, wanted in (("apiVersion", version), ("kind", kind))
            if self.object[key] != wanted
        ]

    def line_of(self, path: validation.Path) -> int:
        """The line of the field, or of the nearest one above it that is there."""
        value: Any = self.object
        line = self.line
        for step in path:
            lines = self.lines.get(id(value), {}) if isinstance(value, dict | list) else {}
            if step not in lines:
                break
            line, value = lines[step], value[step]
        return line

    def error(self, finding: Finding) -> FileError:
        """The finding, with its file and line."""
        return FileError(self.file, self.line_of(finding.path), str(finding))

    def raise_first(self, findings: Iterable[Finding]) -> None:
        """Raise the first of these findings as an error, if there is one."""
        for finding in findings:
            raise self.error(finding)


class DocumentReader:
    """Reads one command's input. The limits on size hold for all of its files together."""

    def __init__(self, recursive: bool = False) -> None:
        self._recursive = recursive
        self._budget = Budget()
        self._has_read_stdin = False

    def read(
        self, paths: Sequence[str], on_error: Callable[[FileError], None] | None = None
    ) -> list[Document]:
        """With `on_error`, a faulty file is reported there and the others are still read."""
        if sources.STDIN in paths:
            if self._has_read_stdin:
                raise CannotRunError("standard input can be read only once; name a file instead")
            self._has_read_stdin = True
        documents: list[Document] = []
        for path in sources.files_named_by(paths, self._recursive):
            try:
                documents += self._read_file(path, was_in_folder=path not in paths)
            except FileError as error:
                if on_error is None:
                    raise
                on_error(error)
        return documents

    def _read_file(self, path: str, was_in_folder: bool) -> Iterator[Document]:
        """Folders also hold files like Chart.yaml, which are passed over. A named file never is."""
        file = "<stdin>" if path == sources.STDIN else path
        data = sources.read(path, self._budget.bytes_left + 1)
        self._budget.spend_bytes(len(data), file)
        text = decode(file, data)
        parsed: list[tuple[Any, int, Lines]] = []
        fault = None
        try:
            parsed += Parser(file, self._budget).parse(text)
        except FileError as error:
            fault = error
        # Helm's and Kustomize's own files may hold any field, and follow looser rules of syntax.
        is_tools_own = was_in_folder and _TOOLS_OWN_FILE.fullmatch(PurePath(path).name)
        if is_tools_own and not any(get(v, "kind") and get(v, "apiVersion") for v, _, _ in parsed):
            return
        if not was_in_folder or any(_is_meant_as_object(value) for value, _, _ in parsed):
            for value, line, lines in parsed:
                yield from _documents_in(value, file, line, lines)
        if fault:
            raise fault


def _is_meant_as_object(value: Any) -> bool:
    """Whether a document is a Kubernetes object, or a faulty one that must get its error.

    One of an object's fields proves nothing: Chart.yaml has an `apiVersion`, and many a values.yaml
    has a `kind`.
    """
    if isinstance(value, list):
        return any(map(_is_meant_as_object, value))
    if not isinstance(value, dict):
        return "apiVersion" in str(value)
    is_ours = value.get("kind") == names.KIND or "knative.dev/" in str(value.get("apiVersion"))
    return is_ours or len(_OBJECT_FIELDS & value.keys()) > 1


def _documents_in(value: Any, file: str, line: int, lines: Lines) -> Iterator[Document]:
    """The objects in one YAML document: none if it is empty, and several if it is a list kind."""
    if value is None:
        return
    if isinstance(value, list):
        raise FileError(file, line, "put a list of objects in the items of a `kind: List`")
    if not isinstance(value, dict):
        hint = f"; {NO_BREAK_ADVICE}" if "\N{NO-BREAK SPACE}" in str(value) else ""
        raise FileError(file, line, f"{quoted(str(value), 40)} is not a Kubernetes object{hint}")
    document = Document(value, file, line, lines)
    document.raise_first(
        Finding((key,), "is required, as a string, in every Kubernetes object")
        for key in ("kind", "apiVersion")
        if not (value.get(key) and isinstance(value[key], str))
    )
    # A typo in the kind must not let a Service pass as some other object.
    if document.group == names.SERVING and document.kind.removesuffix("List") not in _SERVING_KINDS:
        message = f"is {quoted(document.kind)}; write {' or '.join(_SERVING_KINDS)}"
        raise document.error(Finding(("kind",), message))
    items = value.get("items")
    is_list = document.kind == "List" or (document.kind.endswith("List") and "items" in value)
    if not is_list:
        yield document
    elif isinstance(items, list):
        for index, item in enumerate(items):
            yield from _documents_in(item, file, document.line_of(("items", index)), lines)
    elif items is not None:
        raise document.error(Finding(("items",), "must be a list"))
