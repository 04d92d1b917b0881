"""A preview in words: why each annotation has its value, and what each policy does or why not."""

from collections.abc import Iterator

from guard_defaults import knative
from guard_defaults.api import qpoptions
from guard_defaults.api.names import POD_INFO
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import changed_paths, put
from guard_defaults.cli import output
from guard_defaults.cli.files.shapes import name_of
from guard_defaults.cli.findings import HANGING, print_finding
from guard_defaults.cli.preview.simulation import Preview
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.policy.decision import decide
from guard_defaults.policy.normalized import same_value
from guard_defaults.policy.ownership import StoredTemplate, tool_of
from guard_defaults.policy.policies import Policy, Resolution
from guard_defaults.policy.record import Entry, FromAnnotation
from guard_defaults.policy.selectors import Labels

_INDENT = "  "


def title(result: Preview) -> str:
    document = result.subject.document
    return f"{document.kind} {result.review.namespace}/{name_of(document.object)}"


def show(assessor: Assessor, result: Preview) -> None:
    """Print a heading, then the annotations, the policies, and last any warning or refusal."""
    subject, review = result.subject, result.review
    update = "deployed" if subject.is_workload else "updated"
    outcome = "refused" if result.refusal else update if review.old else "created"
    place = f"{subject.document.file}:{subject.document.line}"
    output.paragraph(f"{title(result)} ({place}) would be {outcome}", hanging=HANGING)
    if exclusion := assessor.exclusion(review.namespace):
        _say(f"no policy applies: {exclusion}")
    elif (resolution := result.resolution) and result.revision:
        if subject.is_workload and (tool := tool_of(review.object)):
            _say(f"{tool} owns the template, which is stored as written; its Revisions get:")
        for annotation, reasons in _annotations(result, resolution, result.revision):
            _say(annotation)
            output.paragraph("; ".join(reasons), _INDENT + HANGING)
        for line in _policies(assessor, result, resolution):
            _say(line)
    for path in _paths_changed_by_hooks(result):
        _say(f"a hook changes {path}")
    for warning in result.review.warnings:
        print_finding("warning", warning, indent=_INDENT)
    # `spec.strict` refuses each Revision on a line of its own.
    for refusal in result.refusal.split("\n") if result.refusal else ():
        print_finding("refused", refusal, indent=_INDENT)


def _say(text: str) -> None:
    output.paragraph(text, _INDENT, HANGING)


def _annotations(
    result: Preview, resolution: Resolution, revision: StoredTemplate
) -> Iterator[tuple[str, list[str]]]:
    """Each annotation that the Revision would have, with the reasons."""
    requested = knative.pod_template_of(result.request).annotations
    violations = {v.found[0]: v for v in decide(resolution, revision.users).violations if v.found}
    for key, value in sorted(revision.values.items()):
        ours = revision.ours.get(key)
        if ours:
            reasons = [_origin(key, ours, resolution)]
        elif key in violations:
            wanted = violations[key].wanted
            rule = "allows no such option" if wanted is None else f"enforces {quoted(wanted)}"
            reasons = [f"your own value; {violations[key].policy} {rule}"]
        else:
            reasons = ["your own value stays" if requested.get(key) == value else "set by a hook"]
        if key not in violations:
            source = ours.source if ours else ""
            reasons += _rivals(qpoptions.option_of(key) or key, value, source, resolution)
        yield f"{key}: {quoted(value, 60)}", reasons


def _origin(key: str, entry: Entry, resolution: Resolution) -> str:
    if isinstance(entry.source, FromAnnotation):
        return f"from your annotation {entry.source}"
    if entry.source not in (policy.name for policy in resolution.matched):
        return f"kept from {entry.source}, which is not in force here"
    needed = ", as an extension needs it" if key == POD_INFO else ""
    return f"set by {_with_mode_and_priority(_as_written(entry.source, resolution))}{needed}"


def _rivals(key: str, value: str, source: str, resolution: Resolution) -> Iterator[str]:
    """What each policy other than `source` would have set this key to, and why it did not."""
    winner = resolution.winners.get(key)
    for policy in resolution.matched:
        if policy is resolution.hidden_by:
            return
        if not policy.writes or key not in policy.annotations or policy.name == source:
            continue
        wanted = policy.annotations[key]
        if same_value(key, wanted, value):
            yield f"{policy.name} agrees"
        elif winner is None or winner.name == policy.name:
            yield f"{_with_mode_and_priority(policy)} would set {quoted(wanted)}"
        else:
            cause = _why_lost(policy, _as_written(winner.name, resolution))
            yield f"{policy.name} would set {quoted(wanted)}, but {cause}"


def _why_lost(loser: Policy, winner: Policy) -> str:
    if winner.priority != loser.priority:
        return "has a lower priority"
    return "Enforce beats Default" if winner.mode != loser.mode else "its name sorts later"


def _policies(assessor: Assessor, result: Preview, resolution: Resolution) -> Iterator[str]:
    """A line for each policy, unless setting annotations is all that it does here."""
    namespace_labels = assessor.labels(result.review.namespace)
    # A Revision is selected by its Configuration's labels, which are not at hand here.
    own_labels = None if result.subject.is_revision else knative.labels_of(result.review.object)
    workload = f"{result.review.namespace}/{knative.workload_name(result.review.object)}"
    for policy in assessor.policies.policies:
        if policy not in resolution.matched:
            cause = _why_unmatched(policy, namespace_labels, own_labels, workload)
            yield f"policy {policy.name} does not match: {cause}"
        elif role := _role(policy, resolution):
            yield f"policy {policy.name} {role}"
    for name, cause in assessor.not_in_force.items():
        yield f"policy {name} {cause}"
    if not assessor.policies.policies and not assessor.not_in_force:
        yield "there is no policy"


def _why_unmatched(policy: Policy, namespace: Labels, own: Labels | None, workload: str) -> str:
    for field, selector, labels in (
        ("namespaceSelector", policy.namespaces, namespace),
        ("objectSelector", policy.objects, own),
    ):
        if labels is not None and (term := selector.unmet(labels)):
            actual = quoted(labels[term.key]) if term.key in labels else "absent"
            return f"its {field} asks for {term}, and the label is {actual}"
    if policy.workloads and workload not in policy.workloads:
        return f"its workloads do not name {workload}"
    return "its objectSelector does not select this Revision's Configuration"


def _role(policy: Policy, resolution: Resolution) -> str | None:
    """What a policy that matches does, other than set annotations."""
    if policy is resolution.hidden_by or policy is resolution.relaxed_by:
        return _exemption(policy)
    exemption = resolution.exemption_from(policy)
    if exemption and exemption.keep_defaults and policy.writes:
        relaxed = f"acts as Default here, because of {_with_mode_and_priority(exemption)}"
        return relaxed if policy.mode == "Enforce" else None
    if exemption:
        return f"does not apply, because of {_with_mode_and_priority(exemption)}"
    if policy.mode == "Audit":
        return "only audits, and changes nothing"
    if policy.strict:
        return "is strict: no options of your own, and no new traffic to a Revision that breaks it"
    return None


def _exemption(policy: Policy) -> str:
    covered = f"every policy of priority {policy.priority} or lower"
    text = f"exempts it from {covered}"
    if policy.keep_defaults:
        text = f"keeps its defaults, but lets it opt out of {covered}"
    if policy.expires:
        text += f" until {policy.expires.isoformat().replace('+00:00', 'Z')}"
    return policy.with_contact(f"{text}: {policy.reason}" if policy.reason else text)


def _as_written(name: str, resolution: Resolution) -> Policy:
    """The policy with its own mode. In `winners`, keepDefaults turns Enforce into Default."""
    return next(policy for policy in resolution.matched if policy.name == name)


def _with_mode_and_priority(policy: Policy) -> str:
    return f"{policy.name} ({policy.mode}, priority {policy.priority})"


def _paths_changed_by_hooks(result: Preview) -> Iterator[str]:
    """The changed fields, without those that the built-in logic may have changed."""
    before, after = result.request, result.review.object
    if result.subject.has_pod:
        # The built-in logic edits only the annotations of a template or a Revision.
        ours = (
            *(knative.TEMPLATE if result.subject.is_workload else ()),
            "metadata",
            "annotations",
        )
        before, after = put(before, ours, {}), put(after, ours, {})
    yield from map(".".join, changed_paths(before, after))
