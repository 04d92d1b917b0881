"""The `report` command: read the cluster, and print a row for each workload."""

import argparse
from collections.abc import Iterator

from guard_defaults.api.names import Object
from guard_defaults.cli import connection, output
from guard_defaults.cli.files import policies
from guard_defaults.cli.files.documents import DocumentReader
from guard_defaults.cli.report import details, formats, reading
from guard_defaults.cli.report.advice import Advice
from guard_defaults.cli.report.diagnosis import Diagnosis, diagnose, diagnose_cluster
from guard_defaults.cli.report.guardian_warnings import GuardianWarnings
from guard_defaults.cli.report.reading import Snapshot
from guard_defaults.cli.report.rows import Row
from guard_defaults.cli.report.shell import Shell
from guard_defaults.cli.report.summary import Summary
from guard_defaults.cli.report.table import Table
from guard_defaults.policy.validated import ValidatedPolicy


def main(arguments: argparse.Namespace) -> int:
    proposal = _read_proposal(arguments)
    snapshot = connection.run(arguments, lambda cluster: reading.read(cluster, arguments, proposal))
    return Report(snapshot, arguments).show()


class Report:
    """Prints a snapshot in one pass over its workloads, so that no list of rows is ever held."""

    def __init__(self, snapshot: Snapshot, arguments: argparse.Namespace) -> None:
        self._snapshot = snapshot
        self._arguments = arguments
        self._has_proposal = snapshot.inputs.assessor_before_proposal is not None
        self._shell = Shell.of(arguments)
        self._summary = Summary()
        self._advice = Advice()
        self._guardian_warnings = GuardianWarnings()
        self._cluster_problems: dict[str, None] = {}
        self._exit_code = output.FINE
        self._proposed_but_unmatched = set(snapshot.proposed_names)

    def show(self) -> int:
        """Print the report, and return the exit code."""
        form = self._arguments.output
        if form == "table" and len(self._snapshot.scope.names) == 1:
            self._show_details()
        elif form in ("table", "wide"):
            self._show_table(wide=form == "wide")
        else:
            self._show_data(form)
        # The warnings come last, where a long table does not push them off the screen.
        problems = [*self._guardian_warnings.messages(), self._snapshot.operator_problem]
        for problem in filter(None, problems):
            if form in ("table", "wide"):
                output.aside()
            output.warning_paragraph(problem)
        if forbidden := ", ".join(sorted(kind.plural for kind in self._snapshot.forbidden)):
            output.warn(f"you may not list {forbidden}, so what depends on them is unknown")
        # Without this, a selector that matches nothing would read as "nothing would break".
        for name in sorted(self._proposed_but_unmatched):
            output.warn(f"the proposed policy {name} applies to no workload in this report")
        return self._exit_code

    def _rows(self) -> Iterator[tuple[Row, Diagnosis]]:
        """The rows to show. The summary, the warnings and the exit code count the others too."""
        arguments = self._arguments
        for workload in self._snapshot.workloads:
            row = Row.of(workload, self._snapshot.inputs)
            self._summary.add(row)
            self._guardian_warnings.add(row)
            matched = row.assessment.resolution.matched
            self._proposed_but_unmatched -= {policy.name for policy in matched}
            if of_cluster := diagnose_cluster(row):
                self._advice.add(row.title, of_cluster)
                self._cluster_problems.update(dict.fromkeys(of_cluster.facts))
            if row.fails(arguments.fail_on, arguments.allow_exceptions):
                self._exit_code = output.FINDINGS
            has_state = not arguments.states or row.state in arguments.states
            if has_state and (row.protection.has_gap or not arguments.unguarded):
                diagnosis = diagnose(row, self._snapshot.scope, self._shell)
                if diagnosis != of_cluster:
                    self._advice.add(row.title, diagnosis)
                yield row, diagnosis

    def _show_details(self) -> None:
        # With several namespaces in the scope, one name can stand for several workloads.
        rows = [row for row, _ in self._rows()]
        for row in rows:
            if row is not rows[0]:
                output.say()
            details.show(row)
        if not rows:
            self._show_summary()
        self._advice.show("What to do:")

    def _show_table(self, wide: bool) -> None:
        table = Table(wide)
        for row, diagnosis in self._rows():
            table.add(row, diagnosis)
        if not self._summary.workloads:
            output.aside(f"No Knative Service or Configuration in {self._snapshot.scope}.")
            return
        if table.lines:
            table.show()
            output.say()
        self._show_summary()
        when = " once the proposal is applied" if self._has_proposal else ""
        self._advice.show(f"What to do{when}, most useful first:")

    def _show_summary(self) -> None:
        for line in self._summary.lines(self._has_proposal):
            output.paragraph(line)

    def _show_data(self, form: str) -> None:
        """These forms have no advice, so what is wrong with the whole cluster becomes a warning."""
        provenance = self._snapshot.provenance

        def trailer() -> Object:
            return {"summary": self._summary.as_data(), **provenance.as_data()}

        items = (formats.item_of(row, diagnosis) for row, diagnosis in self._rows())
        if form == "csv":
            formats.print_csv(items, self._has_proposal, provenance)
        elif form == "json":
            formats.print_json(items, trailer)
        else:
            formats.print_yaml(items, trailer)
        for problem in self._cluster_problems:
            output.warn(f"Knative may not be set up for Guard: {problem}")


def _read_proposal(arguments: argparse.Namespace) -> dict[str, ValidatedPolicy]:
    """The policies in the files of `--policies`, by name."""
    if not arguments.policies:
        return {}
    documents = DocumentReader(arguments.recursive).read(arguments.policies)
    specs = policies.specs(documents)
    return {name: ValidatedPolicy.of_spec(name, spec) for name, spec in specs.items()}
