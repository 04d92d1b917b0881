"""The forms of `-o`. But for the table, each writes a row as it comes, so memory stays flat."""

import csv
import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator

from guard_defaults.api.names import Object
from guard_defaults.api.text import printable
from guard_defaults.cli import output
from guard_defaults.cli.output import Word
from guard_defaults.cli.report.rows import Row

# Where a spreadsheet would see a formula: at the start of a cell, and after a semicolon or comma,
# since it may be set to split cells at the one that the file does not use.
_FORMULA = re.compile(r'(^|[;,])(?=[\s"]*[-+=@])')


def table(rows: Iterable[Row], proposal: bool) -> list[list[str]]:
    """The cells, with their headings."""
    states = ["NOW", "PROPOSED"] if proposal else ["STATE"]
    found = [
        ["NAMESPACE", "NAME", *states, "TRAFFIC", "PROTECTION", "BECAUSE", "GUARDIAN", "DETAIL"]
    ]
    for row in rows:
        item = row.as_data()
        kind = "" if item["kind"] == "Service" else f"{item['kind'].lower()}/"
        found.append(
            [
                item["namespace"],
                kind + item["name"],
                *(Word(item[field] or "-") for field in ("presentState", "state") if field in item),
                row.traffic,
                Word(item["protection"]),
                ",".join(item["unguardedBecause"]) or "-",
                row.guardian.action,
                item["detail"],
            ]
        )
    return found


def as_csv(rows: Iterable[Row], proposal: bool, generated: str) -> None:
    fields = ["namespace", "name", "kind", *["presentState"] * proposal, "state", "traffic"]
    fields += ["protection", "unguardedBecause", "guardian", "guardianAction", "detail"]
    fields += ["generatedAt"]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(fields)
    for row in rows:
        cells = row.as_data() | {
            "traffic": "" if row.traffic == "-" else row.traffic,
            "unguardedBecause": " ".join(row.protection.reasons),
            "guardian": row.guardian.name,
            "guardianAction": row.guardian.action,
            "generatedAt": generated,
        }
        writer.writerow(as_text(cells[field] or "") for field in fields)


def as_text(cell: str) -> str:
    return _FORMULA.sub(r"\1'", printable(cell))


def as_json(rows: Iterable[Row], rest: Callable[[], Object]) -> None:
    """`rest` gives the fields that follow `items`, once all rows have been seen."""
    print('{\n  "items": [', end="")
    for number, row in enumerate(rows):
        text = textwrap.indent(json.dumps(row.as_data(), indent=2), "    ")
        print(f"{',' if number else ''}\n{text}", end="")
    print(f"\n  ],{json.dumps(rest(), indent=2).removeprefix('{')}")


def as_yaml(rows: Iterator[Row], rest: Callable[[], Object]) -> None:
    first = next(rows, None)
    output.data("yaml", {"items": [first.as_data()] if first else []})
    for row in rows:
        output.data("yaml", [row.as_data()])
    output.data("yaml", rest())
