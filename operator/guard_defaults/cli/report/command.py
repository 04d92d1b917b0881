"""The command: read the cluster, and show a row for each workload."""

import argparse
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from guard_defaults.api.names import Object
from guard_defaults.cli import connection, describing, output
from guard_defaults.cli.files import policies
from guard_defaults.cli.files.documents import Reader
from guard_defaults.cli.output import Word, counted
from guard_defaults.cli.scope import scope_of, situation_in, warn_of_idle
from guard_defaults.cluster import inventory, survey, traffic
from guard_defaults.cluster.catalog import Checked
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.inventory import Scope
from guard_defaults.policy.decision import decide
from guard_defaults.policy.situation import Assessment, assess
from guard_defaults.policy.standing import Stored, overridden_by_user
from guard_defaults.policy.traffic import differences

STATES = ("current", "outdated", "overridden", "violating", "unmatched")


class _Row(NamedTuple):
    object: Object
    assessment: Assessment
    present: Assessment | None
    """Under the cluster's own policies, where `assessment` is under proposed ones."""
    revisions: list[Object]

    @property
    def lagging(self) -> list[Object]:
        return [revision for revision in self.revisions if not revision["hasValues"]]


def main(arguments: argparse.Namespace) -> int:
    proposed = {}
    if arguments.policies:
        documents = Reader(arguments.recursive).read(arguments.policies)
        proposed = {
            name: Checked.of({"metadata": {"name": name}, "spec": spec.model_dump(by_alias=True)})
            for name, spec in policies.specs(documents).items()
        }
    scope, rows = connection.run(arguments, lambda cluster: _rows(cluster, arguments, proposed))
    counts = output.tally(STATES, [row.assessment.standing.state for row in rows])
    lagging = sum(bool(row.lagging) for row in rows)

    if arguments.output != "table":
        summary = {"workloads": len(rows), **counts, "servingWithoutValues": lagging}
        output.data(arguments.output, {"items": list(map(_as_data, rows)), "summary": summary})
    elif rows:
        states = ["NOW", "PROPOSED"] if proposed else ["STATE"]
        output.table([["NAMESPACE", "NAME", *states, "TRAFFIC", "DETAIL"], *map(_cells, rows)])
        output.say()
        output.say(f"{counted(len(rows), 'workload')}: {output.in_words(counts)}.")
        if lagging:
            output.say(f"{lagging} with traffic on a Revision that does not have the values.")
        if proposed:
            affected = counted(sum(map(_is_affected, rows)), "workload")
            output.say(f"The proposal changes the next deploy of {affected}.")
    else:
        output.aside(f"No Knative Service or Configuration in {scope}.")
    return output.FINDINGS if counts["violating"] else output.FINE


async def _rows(
    cluster: Cluster, arguments: argparse.Namespace, proposed: Mapping[str, Checked]
) -> tuple[Scope, list[_Row]]:
    scope = await scope_of(arguments, cluster, everywhere=bool(proposed))
    try:
        stored = await survey.policies(cluster)
    except survey.NotServedError:
        # A policy can be tried before the operator is installed.
        if not proposed:
            raise
        stored = {}
    situation = present = await situation_in(cluster, scope, stored)
    if proposed:
        situation = await connection.with_policies(cluster, present, {**stored, **proposed})
    warn_of_idle(situation)

    objects = [obj async for obj in inventory.stored_workloads(cluster, scope)]
    objects.sort(key=lambda obj: tuple(describing.identity(obj).values()))
    all_targets = await traffic.targets(cluster, scope, objects)
    rows = []
    for obj, targets in zip(objects, all_targets, strict=True):
        assessment = assess(situation, obj)
        revisions = [_revision(assessment, target) for target in targets]
        before = assess(present, obj) if proposed else None
        rows.append(_Row(obj, assessment, before, revisions))
    return scope, rows


def _revision(assessment: Assessment, target: traffic.Target) -> Object:
    differs = differences(assessment, target.pod) if target.pod else None
    return {
        "name": target.revision,
        "percent": target.percent,
        "hasValues": None if differs is None else not differs,
        "differingKeys": differs or [],
    }


def _is_affected(row: _Row) -> bool:
    after = row.assessment.standing.decision
    before = row.present.standing.decision if row.present else after
    return (after.values, bool(after.refusals)) != (before.values, bool(before.refusals))


def _as_data(row: _Row) -> Object:
    standing = row.assessment.standing
    item = describing.identity(row.object) | {
        "state": standing.state,
        "excluded": bool(row.assessment.exclusion),
        "policies": standing.by_policy,
        "changes": describing.changes_as_data(standing.changes),
        "refusals": standing.decision.refusals,
        "revisions": row.revisions,
    }
    if row.present:
        item |= {"presentState": row.present.standing.state, "affected": _is_affected(row)}
    return item


def _cells(row: _Row) -> list[str]:
    namespace, name, kind = describing.identity(row.object).values()
    states = [Word(each.standing.state) for each in (row.present, row.assessment) if each]
    name = name if kind == "Service" else f"configuration/{name}"
    return [namespace, name, *states, _traffic(row), "; ".join(_details(row))]


def _traffic(row: _Row) -> str:
    if not row.revisions:
        return "none"
    if not row.lagging:
        return "-" if row.assessment.standing.state == "unmatched" else "ok"
    percent = min(sum(revision["percent"] for revision in row.lagging), 100)
    return f"{percent}%-behind" if percent else "tag-behind"


def _details(row: _Row) -> Iterator[str]:
    resolution, standing, exclusion = row.assessment
    decision = standing.decision
    if exclusion:
        yield exclusion
    yield from decision.errors
    yield from (f"{found.policy} enforces {found.detail}" for found in decision.violations)
    if standing.state == "outdated":
        yield describing.changes_in_words(standing.changes)
    if standing.state == "overridden":
        own = overridden_by_user(resolution, decision)
        yield f"its own {', '.join(map(describing.short, own))}"
    if resolution.exempt:
        yield f"exempt by {resolution.exempt.name}"
    for policy in resolution.audits:
        trial = decide(resolution.trials[policy.name], Stored.of(row.object).users)
        broken = {describing.short(v.key) for v in trial.violations if v.policy == policy.name}
        cause = f", for {', '.join(sorted(broken))}" if broken else ""
        yield f"{standing.by_policy[policy.name]} under {policy.name} (Audit){cause}"
    # Where the template is behind too, its Revisions go without saying.
    if standing.state not in ("outdated", "violating"):
        for revision in row.lagging:
            keys = ", ".join(map(describing.short, revision["differingKeys"]))
            yield f"{revision['name']} {f'differs in {keys}' if keys else 'is gone'}"
