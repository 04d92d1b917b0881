"""The report's table. `-o wide` adds columns to it."""

from collections.abc import Iterator

from guard_defaults.cli import describing, output
from guard_defaults.cli.output import StatusWord
from guard_defaults.cli.report.diagnosis import Diagnosis
from guard_defaults.cli.report.formats import traffic_of
from guard_defaults.cli.report.rows import Row
from guard_defaults.coverage.compliance import Compliance


class Table:
    """One line for each workload."""

    def __init__(self, wide: bool) -> None:
        self._wide = wide
        self.lines: list[dict[str, str]] = []

    def add(self, row: Row, diagnosis: Diagnosis) -> None:
        notes = dict.fromkeys([*_outlook(row), diagnosis.note])
        cells = {
            "NAMESPACE": row.workload.namespace,
            "NAME": row.name,
            "GUARD": StatusWord(row.guard_status),
            "NOTES": "; ".join(filter(None, notes)),
        }
        if self._wide:
            cells |= {
                "STATE": StatusWord(row.state or ""),
                "MODE": row.guard_policy.mode if row.guard_policy else "",
                "TRAFFIC": traffic_of(row),
                "DETAIL": diagnosis.detail,
            }
        self.lines.append(cells)

    def show(self) -> None:
        cells = [[cell or "-" for cell in line.values()] for line in self.lines]
        output.table([list(self.lines[0]), *cells])


def _outlook(row: Row) -> Iterator[str]:
    """What each Audit policy would do under Enforce, and what the proposal would change."""
    compliance = row.assessment.compliance
    if row.workload.has_template:
        yield from (f"Enforce would {_effect(compliance, t)}" for t in compliance.trials.values())
    if row.assessment_before_proposal and row.is_affected_by_proposal:
        yield f"proposal would {_effect(row.assessment_before_proposal.compliance, compliance)}"


def _effect(now: Compliance, then: Compliance) -> str:
    before, after = now.decision.values, then.decision.values
    if then.state == "violating":
        return "refuse it"
    if "guard" in describing.extensions_gained(before, after):
        return "add Guard"
    if "guard" in describing.extensions_lost(before, after):
        return "drop Guard"
    return "change it" if before != after or then.state == "outdated" else "accept it"
