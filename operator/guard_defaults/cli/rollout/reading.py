"""Reading the cluster to make a rollout's plan."""

import argparse
import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import ROLLOUT_MANAGER, Object
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import get, items
from guard_defaults.cli import output
from guard_defaults.cli.operator_lease import find_operator_problem
from guard_defaults.cli.rollout import deployments, rights
from guard_defaults.cli.rollout.deployments import Setting
from guard_defaults.cli.rollout.plan import UNPROVEN, Planner, Step
from guard_defaults.cli.scope import assessor_for, scope_of, warn_of_policies_not_in_force
from guard_defaults.cluster import listers, resources
from guard_defaults.cluster.listers import Scope
from guard_defaults.cluster.workload_lister import WorkloadLister
from guard_defaults.connection.client import Cluster
from guard_defaults.coverage.prerequisites import stored_condition
from guard_defaults.policy.normalized import is_active, normalize

_WHOLE_CLUSTER = Scope(None)
_SECONDS_FOR_POLICIES, _POLL_SECONDS = 60, 0.5


class Plan(NamedTuple):
    """All that is read from the cluster before the user is asked."""

    scope: Scope
    steps: list[Step]
    policies: list[Object]
    proven: set[Setting]
    lacking_rights: list[str]
    operator_problem: str | None
    """A warning, if the operator is not running."""


async def make_plan(cluster: Cluster, arguments: argparse.Namespace) -> Plan:
    scope = await scope_of(arguments, cluster)
    lacking = await rights.lacking(cluster, rights.TO_WRITE, scope)
    if cannot_read := await rights.lacking(cluster, rights.TO_PLAN, scope):
        raise CannotRunError(rights.in_words(cannot_read + lacking))
    policies = await _ready_policies(cluster, min(arguments.timeout, _SECONDS_FOR_POLICIES))
    assessor = await assessor_for(cluster, scope, listers.validate_policies(policies))
    warn_of_policies_not_in_force(assessor)

    lister = WorkloadLister(cluster, scope, lambda _: None, [assessor.policies])
    _, found = await asyncio.gather(lister.read(), deployments.read(cluster, scope))
    assessor = replace(assessor, tokenless=lister.tokenless_accounts)
    planner = Planner(found, lister.tokenless_accounts, arguments.include)
    by_title: dict[str, Step] = {}
    for workload in lister.workloads():
        assessment = assessor.assess(workload)
        old = lister.other_revisions(workload) if assessment.resolution.enforced else []
        for step in () if assessment.exclusion else planner.steps(workload, assessment, old):
            # A Service can route to another's Revision, whose changes show only under that other.
            if step.changes or step.title not in by_title:
                by_title[step.title] = step
    steps = _from_policy(list(by_title.values()), arguments.from_policy, policies)
    steps = [step for step in steps if step.result != "requested" or await _is_ours(cluster, step)]

    proven = deployments.proven_by(found.values())
    if "unproven" not in arguments.include:
        if scope.namespaces is not None and _unproven(steps, proven):
            with listers.ignoring_forbidden():
                everywhere = await deployments.read(cluster, _WHOLE_CLUSTER)
                proven = deployments.proven_by(everywhere.values())
        for step in _unproven(steps, proven):
            step.end("skipped", "unproven", UNPROVEN)

    planned = [step for step in steps if step.result == "planned"]
    _warn_where_extensions_may_not_run(planned, policies, lister)
    if any(step.resolution.enforced for step in planned):
        lacking += await rights.lacking(cluster, rights.TO_RESTORE_UNDER_ENFORCE, _WHOLE_CLUSTER)
    problem = await find_operator_problem(cluster, policies)
    return Plan(scope, steps, policies, proven, lacking, problem)


async def _ready_policies(cluster: Cluster, seconds: float) -> list[Object]:
    """The stored policies, once the operator has taken each of them up, or after this long.

    Right after an install, neither the excluded namespaces nor the prerequisites are known yet, and
    a Revision that is made meanwhile would get no values.
    """
    policies = await listers.policy_objects(cluster)
    if pending := _not_taken_up(policies):
        output.aside(f"Waiting for the operator to take up policy {pending}.")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while pending:
                    await asyncio.sleep(_POLL_SECONDS)
                    policies = await listers.policy_objects(cluster)
                    pending = _not_taken_up(policies)
    if pending:
        output.warn(f"policy {pending} is not Ready, so new Revisions may come without its values")
    return policies


def _not_taken_up(policies: Sequence[Object]) -> str:
    """The names of those whose status does not yet say that the webhooks work, or are paused."""
    return ", ".join(
        policy["metadata"]["name"]
        for policy in policies
        if get(policy, "status", "observedGeneration") != policy["metadata"]["generation"]
        or not any(
            each["type"] == "WebhooksReady" and each["reason"] in ("Reached", "Paused")
            for each in items(policy, "status", "conditions")
        )
    )


def _from_policy(steps: list[Step], name: str | None, policies: Sequence[Object]) -> list[Step]:
    """The steps in which this policy's values come or go, and those that have no changes."""
    if name is None:
        return steps
    chosen = [s for s in steps if not s.changes or any(name in c.sources for c in s.changes)]
    # The flag may name a deleted policy, to remove its values. So an unknown name is taken for a
    # typo only if no Revision changes.
    is_stored = any(policy["metadata"]["name"] == name for policy in policies)
    if not is_stored and not any(step.changes for step in chosen):
        output.warn(f"there is no policy {quoted(name)}, and no Revision here has a value from it")
    return chosen


async def _is_ours(cluster: Cluster, step: Step) -> bool:
    """Whether an earlier run may be why a Revision with the current values has no pods with them.

    Pods that simply do not start are the team's concern, unless a rollout has written to it.
    """
    path = resources.REVISIONS.path(step.revision.name, step.workload.namespace)
    stored = await cluster.find(path)
    if not (stored and step.deployment):
        return False
    values = deployments.extension_values(get(stored, "metadata", "annotations") or {})
    managers = {entry.get("manager") for entry in items(stored, "metadata", "managedFields")}
    is_behind = step.deployment.is_replacing or step.deployment.values != values
    return is_behind or ROLLOUT_MANAGER in managers


def _unproven(steps: Sequence[Step], proven: set[Setting]) -> list[Step]:
    """The planned steps with no pods whose values no pod runs with, even after this rollout."""
    going = [step for step in steps if step.result in ("planned", "requested")]
    provable = proven.union(*(deployments.settings_in(s.new_values) for s in going if s.has_pods))
    return [step for step in going if not step.needs_proof_of <= provable]


def _warn_where_extensions_may_not_run(
    steps: Sequence[Step], policies: Sequence[Object], lister: WorkloadLister
) -> None:
    unmet = {
        policy["metadata"]["name"]: condition["message"]
        for policy in policies
        if (condition := stored_condition(policy)).get("status") == "False"
    }
    for step in steps:
        for key, policy in step.resolution.activations.items():
            if policy.name in unmet and is_active(normalize(step.new_values), key):
                message = f"policy {policy.name} has PrerequisitesMet=False: {unmet[policy.name]}"
                step.warnings["prerequisites"] = message
            if resources.SERVICE_ACCOUNTS in lister.forbidden:
                message = "you may not list ServiceAccounts, so pods may turn out to get no token"
                step.warnings["token-unknown"] = message
