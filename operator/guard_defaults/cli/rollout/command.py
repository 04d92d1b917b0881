"""The `rollout` command: make a plan, show it, ask, and carry it out."""

import argparse
import contextlib
import sys
from typing import TextIO

from rich.console import Console

from guard_defaults.api.errors import CannotRunError
from guard_defaults.cli import connection, output
from guard_defaults.cli.main import INTERRUPTED
from guard_defaults.cli.output import counted
from guard_defaults.cli.rollout import display, rights
from guard_defaults.cli.rollout.execution import Execution
from guard_defaults.cli.rollout.plan import Step
from guard_defaults.cli.rollout.reading import Plan, make_plan
from guard_defaults.connection.client import Cluster


def main(arguments: argparse.Namespace) -> int:
    # A script's unset variable must not widen the rollout to every policy, or every Service.
    for flag in ("from_policy", "selector", "context"):
        if (value := getattr(arguments, flag)) is not None and not value.strip():
            raise CannotRunError(f"--{flag.replace('_', '-')} is empty")
    # With JSON or YAML on standard output, what is meant for people goes to standard error.
    file = sys.stdout if arguments.output == "table" else sys.stderr

    plan = connection.run(arguments, lambda cluster: _show_plan(cluster, arguments, file))
    planned = [step for step in plan.steps if step.result == "planned"]
    if planned and plan.lacking_rights:
        if not arguments.dry_run:
            raise CannotRunError(rights.in_words(plan.lacking_rights))
        output.warning_paragraph(rights.in_words(plan.lacking_rights))

    advice, is_interrupted = None, False
    total = sum(step.result in ("planned", "requested") for step in plan.steps)
    if total and not arguments.dry_run:
        if planned and not arguments.yes and not _confirm(planned):
            advice = "Nothing was changed."
        else:
            try:
                connection.run(arguments, lambda c: _execute(c, plan, arguments, total, file))
                advice = _advice(plan.steps)
            except KeyboardInterrupt:
                advice, is_interrupted = "Interrupted. Run the same command again to go on.", True
            output.say(file=file)
    display.show_results(plan.steps, arguments.output, arguments.dry_run)
    if advice:
        output.paragraph(advice, file=file)
    if is_interrupted:
        return INTERRUPTED
    is_incomplete = any(step.result == "failed" or "changed" in step.reasons for step in plan.steps)
    return output.FINDINGS if is_incomplete else output.FINE


async def _show_plan(cluster: Cluster, arguments: argparse.Namespace, file: TextIO) -> Plan:
    with contextlib.ExitStack() as spinner:
        if output.is_terminal(sys.stderr):
            spinner.enter_context(Console(stderr=True).status("Reading the Revisions"))
        plan = await make_plan(cluster, arguments)
    output.say(f"Context {cluster.context or '(none)'}, server {cluster.server}", file=file)
    if plan.steps:
        display.show_plan(plan.steps, file)
    else:
        output.say(f"No Revision in {plan.scope} needs a rollout.", file=file)
    if plan.operator_problem:
        output.warning_paragraph(plan.operator_problem)
    return plan


def _confirm(steps: list[Step]) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise CannotRunError("there is no terminal to ask on; pass --yes, or --dry-run")
    sys.stdout.flush()
    losing = sum("switches-off" in step.warnings for step in steps)
    loss = f", and switch an extension off for {losing}" if losing else ""
    question = f"Change {counted(len(steps), 'Revision')} in place{loss}? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


async def _execute(
    cluster: Cluster, plan: Plan, arguments: argparse.Namespace, total: int, file: TextIO
) -> None:
    with display.ProgressDisplay(total, file) as progress:
        await Execution(cluster, plan, arguments, progress).run()


def _advice(steps: list[Step]) -> str | None:
    failed = [step for step in steps if step.result == "failed"]
    sentences = []
    if any(step.result == "planned" for step in steps):
        sentences.append(
            f"Stopped at {counted(len(failed), 'failure')}. Mend the cause and run this again, or "
            f"go on with --max-failures {len(failed) + 1}."
        )
    if any(not step.changes or "not-restored" in step.reasons for step in failed):
        sentences.append(
            "A failed Revision still has its new values. If they are the cause, change or delete "
            "the policy, and run this again with --include switch-off."
        )
    return " ".join(sentences) or None
