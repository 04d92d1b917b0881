"""Reading the cluster to make a rollout's plan."""

import argparse
import asyncio
import contextlib
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import get, items
from guard_defaults.cli import deployments, output
from guard_defaults.cli.operator_lease import find_operator_problem
from guard_defaults.cli.rollout import rights
from guard_defaults.cli.rollout.plan import UNPROVEN, Planner, Step
from guard_defaults.cli.rollout.proof import Setting, proven_by, settings_among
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
    tokenless_accounts: Container[str]
    lacking_rights: list[str]
    operator_problem: str | None
    """A warning, if the operator is not running."""


async def make_plan(cluster: Cluster, arguments: argparse.Namespace) -> Plan:
    scope = await scope_of(arguments, cluster)
    policies = await _ready_policies(cluster, min(arguments.timeout, _SECONDS_FOR_POLICIES))
    lacking = await rights.lacking(cluster, rights.TO_WRITE, scope)
    if cannot_read := await rights.lacking(cluster, rights.TO_PLAN, scope):
        raise CannotRunError(rights.in_words(cannot_read + lacking))
    assessor = await assessor_for(cluster, scope, listers.validate_policies(policies))
    warn_of_policies_not_in_force(assessor)

    lister = WorkloadLister(cluster, scope, lambda _: None, [assessor.policies])
    await lister.read()
    assessor = replace(assessor, tokenless=lister.tokenless_accounts)
    planner = Planner(
        lister.with_pods, lister.scaled_to_zero, lister.tokenless_accounts, arguments.include
    )
    by_title: dict[str, Step] = {}
    for workload in lister.workloads():
        assessment = assessor.assess(workload)
        old = lister.other_revisions(workload) if assessment.resolution.enforced else []
        for step in planner.steps(workload, assessment, old):
            # A Service can route to another's Revision, whose changes show only under that other.
            if step.changes or step.title not in by_title:
                by_title[step.title] = step
    steps = _from_policy(list(by_title.values()), arguments.from_policy, policies)
    await _find_unfinished(cluster, scope, steps, lister)
    steps = [step for step in steps if step.result != "ready"]
    proven, tokenless = set(), lister.tokenless_accounts
    if "unproven" not in arguments.include:
        proven = await _skip_unproven(cluster, scope, steps, tokenless)

    planned = [step for step in steps if step.result == "planned"]
    _warn_where_extensions_may_not_run(planned, policies, lister)
    if any(step.resolution.enforced for step in planned):
        lacking += await rights.lacking(cluster, rights.TO_RESTORE_UNDER_ENFORCE, _WHOLE_CLUSTER)
    problem = await find_operator_problem(cluster, policies)
    return Plan(scope, steps, policies, proven, tokenless, lacking, problem)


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


async def _find_unfinished(
    cluster: Cluster, scope: Scope, steps: Sequence[Step], lister: WorkloadLister
) -> None:
    """Mark as requested each Revision whose pods an earlier run has left unfinished."""
    suspects = [
        step
        for step in steps
        if not step.changes
        and step.title not in lister.scaled_to_zero
        # A write that takes all our annotations off leaves no field manager behind.
        and (step.title in lister.rolled_out or not step.revision.template.ours)
    ]
    names = [step.revision.name for step in suspects]
    found = await deployments.read(cluster, scope, names) if names else {}
    for step in suspects:
        if (deployment := found.get(step.title)) and deployment.waits_for(step.new_values):
            # Pods that simply do not start are the team's concern, unless a rollout wrote to it.
            is_behind = deployment.is_replacing or not deployment.has(step.new_values)
            if is_behind or step.title in lister.rolled_out:
                step.result, step.reasons, step.message = "requested", [], ""


async def _skip_unproven(
    cluster: Cluster, scope: Scope, steps: Sequence[Step], tokenless: Container[str]
) -> set[Setting]:
    """Skip each step for which not even this rollout will bring proof. Returns what is proven."""
    going = [step for step in steps if step.result in ("planned", "requested")]
    idle = [step for step in going if not step.has_pods]
    to_be_tried = settings_among(s.new_values for s in going if s.has_pods)
    if not (doubtful := [step for step in idle if not step.needs_proof_of <= to_be_tried]):
        return set()
    found = None
    with listers.ignoring_forbidden():
        found = await deployments.read(cluster, _WHOLE_CLUSTER)
    if found is None:
        found = await deployments.read(cluster, scope)
    proven = proven_by(found.values(), tokenless)
    for step in doubtful:
        if not step.needs_proof_of <= proven | to_be_tried:
            step.end("skipped", "unproven", UNPROVEN)
    return proven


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
