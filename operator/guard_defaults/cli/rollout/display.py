"""Printing a rollout's plan, its progress, and how it ended."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Self, TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from guard_defaults.api.names import Object
from guard_defaults.api.text import printable
from guard_defaults.cli import describing, output
from guard_defaults.cli.output import counted
from guard_defaults.cli.rollout.plan import Step, StepResult
from guard_defaults.flags.rollout import INCLUDABLE

_MOST_NAMES = 10
_RESULTS: tuple[StepResult, ...] = ("ready", "requested", "failed", "planned", "skipped")


def show_plan(steps: Sequence[Step], file: TextIO) -> None:
    """The warnings come last, where they are still on the screen when the user is asked."""
    planned = [step for step in steps if step.result == "planned"]
    running = [step for step in planned if step.has_pods]
    idle = [step for step in planned if not step.has_pods]
    earlier = [step for step in steps if step.result == "requested"]
    _show_group(f"The pods of {counted(len(running), 'Revision')} will be replaced:", running, file)
    _show_group(f"{counted(len(idle), 'Revision')} with no pods will be changed:", idle, file)
    _show_changes(planned, file)
    _show_group("Still waiting for new pods, as after an interrupted run:", earlier, file)

    skipped: defaultdict[str, list[Step]] = defaultdict(list)
    warned: defaultdict[str, list[Step]] = defaultdict(list)
    for step in steps:
        if step.result == "skipped":
            skipped[_outcome(step)].append(step)
        for message in step.warnings.values():
            warned[message].append(step)
    for message, group in skipped.items():
        _show_group(f"{len(group)} skipped: {message}", group, file)
    output.say(file=file)
    for message, group in warned.items():
        output.warning_paragraph(f"{message} ({_titles(group, _MOST_NAMES)})", file)


def show_results(steps: Sequence[Step], form: str, is_dry_run: bool) -> None:
    counts: dict[str, int] = {r: sum(step.result == r for step in steps) for r in _RESULTS}
    if form != "table":
        output.data(form, {"items": list(map(_as_data, steps)), "summary": counts})
    elif steps:
        planned = "planned" if is_dry_run else "not started"
        named = {planned if word == "planned" else word: count for word, count in counts.items()}
        output.say(f"{output.counts_in_words(named)}.")


class ProgressDisplay(contextlib.ExitStack):
    """Prints a line for each Revision that is done, above a progress bar if this is a terminal."""

    def __init__(self, total: int, file: TextIO) -> None:
        super().__init__()
        self._file = file
        self._bar = Progress(
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("waiting for {task.description}", markup=False),
            console=Console(file=file),
            transient=True,
            redirect_stdout=False,
            disable=not output.is_terminal(file),
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        self._file.flush()
        if not self._bar.disable:
            self.enter_context(self._bar)
        return self

    def on_waiting(self, steps: Sequence[Step]) -> None:
        self._bar.update(self._task, description=_titles(steps, 2), refresh=True)

    def on_done(self, steps: Sequence[Step]) -> None:
        for step in steps:
            line = f"{step.title} {step.result}" + (f": {_outcome(step)}" if step.message else "")
            style = "red" if step.result == "failed" and not self._bar.disable else ""
            self._bar.console.print(Text(printable(line), style), soft_wrap=True)
            self._bar.advance(self._task)


def _show_changes(planned: Sequence[Step], file: TextIO) -> None:
    """Each change once. One that not every Revision gets names those that do."""
    steps_by_change: defaultdict[str, list[Step]] = defaultdict(list)
    for step in planned:
        for change in step.changes:
            steps_by_change[describing.change_in_words(change)].append(step)
    if planned:
        output.say(file=file)
        output.say("Changes to annotations:", file=file)
    for words, steps in steps_by_change.items():
        where = f" (only {_titles(steps, _MOST_NAMES)})" if len(steps) < len(planned) else ""
        output.paragraph(words + where, "  ", hanging="  ", file=file)


def _show_group(heading: str, steps: Sequence[Step], file: TextIO) -> None:
    if steps:
        output.say(file=file)
        output.paragraph(heading, hanging="    ", file=file)
        output.paragraph(_titles(steps), "  ", file=file)


def _outcome(step: Step) -> str:
    if step.result == "skipped" and step.reasons[0] in INCLUDABLE:
        return f"{step.message} (to go ahead, add --include {','.join(step.reasons)})"
    return step.message


def _titles(steps: Sequence[Step], most: int | None = None) -> str:
    return output.listing([step.title for step in steps[:most]], len(steps))


def _as_data(step: Step) -> Object:
    return {
        "namespace": step.workload.namespace,
        "name": step.workload.name,
        "kind": step.workload.kind,
        "revision": step.revision.name,
        "result": step.result,
        "reasons": step.reasons,
        "message": step.message,
        "warnings": [{"reason": why, "message": text} for why, text in step.warnings.items()],
        "changes": describing.changes_as_data(step.changes),
    }
