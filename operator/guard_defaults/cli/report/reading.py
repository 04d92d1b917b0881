"""All that `report` reads from the cluster."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from guard_defaults.api.names import Object
from guard_defaults.cli import connection, output
from guard_defaults.cli.report.guardians import Guardians
from guard_defaults.cli.scope import scope_of, situation_in, warn_of_idle
from guard_defaults.cluster import resources, setup, survey
from guard_defaults.cluster.catalog import Checked
from guard_defaults.cluster.census import Census
from guard_defaults.cluster.client import Cluster
from guard_defaults.policy.policies import Policy
from guard_defaults.policy.prerequisites import condition_ready, stored_condition, verdict_on
from guard_defaults.policy.protection import Surroundings, mounts_pod_info, readiness
from guard_defaults.policy.setup import Setup
from guard_defaults.policy.situation import Situation


class Findings(NamedTuple):
    census: Census
    guardians: Guardians
    situation: Situation
    present: Situation | None
    """Under the cluster's own policies, where `situation` is under proposed ones."""
    around: Surroundings
    doubts: set[str]
    """Why Knative may not be set up for Guard. It grows as `around` is asked."""


async def read(
    cluster: Cluster, arguments: argparse.Namespace, proposed: Mapping[str, Checked]
) -> Findings:
    scope = await scope_of(arguments, cluster, everywhere=bool(proposed))
    stored, conditions = {}, {}
    try:
        async for obj in survey.listed(cluster, resources.POLICIES):
            checked = stored[obj["metadata"]["name"]] = Checked.of(obj)
            if checked.policy and (condition := stored_condition(obj)):
                conditions[checked.policy] = condition
    except survey.NotServedError:
        # A policy can be tried before the operator is installed.
        if not proposed:
            raise
    situation = present = await situation_in(cluster, scope, stored)
    if proposed:
        situation = await connection.with_policies(cluster, present, {**stored, **proposed})
    warn_of_idle(situation)

    with progress() as advance:
        census = Census(cluster, scope, lambda resource: advance(f"Reading {resource.plural}"))
        await census.read()
        guardians = Guardians(census)
        await guardians.read()
    installed = await setup.read(cluster, arguments.knative_namespace)
    doubts: set[str] = set()
    around = Surroundings(
        readiness(situation.policies, partial(_is_ready, installed, conditions, doubts)),
        mounts_pod_info(installed),
        None if resources.SERVICE_ACCOUNTS in census.refused else census.tokenless,
        sees_traffic=census.refused.isdisjoint([resources.ROUTES, resources.REVISIONS]),
    )
    return Findings(census, guardians, situation, present if proposed else None, around, doubts)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A count of objects on standard error, if that is a terminal. It leaves nothing behind."""
    if not output.is_terminal(sys.stderr):
        yield lambda _: None
        return
    columns = SpinnerColumn(), "{task.description}: {task.completed:,}", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=None)

        def advance(doing: str) -> None:
            done = bar.tasks[0].completed if bar.tasks[0].description == doing else 0
            bar.update(task, description=doing, completed=done + 1)

        yield advance


def _is_ready(
    installed: Setup,
    conditions: Mapping[Policy, Object],
    doubts: set[str],
    policy: Policy | None,
    _key: str,
) -> bool | None:
    """The status comes first: the operator may read more than the user, and dials guard-service."""
    options = policy.annotations if policy else {}
    condition = (policy and conditions.get(policy)) or verdict_on(installed, options)._asdict()
    if (ready := condition_ready(condition)) is not True:
        doubts.add(condition["message"])
    return ready
