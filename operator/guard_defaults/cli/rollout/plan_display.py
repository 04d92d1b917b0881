"""Printing a rollout's plan: each change once, and the skipped Services grouped by reason."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TextIO

from guard_defaults.api.names import ROLLOUT
from guard_defaults.api.text import at_most
from guard_defaults.cli import describing, output
from guard_defaults.cli.output import StatusWord, counted
from guard_defaults.cli.rollout import plan
from guard_defaults.cli.rollout.plan import Step
from guard_defaults.flags.rollout import INCLUDABLE

_MOST_NAMES_IN_A_WARNING = 10

# In the order in which they are printed: first those that --include overrides.
_SKIP_REASONS = {
    "tags": "an image has no digest, so a new Revision could ship new code",
    "split-traffic": "traffic is pinned to a Revision, and would stay there",
    "unready": "not Ready",
    "exempt": "exempt, and a new Revision would switch an extension on or off",
    "violating": "a policy refuses the next deploy, until the template is edited",
    "named-revision": "the template names its Revision, so it must be deployed with a new name",
    "configuration": f"for a Configuration, change the annotation {ROLLOUT}",
}


def show(steps: Sequence[Step], max_failures: int, file: TextIO) -> None:
    losses, warnings = _group_warnings(steps, max_failures)
    # That an extension such as Security-Guard is switched off is said first. The other warnings
    # come last, where they are still on the screen when the user is asked to confirm.
    _show_warnings(losses, file)
    _show_changes([step for step in steps if step.result == "planned"], file)
    _show_earlier_runs([step for step in steps if step.from_earlier_run], file)
    for reason, explanation in _SKIP_REASONS.items():
        skipped = [step for step in steps if step.result == "skipped" and reason in step.reasons]
        if skipped:
            _show_skipped(skipped, reason, explanation, file)
    if warnings:
        output.say(file=file)
        _show_warnings(warnings, file)
    output.say(file=file)


def titles(steps: Sequence[Step], most: int | None = None) -> str:
    return output.listing([step.title for step in steps[:most]], len(steps))


def _show_changes(planned: Sequence[Step], file: TextIO) -> None:
    """The planned Services, and then the changes, grouped by the Services that they go to."""
    if not planned:
        return
    steps_by_change: defaultdict[str, list[Step]] = defaultdict(list)
    for step in planned:
        for change in step.compliance.changes:
            steps_by_change[describing.change_in_words(change)].append(step)
    changes_by_steps: defaultdict[tuple[Step, ...], list[str]] = defaultdict(list)
    for words, steps in steps_by_change.items():
        changes_by_steps[tuple(steps)].append(words)

    output.say(file=file)
    each = "one new Revision" if len(planned) == 1 else "a new Revision each"
    output.say(f"{counted(len(planned), 'Service gets', 'Services get')} {each}:", file=file)
    output.paragraph(titles(planned), "  ", file=file)
    for group in sorted(changes_by_steps, key=len, reverse=True):
        output.say(file=file)
        output.paragraph(f"{_name_group(group, planned)}:", hanging="    ", file=file)
        for words in changes_by_steps[group]:
            output.paragraph(words, "  ", hanging="  ", file=file)


def _name_group(group: Sequence[Step], planned: Sequence[Step]) -> str:
    """Names some of the planned Services, or else those left out if they are fewer."""
    members = set(group)
    others = [step for step in planned if step not in members]
    if not others:
        return "In its template" if len(planned) == 1 else "In all their templates"
    if len(others) < len(group):
        return f"In all but {titles(others)}"
    return f"In {titles(group)}"


def _show_earlier_runs(steps: Sequence[Step], file: TextIO) -> None:
    if pending := [step for step in steps if step.result == "requested"]:
        output.say(file=file)
        output.say("Waiting for a Revision that an earlier run requested:", file=file)
        output.paragraph(titles(pending), "  ", file=file)
    if failed := [step for step in steps if step.result == "failed"]:
        output.say(file=file)
        for step in failed:
            output.say(f"{step.title} ", StatusWord("failed"), f" {step.message}", file=file)


def _show_skipped(steps: Sequence[Step], reason: str, explanation: str, file: TextIO) -> None:
    output.say(file=file)
    first, *others = output.wrapped(f"{len(steps)} skipped: {explanation}.", hanging="  ")
    before, _, after = first.partition("skipped")
    output.say(before, StatusWord("skipped"), after, file=file)
    for line in others:
        output.say(line, file=file)
    output.paragraph(
        ", ".join(_title_with_other_reasons(s, reason) for s in steps), "  ", file=file
    )
    if reason == "violating":
        refusals = (refusal for step in steps for refusal in step.compliance.decision.refusals)
        for refusal in at_most(dict.fromkeys(refusals)):
            output.paragraph(f"- {refusal}", "  ", hanging="  ", file=file)
    if reason in INCLUDABLE:
        them = "it" if len(steps) == 1 else "them"
        output.say(f"  To include {them}, add --include {reason}", file=file)


def _title_with_other_reasons(step: Step, reason: str) -> str:
    """A Service that is skipped for two reasons needs both to be included."""
    others = [other for other in step.reasons if other != reason]
    return f"{step.title} (also {', '.join(others)})" if others else step.title


def _group_warnings(
    steps: Sequence[Step], max_failures: int
) -> tuple[dict[str, list[Step]], dict[str, list[Step]]]:
    """The steps that have each message: first for lost extensions, then for all else."""
    startable = set(plan.startable(steps, max_failures))
    losses: defaultdict[str, list[Step]] = defaultdict(list)
    others: defaultdict[str, list[Step]] = defaultdict(list)
    for step in steps:
        for reason, message in step.warnings.items():
            group = losses if reason == "switches-off" else others
            group[message].append(step)
        if step.result == "planned" and step not in startable:
            others["an earlier failure in the same namespace holds these back"].append(step)
    return losses, others


def _show_warnings(steps_by_message: dict[str, list[Step]], file: TextIO) -> None:
    for message, steps in steps_by_message.items():
        # A message about prerequisites has one sentence for each thing to fix.
        first, *others = message.split(". ")
        output.warning_paragraph(f"{first} ({titles(steps, _MOST_NAMES_IN_A_WARNING)})", file)
        for sentence in others:
            output.paragraph(f"Also: {sentence}", "  ", hanging="  ", file=file)
