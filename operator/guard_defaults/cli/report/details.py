"""`report NAME`: all that is known of one workload, in the manner of `kubectl describe`."""

from collections.abc import Iterable, Iterator, Sequence

from guard_defaults.api import qpoptions
from guard_defaults.api.text import at_most, quoted
from guard_defaults.cli import describing, output
from guard_defaults.cli.output import StatusWord
from guard_defaults.cli.report.guardians import CONFIG_MAP_PREFIX, Guardian
from guard_defaults.cli.report.rows import Row
from guard_defaults.policy import shorthand
from guard_defaults.policy.record import FromPolicy, Source
from guard_defaults.policy.revisions import Change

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
    guarded = [revision for revision in row.revisions if revision.protection.level == "guarded"]
    if guarded:
        _show_section("Guardian", dict.fromkeys(_describe_guardian(r.guardian) for r in guarded))
    if workload.has_template:
        compliance = row.assessment.compliance
        heading = (
            "Next deploy, with the proposal" if row.assessment_before_proposal else "Next deploy"
        )
        _show_section(heading, _outcome(compliance.decision.refusals, compliance.template_changes))
        for policy, trial in compliance.trials.items():
            outcome = _outcome(trial.decision.refusals, trial.template_changes)
            _show_section(f"Next deploy, if policy {policy} were Enforce", outcome)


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
    cells = [["NAME", "TRAFFIC", "GUARD", "DIFFERS IN"]]
    for revision in row.revisions:
        name, percent, *_ = revision.reachable
        traffic = f"{percent}%" if percent else "tag only"
        keys = ", ".join(at_most(map(describing.short_key, revision.differing_keys or ())))
        cells.append([name, traffic, StatusWord(revision.guard_status), keys or "-"])
    output.table(cells, indent="  ")


def _describe_guardian(guardian: Guardian) -> str:
    if guardian.action == "unknown":
        return "It cannot be read."
    if guardian.name is None and guardian.action == "none":
        return "The cluster has no Guardian CRD, so Guard has no rules."
    if guardian.name is None:
        return "None yet. Guard's default learns and alerts, and creates one from what it learns."

    name = guardian.name
    if guardian.is_config_map:
        name = f"ConfigMap {CONFIG_MAP_PREFIX}{name}"
    whose = "the namespace's" if guardian.is_namespace_wide else "its own"
    rules = f"its {guardian.behaviour.rules} rules"
    if guardian.action == "none":
        return f"{name} ({whose}) does nothing: it applies {rules}, which are absent or not active."
    verb = "blocks" if guardian.action == "block" else "only alerts on"
    return f"{name} ({whose}) {verb} a request that breaks {rules}."


def _outcome(refusals: Sequence[str], changes: Sequence[Change]) -> list[str]:
    if refusals:
        return ["is refused, for the cause below"]
    lines = []
    for change in changes:
        source = f" ({_describe_source(change.after.source)})" if change.after else ""
        lines.append(describing.change_in_words(change) + source)
    return lines or ["changes no value"]
