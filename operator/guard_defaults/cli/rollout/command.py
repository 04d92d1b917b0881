"""The `rollout` command: make a plan, show it, ask, and carry it out."""

import argparse
import contextlib
import sys
from typing import NamedTuple, TextIO

from rich.console import Console

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.text import quoted
from guard_defaults.cli import connection, output
from guard_defaults.cli.main import INTERRUPTED
from guard_defaults.cli.operator_lease import find_operator_problem
from guard_defaults.cli.output import counted
from guard_defaults.cli.rollout import checks, plan, plan_display, results
from guard_defaults.cli.rollout.execution import Execution
from guard_defaults.cli.rollout.plan import Step
from guard_defaults.cli.rollout.rollback import Rollback
from guard_defaults.cli.scope import assessor_for, scope_of, warn_of_policies_not_in_force
from guard_defaults.cli.shell import Shell
from guard_defaults.cluster import listers
from guard_defaults.cluster.listers import Scope
from guard_defaults.connection.client import Cluster


class _Plan(NamedTuple):
    """All that is read from the cluster before the user is asked."""

    scope: Scope
    steps: list[Step]
    rollback: Rollback
    operator_problem: str | None
    """A warning, if the operator is not running."""


def main(arguments: argparse.Namespace) -> int:
    # A script's unset variable must not widen the rollout to every policy, or every Service.
    for flag in ("from_policy", "selector", "context"):
        if (value := getattr(arguments, flag)) is not None and not value.strip():
            raise CannotRunError(f"--{flag.replace('_', '-')} is empty")
    # With JSON or YAML on standard output, what is meant for people goes to standard error.
    file = sys.stdout if arguments.output == "table" else sys.stderr

    scope, steps, rollback, operator_problem = connection.run(
        arguments, lambda cluster: _make_plan(cluster, arguments, file)
    )
    if steps:
        plan_display.show(steps, arguments.max_failures, file)
    else:
        output.say(f"No Service in {scope} needs a rollout.", file=file)
    if operator_problem:
        output.warning_paragraph(operator_problem)
    if not steps:
        if arguments.output != "table":
            results.show_data(steps, arguments.output, rollback)
        return output.FINE

    if not arguments.dry_run:
        startable = plan.startable(steps, arguments.max_failures)
        total = len(startable) + sum(step.result == "requested" for step in steps)
        if startable and not arguments.yes and not _confirm(startable):
            output.aside("Nothing was changed.")
        elif total:
            try:
                connection.run(arguments, lambda c: _execute(c, arguments, steps, total, file))
            except KeyboardInterrupt:
                output.say(file=file)
                results.show(steps, arguments, rollback, file, interrupted=True)
                return INTERRUPTED
            output.say(file=file)
    results.show(steps, arguments, rollback, file)
    is_incomplete = any(step.result == "failed" or "changed" in step.reasons for step in steps)
    return output.FINDINGS if is_incomplete else output.FINE


async def _make_plan(cluster: Cluster, arguments: argparse.Namespace, file: TextIO) -> _Plan:
    scope = await scope_of(arguments, cluster)
    policy_objects = await listers.policy_objects(cluster)
    policies = listers.validate_policies(policy_objects)
    assessor = await assessor_for(cluster, scope, policies)
    warn_of_policies_not_in_force(assessor)

    from_policy = arguments.from_policy
    with _spinner("Reading the Services"):
        steps = [
            step
            async for obj in listers.deployable_workloads(cluster, scope)
            if (step := plan.step_for(assessor, obj, from_policy, arguments.include))
        ]
        steps.sort(key=lambda step: (step.namespace, step.name))
        await checks.check_plan(cluster, scope, policy_objects, steps)
        await checks.read_previous_revisions(cluster, steps)
    # --from-policy may name a deleted policy, to remove its values. So an unknown name is taken for
    # a typo only if no Service changes.
    is_unknown = from_policy and from_policy not in policies
    if is_unknown and not any(step.compliance.changes for step in steps):
        output.warn(
            f"there is no policy {quoted(from_policy)}, and no Service here has a value from it"
        )
    output.say(f"Context {cluster.context or '(none)'}, server {cluster.server}", file=file)

    # Only under `spec.strict` do the rollback commands include an exemption, which has this field.
    is_strict = any(step.resolution.strict for step in steps)
    has_keep_defaults = is_strict and await listers.crd_has_field(cluster, "keepDefaults")
    rollback = Rollback(Shell.of(arguments), has_keep_defaults, cluster.now)
    return _Plan(scope, steps, rollback, await find_operator_problem(cluster, policy_objects))


def _spinner(text: str) -> contextlib.AbstractContextManager[object]:
    if not output.is_terminal(sys.stderr):
        return contextlib.nullcontext()
    return Console(stderr=True).status(text)


def _confirm(steps: list[Step]) -> bool:
    if not sys.stdin.isatty():
        raise CannotRunError("there is no terminal to ask on; pass --yes, or --dry-run")
    sys.stdout.flush()
    # The warning about lost extensions is above the plan, and may have left the screen by now.
    losing = sum("switches-off" in step.warnings for step in steps)
    loss = f", and switch an extension off for {losing}" if losing else ""
    question = f"Make a new Revision of {counted(len(steps), 'Service')}{loss}? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


async def _execute(
    cluster: Cluster, arguments: argparse.Namespace, steps: list[Step], total: int, file: TextIO
) -> None:
    with results.ProgressDisplay(total, file) as progress:
        await Execution(
            cluster=cluster,
            include=arguments.include,
            batch=arguments.batch,
            max_failures=arguments.max_failures,
            timeout=arguments.timeout,
            wait=arguments.wait,
            on_batch=progress.on_batch,
            on_done=progress.on_done,
        ).run(steps)
