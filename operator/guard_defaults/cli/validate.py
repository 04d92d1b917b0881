"""`guard-defaults validate`: every error and warning in policy files."""

import argparse
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.validation import Finding
from guard_defaults.cli import output
from guard_defaults.cli.files import policies
from guard_defaults.cli.files.documents import DocumentReader
from guard_defaults.cli.files.policies import CheckedPolicy
from guard_defaults.cli.files.syntax import FileError
from guard_defaults.cli.findings import print_finding
from guard_defaults.cli.output import counted


class _Item(NamedTuple):
    """One finding. These are the fields of the JSON and YAML output."""

    file: str
    line: int | None
    severity: str
    policy: str | None
    field: str | None
    message: str


def main(arguments: argparse.Namespace) -> int:
    unreadable: list[FileError] = []
    documents = DocumentReader(arguments.recursive).read(arguments.filenames, unreadable.append)
    checked = list(policies.check(documents))
    if not checked and not unreadable:
        raise CannotRunError(policies.NONE_FOUND)
    errors = [_Item(e.file, e.line, "error", None, None, e.problem) for e in unreadable]
    warnings: list[_Item] = []
    for policy in checked:
        errors += _items(policy, "error", policy.errors)
        warnings += _items(policy, "warning", policy.warnings)

    if arguments.output == "table":
        for item in _in_file_order([*errors, *warnings]):
            text = f"{item.field}: {item.message}" if item.field else item.message
            print_finding(item.severity, text, place=f"{item.file}:{item.line}")
        others = len(documents) - len(checked)
        output.say(
            f"{counted(len(checked), 'policy', 'policies')}: ",
            f"{counted(len(errors), 'error')}, {counted(len(warnings), 'warning')}",
            f" ({counted(others, 'other object')} not checked)" if others else "",
        )
    else:
        result = {
            "items": [item._asdict() for item in _in_file_order([*errors, *warnings])],
            "summary": {"policies": len(checked), "errors": len(errors), "warnings": len(warnings)},
        }
        output.data(arguments.output, result)
    return output.FINDINGS if errors or (warnings and arguments.strict) else output.FINE


def _items(policy: CheckedPolicy, severity: str, findings: Iterable[Finding]) -> Iterator[_Item]:
    document, name = policy.document, policy.name or None
    for finding in findings:
        line = document.line_of(finding.path)
        yield _Item(document.file, line, severity, name, finding.field, finding.message)


def _in_file_order(items: Iterable[_Item]) -> list[_Item]:
    return sorted(items, key=lambda item: (item.file, item.line or 0))
