"""`report NAME`: all that is known of one workload, in the manner of `kubectl describe`."""

from collections.abc import Iterable, Iterator

from guard_defaults.api import qpoptions
from guard_defaults.api.text import at_most, quoted
from guard_defaults.cli import describing, output
from guard_defaults.cli.output import StatusWord
from guard_defaults.cli.report.guardians import CONFIG_MAP_PREFIX
from guard_defaults.cli.report.rows import Row
from guard_defaults.coverage.compliance import Compliance
from guard_defaults.policy import shorthand
from guard_defaults.policy.record import FromPolicy, Source
from guard_defaults.policy.revisions import changes_between

_LONGEST_VALUE = 1024
_MOST_LINES = 200


def show(row: Row) -> None:
    workload = row.workload
    output.say(
        f"{workload.kind} {workload.namespace}/{workload.name}: ", StatusWord(row.guard_status)
    )
    _show_section("Policies", _policies(row))
    _show_section("Template", _values(row))
    _show_revisions(row)
    if workload.has_template:
        compliance, has_proposal = row.assessment.compliance, row.assessment_before_proposal
        heading = "Next deploy, with the proposal" if has_proposal else "Next deploy"
        _show_section(heading, _next_deploy(row, compliance))
        for policy, trial in compliance.trials.items():
            _show_section(f"Next deploy, if policy {policy} were Enforce", _next_deploy(row, trial))


def _show_section(heading: str, lines: Iterable[str]) -> None:
    output.say()
    output.say(f"{heading}:")
    for line in at_most(lines, _MOST_LINES) or ["none"]:
        output.paragraph(line, "  ", hanging="  ")


def _policies(row: Row) -> Iterator[str]:
    assessment = row.assessment
    if assessment.exclusion:
        yield f"none, since {assessment.exclusion}"
    for policy in assessment.resolution.matched:
        traits = [policy.mode, f"priority {policy.priority}"]
        if policy.mode == "Enforce" and not policy.strict:
            traits.append("not strict")
        if policy.mode == "Exempt" and not policy.keep_defaults:
            traits.append("drops the defaults")
        contact = f", contact {policy.contact}" if policy.contact else ""
        yield f"{policy.name} ({', '.join(traits)}){contact}"
    if (exemption := assessment.resolution.exemption) and not row.is_exception:
        yield f"{exemption.name} does not free it from Guard, which a higher priority asks for."


def _values(row: Row) -> Iterator[str]:
    """The annotations that a policy or a queue-proxy extension cares about, and who set them."""
    stored, resolution = row.workload.stored, row.assessment.resolution
    if row.workload.tool:
        yield (
            f"The template is stored as it was written, because {row.workload.tool} owns it and "
            "would object to a change. Each Revision gets the policies' values when it is created."
        )
    elif resolution.wanted and row.workload.has_template and not stored.ours:
        yield "It has no value from a policy, so its deploys fail while the operator is down."
    for key, entry in stored.ours.items():
        yield f"{key}: {quoted(entry.value, _LONGEST_VALUE)} ({_describe_source(entry.source)})"
    for key, value in sorted(stored.users.annotations.items()):
        option = qpoptions.option_of(key) or key
        is_shorthand = key.lower().startswith(shorthand.PREFIX)
        if not (qpoptions.is_for_extensions(key) or is_shorthand or key in resolution.wanted):
            continue
        whose = "its own"
        if resolution.wanted.get(option, value) != value:
            whose += f"; the policies have {quoted(resolution.wanted[option])}"
        yield f"{key}: {quoted(value, _LONGEST_VALUE)} ({whose})"


def _describe_source(source: Source) -> str:
    return f"policy {source}" if isinstance(source, FromPolicy) else f"its own annotation {source}"


def _show_revisions(row: Row) -> None:
    if not row.revisions:
        _show_section("Revisions in use", [])
        return
    output.say()
    output.say("Revisions in use:")
    cells = [["NAME", "TRAFFIC", "GUARD", "GUARDIAN", "DIFFERS IN"]]
    for revision in row.revisions:
        name, percent, *_ = revision.reachable
        traffic = f"{percent}%" if percent else "tag only"
        keys = ", ".join(at_most(map(describing.short_key, revision.differing_keys or ())))
        status, guardian = StatusWord(revision.guard_status), revision.guardian.name
        if guardian and revision.guardian.is_config_map:
            guardian = f"configmap/{CONFIG_MAP_PREFIX}{guardian}"
        cells.append([name, traffic, status, guardian or "-", keys or "-"])
    output.table(cells, indent="  ")


def _next_deploy(row: Row, compliance: Compliance) -> list[str]:
    if compliance.decision.refusals:
        return ["is refused"]
    # The newest Revision has values that its template lacks after a rollout, or if a tool owns it.
    newest, decision = row.workload.newest, compliance.decision
    before = {**row.workload.stored.ours, **(newest.template.ours if newest else {})}
    by_key = {
        change.key: change
        for change in [*changes_between(before, decision.added), *compliance.template_changes]
    }
    # A value that the team has pinned is no longer ours, but stays.
    changes = [each for key, each in by_key.items() if each.after or key not in decision.values]
    lines = []
    for change in changes:
        source = f" ({_describe_source(change.after.source)})" if change.after else ""
        lines.append(describing.change_in_words(change) + source)
    return lines or ["changes no value"]
