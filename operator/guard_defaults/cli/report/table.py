"""The report's table. `-o wide` adds columns to it."""

from guard_defaults.cli import describing, output
from guard_defaults.cli.output import StatusWord
from guard_defaults.cli.report.causes import Cause
from guard_defaults.cli.report.diagnosis import Diagnosis
from guard_defaults.cli.report.formats import traffic_of
from guard_defaults.cli.report.rows import Row


class Table:
    """One line for each workload."""

    def __init__(self, wide: bool) -> None:
        self._wide = wide
        self.lines: list[dict[str, str]] = []

    def add(self, row: Row, diagnosis: Diagnosis) -> None:
        notes = dict.fromkeys([_audit_note(row), _proposal_note(row), diagnosis.note])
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


def _audit_note(row: Row) -> str | None:
    """The gravest thing that any Audit policy would do under Enforce."""
    trials = row.assessment.compliance.trials.values()
    if not (trials and row.workload.has_template):
        return None
    if any(trial.state == "violating" for trial in trials):
        return Cause.WOULD_BE_REFUSED.label
    now = row.assessment.compliance.decision.values
    if any("guard" in describing.extensions_gained(now, trial.decision.values) for trial in trials):
        return "Enforce would add Guard"
    is_changed = any(trial.state == "outdated" for trial in trials)
    return "Enforce would change it" if is_changed else "Enforce would accept it"


def _proposal_note(row: Row) -> str | None:
    if not (row.assessment_before_proposal and row.is_affected_by_proposal):
        return None
    if row.state == "violating":
        return "proposal refuses it"
    if row.state_before_proposal == "violating":
        return "proposal accepts it"
    before = row.assessment_before_proposal.compliance.decision.values
    after = row.assessment.compliance.decision.values
    if "guard" in describing.extensions_gained(before, after):
        return "proposal adds Guard"
    if "guard" in describing.extensions_lost(before, after):
        return "proposal drops Guard"
    return "proposal changes it"
