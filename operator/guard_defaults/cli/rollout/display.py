"""Showing a rollout: its plan, its progress, and how it ended."""

import argparse
import contextlib
import json
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from guard_defaults.api.names import SERVING, Object
from guard_defaults.api.text import printable
from guard_defaults.cli import describing, output
from guard_defaults.cli.output import Word, counted
from guard_defaults.cli.rollout import services
from guard_defaults.cli.rollout.plan import RESULTS, Step


def show_plan(steps: Sequence[Step], file: TextIO) -> None:
    rows = [
        (*step.title.split("/"), Word(step.result), step.message or _changes(step))
        for step in steps
    ]
    output.table([("NAMESPACE", "NAME", "PLAN", "DETAIL"), *rows], file=file)
    output.say(file=file)


@contextlib.contextmanager
def progress(total: int, file: TextIO) -> Iterator[Callable[[Step], None]]:
    """A line for each Service that is done, above a bar if this is a terminal."""
    bar = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(file=file),
        transient=True,
        redirect_stdout=False,
        disable=not output.is_terminal(file),
    )
    task = bar.add_task("", total=total)

    def on_done(step: Step) -> None:
        line = f"{step.title} {step.result}" + (f": {text}" if (text := _outcome(step)) else "")
        style = "red" if step.result == "failed" and not bar.disable else ""
        bar.console.print(Text(printable(line), style), soft_wrap=True)
        bar.advance(task)

    file.flush()
    with contextlib.nullcontext() if bar.disable else bar:
        yield on_done


def show_end(steps: Sequence[Step], arguments: argparse.Namespace, interrupted: bool) -> None:
    counts = _counts(steps)
    failed, left = counts["failed"], counts["planned"]
    if arguments.output == "table":
        file = sys.stdout
        words = {"not started" if word == "planned" else word: n for word, n in counts.items()}
        output.say(f"{output.in_words(counts if arguments.dry_run else words)}.")
    else:
        file = sys.stderr
        show_data(steps, arguments)
    if interrupted:
        output.say("Interrupted. Run the same command again to go on.", file=file)
    elif left and failed >= arguments.max_failures:
        output.say(
            f"Stopped at {counted(failed, 'failure')}. Mend the cause, back the policy out, ",
            f"or go on with --max-failures {failed + 1}.",
            file=file,
        )
    if failed or interrupted:
        # The Ready ones too: a default that broke one Service may have harmed the others.
        ordered = sorted(steps, key=lambda step: step.result != "failed")
        if commands := [command for step in ordered if (command := _way_back(step, arguments))]:
            output.say(file=file)
            output.say("To send traffic back to the Revisions from before:", file=file)
            output.table([[command] for command in commands], indent="  ", file=file)


def show_data(steps: Sequence[Step], arguments: argparse.Namespace) -> None:
    items = [_as_data(step, arguments) for step in steps]
    output.data(arguments.output, {"items": items, "summary": _counts(steps)})


def _counts(steps: Sequence[Step]) -> dict[str, int]:
    return output.tally(RESULTS, [step.result for step in steps])


def _changes(step: Step) -> str:
    return describing.changes_in_words(step.standing.changes)


def _outcome(step: Step) -> str:
    if step.revision and (percent := services.pinned_percent(step.service)):
        return f"{step.revision}, but {percent}% of the traffic stays pinned to other Revisions"
    return step.revision or step.message


def _as_data(step: Step, arguments: argparse.Namespace) -> Object:
    return describing.identity(step.service) | {
        "result": step.result,
        "reasons": step.reasons,
        "message": step.message,
        "changes": describing.changes_as_data(step.standing.changes),
        "revision": step.revision,
        "previousRevision": (step.mark and step.mark.previous) or None,
        "sendTrafficBack": _way_back(step, arguments),
    }


def _way_back(step: Step, arguments: argparse.Namespace) -> str | None:
    traffic = step.mark and services.traffic_back(step.service, step.mark.previous)
    if not traffic:
        return None
    given = {"kubeconfig": arguments.kubeconfig, "context": arguments.context}
    command = ["kubectl", *(f"--{flag}={value}" for flag, value in given.items() if value)]
    namespace, name = step.title.split("/")
    patch = json.dumps({"spec": {"traffic": traffic}}, separators=(",", ":"))
    command += ["patch", f"services.{SERVING}", name, "-n", namespace, "--type=merge", "-p", patch]
    return shlex.join(command)
