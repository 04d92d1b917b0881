"""The report as JSON, YAML and CSV. Each prints a row as it comes, so that memory stays flat."""

import csv
import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from guard_defaults import __version__
from guard_defaults.api.names import Object
from guard_defaults.api.text import at_most, printable
from guard_defaults.api.unstructured import get
from guard_defaults.cli import describing, output
from guard_defaults.cli.report.diagnosis import Diagnosis
from guard_defaults.cli.report.rows import Row, ServingRevision, percent_of
from guard_defaults.cli.times import format_time
from guard_defaults.policy.policies import Policy

# Each column with the path of its JSON field. Scripts read CSV by position, so a new one goes last.
_CSV_COLUMNS = {
    "namespace": "namespace",
    "name": "name",
    "kind": "kind",
    "presentState": "presentState",
    "state": "state",
    "traffic": "traffic",
    "protection": "protection",
    "unguardedBecause": "unguardedBecause",
    "guardian": "guardian.name",
    "guardianAction": "guardian.action",
    "detail": "detail",
    "generatedAt": "generatedAt",
    "blocking": "blocking",
    "exemption": "exemption.name",
    "exemptionReason": "exemption.reason",
    "exemptionExpires": "exemption.expires",
    "clusterContext": "cluster.context",
    "clusterServer": "cluster.server",
    "clusterUID": "cluster.uid",
    "version": "version",
    "guardPolicy": "guardPolicy.name",
    "guardMode": "guardPolicy.mode",
    "expiredExemption": "expiredExemption.name",
    "expiredExemptionReason": "expiredExemption.reason",
    "expiredExemptionExpires": "expiredExemption.expires",
    "blocksFrom": "blocksFrom",
}

# Where a spreadsheet would see a formula: at the start of a cell, and after a semicolon or comma,
# since it may be set to split cells at the one that the file does not use.
_FORMULA_START = re.compile(r'(^|[;,])(?=[\s"]*[-+=@])')


class Provenance(NamedTuple):
    """When and where a report was made, for whoever reads a saved copy."""

    generated_at: str
    context: str | None
    server: str
    cluster_uid: str | None
    """The UID of the namespace kube-system, if the user may read it. Unlike the context's name and
    the server's address, it is the same from everywhere and differs between clusters."""

    def as_data(self) -> Object:
        cluster = {"context": self.context, "server": self.server, "uid": self.cluster_uid}
        return {"generatedAt": self.generated_at, "cluster": cluster, "version": __version__}


def print_json(items: Iterable[Object], trailer: Callable[[], Object]) -> None:
    """`trailer` gives the fields that follow `items`. It is called after the last item."""
    print('{\n  "items": [', end="")
    separator = ""
    for item in items:
        text = textwrap.indent(json.dumps(item, indent=2), "    ")
        print(f"{separator}\n{text}", end="")
        separator = ","
    trailing_fields = json.dumps(trailer(), indent=2).removeprefix("{")
    print(f"\n  ],{trailing_fields}")


def print_yaml(items: Iterator[Object], trailer: Callable[[], Object]) -> None:
    """As `print_json`. YAML needs no closing bracket, so each piece is simply appended."""
    first = next(items, None)
    output.data("yaml", {"items": [first] if first else []})
    for item in items:
        output.data("yaml", [item])
    output.data("yaml", trailer())


def print_csv(items: Iterable[Object], has_proposal: bool, provenance: Provenance) -> None:
    columns = [column for column in _CSV_COLUMNS if has_proposal or column != "presentState"]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    for item in items:
        fields = item | provenance.as_data()
        values = (get(fields, *_CSV_COLUMNS[column].split(".")) for column in columns)
        writer.writerow(as_spreadsheet_text(_csv_cell(value)) for value in values)


def as_spreadsheet_text(cell: str) -> str:
    """The cell with an apostrophe before anything that a spreadsheet would run as a formula."""
    return _FORMULA_START.sub(r"\1'", printable(cell))


def _csv_cell(value: str | bool | list[str] | None) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    return " ".join(value) if isinstance(value, list) else value or ""


def item_of(row: Row, diagnosis: Diagnosis) -> Object:
    """The fields that docs/report.md lists."""
    workload, compliance, policy = row.workload, row.assessment.compliance, row.guard_policy
    deploys = workload.has_template
    item: Object = {
        "namespace": workload.namespace,
        "name": workload.name,
        "kind": workload.kind,
        "state": row.state,
        "excluded": bool(row.assessment.exclusion),
        "guardPolicy": policy and {"name": policy.name, "mode": policy.mode},
        "exemption": _exemption(row.assessment.resolution.exemption),
        "expiredExemption": _exemption(row.expired_exemption),
        "policies": compliance.by_policy if deploys else {},
        "changes": describing.changes_as_data(compliance.changes) if deploys else [],
        "refusals": compliance.decision.refusals if deploys else [],
        "revisions": list(map(_revision, row.revisions)),
        "traffic": traffic_of(row) or None,
        "protection": row.protection.level,
        "unguardedBecause": list(row.protection.reasons),
        "guardian": {"name": row.guardian.name, "action": row.guardian.action},
        "blocking": row.guard_status == "blocks",
        "blocksFrom": row.blocks_from and format_time(row.blocks_from),
        "underEnforce": _under_enforce(row) if deploys else {},
        "detail": diagnosis.detail,
    }
    if row.assessment_before_proposal:
        item |= {"presentState": row.state_before_proposal, "affected": row.is_affected_by_proposal}
    return item


def traffic_of(row: Row) -> str:
    """Whether the reachable Revisions have the policies' values. Empty if they give none."""
    if not row.revisions:
        return "none"
    if not row.inputs.protection.sees_traffic:
        return "unknown"
    if not row.lagging_revisions:
        return "" if row.assessment.compliance.state == "unmatched" else "ok"
    percent = percent_of(row.lagging_revisions)
    return f"{percent}%-behind" if percent else "tag-behind"


def _exemption(exemption: Policy | None) -> Object | None:
    if exemption is None:
        return None
    return {
        "name": exemption.name,
        "reason": exemption.reason or None,
        "expires": exemption.expires and format_time(exemption.expires),
        "keepDefaults": exemption.keep_defaults,
    }


def _revision(revision: ServingRevision) -> Object:
    keys = revision.differing_keys
    return {
        "name": revision.reachable.name,
        "percent": revision.reachable.percent,
        "hasValues": None if keys is None else not keys,
        "differingKeys": keys or [],
    }


def _under_enforce(row: Row) -> Object:
    return {
        policy: {
            "state": trial.state,
            "changes": describing.changes_as_data(trial.changes),
            "refusals": at_most(v for v in trial.decision.violations if v.policy == policy),
        }
        for policy, trial in row.assessment.compliance.trials.items()
    }
