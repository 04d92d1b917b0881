"""The match conditions of the webhook entries: the API server calls us only where they hold.

They decide nothing about a policy. They spare us the writes that need no decision, and tell the
writes that may go on while no replica answers from those that must wait for one.
"""

from collections.abc import Collection

from guard_defaults.api import names, qpoptions
from guard_defaults.api.cel import all_of, any_of, literal, negated
from guard_defaults.hooks import Hook
from guard_defaults.knative import TOKEN
from guard_defaults.policy.selectors import OTHER, Selector, Term

# An expression may cost only so much, and one that compares annotations costs by their number.
MAX_ANNOTATIONS = 256
MAX_WATCHED_KEYS = 64

_TEMPLATE = "?spec.?template"
_TEMPLATE_ANNOTATIONS = f"{_TEMPLATE}.?metadata.?annotations"
_ANNOTATIONS = "?metadata.?annotations"
_REVISION_NAME = f"{_TEMPLATE}.?metadata.?name"
_NAMES_ITS_TARGET = "has(target.revisionName) || has(target.configurationName)"
_OPTIONS = literal(r"(?i)^(qpoption|guard)\.knative\.dev/")
# Extensions lower-case their keys by Go's rules, which turn a few letters from outside ASCII into
# plain ones. So any key with such a letter counts as well.
_KEYS_THAT_WE_READ = r"(?i)^(qpoption|guard|guard\.security|features)\.knative\.dev/|[^ -~]"


def _changed(path: str) -> str:
    return f"object.{path} != oldObject.{path}"


def _create_or_update_where(*tests: str) -> str:
    return f"request.operation == 'CREATE' || request.operation == 'UPDATE' && ({any_of(tests)})"


def _changes_keys(path: str, is_watched: str) -> str:
    """An update adds, alters or removes an entry of this map whose `key` passes the test."""
    differs = f"({is_watched}) && {_changed(f'{path}[?key]')}"
    sides = "object", "oldObject"
    return any_of(f"{side}.{path}.orValue({{}}).exists(key, {differs})" for side in sides)


def _sets_annotation(key: str) -> str:
    """The write gives one of the object's own annotations a new value that is not empty."""
    path = f"{_ANNOTATIONS}[?{literal(key)}].orValue('')"
    return f"object.{path} != '' && (oldObject == null || {_changed(path)})"


IS_CREATE = "request.operation == 'CREATE'"

MAY_DEPLOY = _create_or_update_where(_changed(_TEMPLATE), _sets_annotation(names.ROLLOUT))
"""A create, a change of the template, or a request for a new Revision."""

SPEC_CHANGED = _create_or_update_where(_changed("?spec"))
"""A create, or any change of `spec`."""

MAY_PROMOTE = any_of(
    [
        f"{IS_CREATE} && object.?spec.?traffic.orValue([]).exists(target, {_NAMES_ITS_TARGET})",
        f"{IS_CREATE} && object.{_REVISION_NAME}.hasValue()",
        f"oldObject != null && ({_changed('?spec.?traffic')} || {_changed(_REVISION_NAME)})",
    ]
)
"""The write may send traffic to a Revision that exists: by a target, or by the template's name."""

SETS_KNATIVE_ROLLOUT = _sets_annotation(names.KNATIVE_ROLLOUT)
"""The write sets or changes Knative's own note of a gradual rollout."""

MISPLACES_OPTION = all_of(
    ["request.operation == 'UPDATE'", _changes_keys(_ANNOTATIONS, f"key.matches({_OPTIONS})")]
)
"""An update changes a qpoption or a shorthand on the object's own metadata, where none belongs."""

ANNOTATIONS_CHANGED = _create_or_update_where(_changed(_ANNOTATIONS))
"""A create, or a change of the object's own annotations."""

KNATIVE_LABELS_CHANGED = all_of(
    [
        "request.operation == 'UPDATE'",
        _changes_keys("?metadata.?labels", f"key.startsWith('{names.SERVING}/')"),
    ]
)
"""An update changes one of the object's labels under `serving.knative.dev/`."""

BY_ROLLOUT = (
    f"request.?options.?fieldManager.orValue('') == {literal(names.ROLLOUT_MANAGER)} && "
    f"authorizer.group({literal(names.GROUP)}).resource({literal(names.PLURAL)})"
    ".check('update').allowed()"
)
"""The write comes from `guard-defaults rollout`, run by someone who could change the policy too."""

PROBE_DRY_RUN = f"request.?dryRun.orValue(false) && request.name == {literal(names.LEASE)}"
"""A dry run on the operator's Lease, by which the leader tests the webhooks."""


def by_user(name: str) -> str:
    """The request comes from this user."""
    return f"request.userInfo.?username.orValue('') == {literal(name)}"


def write_for(hook: Hook) -> str:
    """A write that the hook asks for. Its selector may match the new or the stored object."""
    tests = [
        f"request.resource.resource == {literal(hook.resource)}",
        f"request.operation in {literal(sorted(hook.operations))}",
    ]
    if hook.version:
        tests.append(f"request.resource.version == {literal(hook.version)}")
    if hook.selector.terms:
        sides = "object", "oldObject"
        matches = {side: _selects(hook.selector, f"{side}.?metadata.?labels") for side in sides}
        tests.append(any_of(f"{side} != null && {test}" for side, test in matches.items()))
    return all_of(tests)


def fix_to_settled_template(enforced: Collection[str], policy_keys: Collection[str]) -> str:
    """An update of a settled template that changes nothing which a policy reads or writes.

    Such a write, like a new image, keeps its values even if no replica sees it. `policy_keys` are
    the keys of all policies' `templateAnnotations`.
    """
    is_watched = f"key.matches({literal(_KEYS_THAT_WE_READ)})"
    if len(policy_keys) > MAX_WATCHED_KEYS:
        is_watched = "true"
    elif policy_keys:
        is_watched += f" || key in {literal(sorted(policy_keys))}"
    changes = [
        _sets_annotation(names.ROLLOUT),
        _changes_keys(_TEMPLATE_ANNOTATIONS, is_watched),
        _changed(f"{_TEMPLATE}.?spec.?serviceAccountName"),
        _changed(f"{_TEMPLATE}.?spec.?{TOKEN}"),
    ]
    return all_of(
        [
            "request.operation == 'UPDATE'",
            f"size(object.{_TEMPLATE_ANNOTATIONS}.orValue({{}})) <= {MAX_ANNOTATIONS}",
            _is_settled(f"oldObject.{_TEMPLATE_ANNOTATIONS}", enforced),
            negated(any_of(changes)),
        ]
    )


def settled_revision(enforced: Collection[str]) -> str:
    """A Revision that has brought its values along from its template."""
    return _is_settled(f"object.{_ANNOTATIONS}", enforced)


def _is_settled(annotations: str, enforced: Collection[str]) -> str:
    """The annotations have our record, and switch on each extension that any policy enforces.

    `enforced` holds the `-activate` keys of those extensions.
    """
    wanted = dict.fromkeys(sorted(enforced), qpoptions.ENABLE) | {**qpoptions.required_by(enforced)}
    return all_of(
        [
            f"size({annotations}.orValue({{}})) <= {MAX_ANNOTATIONS}",
            f"{annotations}[?{literal(names.RECORD)}].hasValue()",
            *(
                f"{annotations}[?{literal(key)}].orValue('').lowerAscii() == {literal(value)}"
                for key, value in wanted.items()
            ),
        ]
    )


def _selects(selector: Selector, labels: str) -> str:
    """A test that the selector matches. `labels` is an expression for a map, or an optional map."""
    return all_of(_term_holds(term, labels) for term in selector.terms)


def _term_holds(term: Term, labels: str) -> str:
    label = f"{labels}[?{literal(term.key)}]"
    if term.values:
        test = f"{label}.orValue({literal(OTHER)}) in {literal(sorted(term.values))}"
    else:
        test = f"{label}.hasValue()"
    return test if term.operator in ("In", "Exists") else negated(test)
