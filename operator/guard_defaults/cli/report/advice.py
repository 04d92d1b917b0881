"""The part of the report below the table: each cause once, with its workloads and its remedy."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from guard_defaults.cli import output
from guard_defaults.cli.report import shell
from guard_defaults.cli.report.causes import Cause, Urgency
from guard_defaults.cli.report.diagnosis import Diagnosis

_MOST_NAMES = 5
_MOST_FACTS = 6
_MOST_SCRIPTS = 3
_INDENT = "   "

_T = TypeVar("_T")


@dataclass
class _Occurrences:
    """The workloads that have one cause. Only the first few particulars are kept."""

    count: int = 0
    names: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    scripts: list[Sequence[shell.Command]] = field(default_factory=list)
    """The commands of each workload."""


class Advice:
    """Groups the diagnoses of many workloads by cause."""

    def __init__(self) -> None:
        self._causes: defaultdict[Cause, _Occurrences] = defaultdict(_Occurrences)

    def add(self, title: str, diagnosis: Diagnosis) -> None:
        if diagnosis.cause.urgency == Urgency.NONE:
            return
        occurrences = self._causes[diagnosis.cause]
        occurrences.count += 1
        _keep_first(occurrences.names, [title], _MOST_NAMES)
        # One more than is shown is kept, to know that there are more.
        _keep_first(occurrences.facts, diagnosis.facts, _MOST_FACTS + 1)
        if diagnosis.commands:
            _keep_first(occurrences.scripts, [diagnosis.commands], _MOST_SCRIPTS + 1)

    def show(self, heading: str) -> None:
        """Print the causes that need fixing, numbered, and then those that an admin allowed."""
        # The rollout of Revisions that have pods tries the values for the idle ones too.
        running = self._causes.get(Cause.NEEDS_ROLLOUT)
        if running and (idle := self._causes.pop(Cause.NEEDS_ROLLOUT_WHILE_IDLE, None)):
            running.count += idle.count
            running.names = sorted([*running.names, *idle.names])[:_MOST_NAMES]
        ordered = [cause for cause in Cause if cause in self._causes]
        ordered.sort(key=lambda cause: (cause.urgency, -self._causes[cause].count))
        to_fix = [cause for cause in ordered if cause.urgency != Urgency.ALLOWED]
        if to_fix:
            output.say()
            output.say(heading)
        for number, cause in enumerate(to_fix, 1):
            label = cause.label[0].upper() + cause.label[1:]
            self._show_cause(f"{number}. {label}", cause)
        for cause in ordered[len(to_fix) :]:
            self._show_cause(f"Allowed: {cause.label}", cause)

    def _show_cause(self, heading: str, cause: Cause) -> None:
        occurrences = self._causes[cause]
        heading += f" ({output.counted(occurrences.count, 'workload')})"
        if cause.urgency != Urgency.WHOLE_CLUSTER:
            heading += f": {output.listing(occurrences.names, occurrences.count)}"
        output.say()
        output.paragraph(heading, hanging=_INDENT)
        output.paragraph(cause.remedy, _INDENT)
        for fact in occurrences.facts[:_MOST_FACTS]:
            output.paragraph(f"- {fact}", _INDENT, hanging="  ")
        if len(occurrences.facts) > _MOST_FACTS:
            output.say(f"{_INDENT}- and more, which are not shown")
        for script in occurrences.scripts[:_MOST_SCRIPTS]:
            for command in script:
                shell.show(command, f"{_INDENT}  ")
        if len(occurrences.scripts) > _MOST_SCRIPTS:
            output.say(f"{_INDENT}  # then report again, for the others")


def _keep_first(kept: list[_T], values: Iterable[_T], limit: int) -> None:
    """Append the values that are new, until there are `limit`."""
    for value in values:
        if len(kept) < limit and value not in kept:
            kept.append(value)
