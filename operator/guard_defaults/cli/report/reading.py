"""Taking the snapshot of a cluster from which `report` is printed. All its API calls are here."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from guard_defaults.api.unstructured import get
from guard_defaults.cli import deployments, output
from guard_defaults.cli.operator_lease import find_operator_problem
from guard_defaults.cli.report.formats import Provenance
from guard_defaults.cli.report.guardians import Guardians, source_of
from guard_defaults.cli.report.rows import RowInputs
from guard_defaults.cli.scope import (
    assessor_for,
    scope_of,
    warn_of_policies_not_in_force,
    with_policies,
)
from guard_defaults.cli.times import format_time, parse_time
from guard_defaults.cluster import installation, listers, resources
from guard_defaults.cluster.listers import Scope
from guard_defaults.cluster.workload_lister import WorkloadLister
from guard_defaults.connection.client import Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.coverage.index import Workload
from guard_defaults.coverage.installation import GUARD_SERVICE
from guard_defaults.coverage.protection import ProtectionInputs
from guard_defaults.coverage.readiness import ClusterReadiness
from guard_defaults.coverage.transforms import Revision
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.validated import ValidatedPolicy


class Snapshot(NamedTuple):
    """What was read from the cluster."""

    scope: Scope
    workloads: Iterator[Workload]
    inputs: RowInputs
    forbidden: Collection[Resource]
    """The kinds that the user may not list."""
    provenance: Provenance
    operator_problem: str | None
    """A warning, if the operator is not running."""
    proposed_names: Collection[str]
    """The names of the policies in the files of `--policies`."""


async def read(
    cluster: Cluster, arguments: argparse.Namespace, proposal: Mapping[str, ValidatedPolicy]
) -> Snapshot:
    """`proposal` holds the policies of `--policies`, which replace stored ones of the same name."""
    generated_at = format_time(datetime.now(UTC))
    scope = await scope_of(arguments, cluster, default_to_all=bool(proposal))
    try:
        policy_objects = await listers.policy_objects(cluster)
    except listers.NotServedError:
        # A proposal can be tried before the operator is installed.
        if not proposal:
            raise
        policy_objects = []

    policies = listers.validate_policies(policy_objects)
    assessor, before_proposal = await assessor_for(cluster, scope, policies), None
    if proposal:
        before_proposal = assessor
        assessor = await with_policies(cluster, assessor, {**policies, **proposal})
    warn_of_policies_not_in_force(assessor)
    expired = expired_exemptions({**policies, **proposal}.values(), cluster.now())

    policy_sets = [each.policies for each in (assessor, before_proposal) if each]
    with _progress() as on_read:
        lister = WorkloadLister(cluster, scope, on_read, [*policy_sets, expired])
        await lister.read()
        guardians = await _read_guardians(lister)
        await _note_old_pods(cluster, scope, lister)
    if guardians.has_unwatched_edits:
        guardians.service_started = await _start_of_guard_service(
            cluster, arguments.knative_namespace
        )
    assessor = replace(assessor, tokenless=lister.tokenless_accounts)
    if before_proposal:
        before_proposal = replace(before_proposal, tokenless=lister.tokenless_accounts)

    knative = await installation.read_objects(cluster, arguments.knative_namespace)
    protection_inputs = ProtectionInputs.of(
        assessor.policies,
        ClusterReadiness.from_status(knative, policy_objects, cluster.now()),
        lister.tokenless_accounts,
        {resource.kind for resource in lister.forbidden},
    )
    cluster_uid = await listers.cluster_uid(cluster)
    return Snapshot(
        scope,
        lister.workloads(),
        RowInputs(
            assessor,
            before_proposal,
            expired,
            protection_inputs,
            guardians,
            cluster.now(),
            lister.scaled_to_zero,
        ),
        lister.forbidden,
        Provenance(generated_at, cluster.context, cluster.server, cluster_uid),
        await find_operator_problem(cluster, policy_objects),
        proposal.keys(),
    )


def expired_exemptions(policies: Iterable[ValidatedPolicy], now: datetime) -> PolicySet:
    return PolicySet(each.policy for each in policies if each.policy and each.has_expired(now))


async def _read_guardians(lister: WorkloadLister) -> Guardians:
    """Read Security-Guard's rules, which are in Guardians or in ConfigMaps.

    A cluster has many ConfigMaps, so each of the two kinds is listed only if some workload uses it.
    """
    guardians = Guardians(lister.forbidden, lister.not_served)
    revisions = (each.revision for workload in lister.workloads() for each in workload.reachable)
    for source in {source_of(each) for each in revisions if isinstance(each, Revision)}:
        async for obj in lister.list_objects(source):
            guardians.add(source, obj)
    return guardians


async def _note_old_pods(cluster: Cluster, scope: Scope, lister: WorkloadLister) -> None:
    """After `rollout` has changed a Revision, that stays Ready while its old pods still serve."""
    suspects = {
        key: revision
        for workload in lister.workloads()
        for revision, _ in workload.judged
        if (key := f"{workload.namespace}/{revision.name}") in lister.rolled_out
        and key in lister.with_pods
        and not revision.failure
    }
    if not suspects:
        return
    found = None
    with listers.ignoring_forbidden():
        found = await deployments.read(cluster, scope, (each.name for each in suspects.values()))
    if found is None:
        lister.forbidden.add(resources.DEPLOYMENTS)
        return
    for key in suspects.keys() & found.keys():
        if found[key].has_old_pods or not found[key].has(suspects[key].template.values):
            lister.note_failure(key, found[key].failure or "its old pods still serve")


async def _start_of_guard_service(cluster: Cluster, namespace: str) -> datetime | None:
    """When the oldest of its pods started. None if there is none, or the user may not see them."""
    with listers.ignoring_forbidden():
        pods = listers.list_objects(cluster, resources.PODS, namespace, f"app={GUARD_SERVICE}")
        starts = [parse_time(get(pod, "status", "startTime")) async for pod in pods]
        return min(filter(None, starts), default=None)
    return None


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[Resource], None]]:
    """Counts the objects read, on standard error if that is a terminal. It leaves no trace."""
    if not output.is_terminal(sys.stderr):
        yield lambda _: None
        return
    columns = SpinnerColumn(), "{task.description}: {task.completed:,} objects", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda resource: bar.update(task, description=f"Reading {resource.plural}", advance=1)
