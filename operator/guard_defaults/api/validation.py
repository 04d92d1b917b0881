"""Validating the spec of a GuardDefaults, for the webhook, the status and the command line.

It looks at one spec by itself. The CRD refuses the same errors with CEL (see hack/crd/), and
shares the messages below. The warnings are in `pitfalls`.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from difflib import get_close_matches
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from guard_defaults.api import models, pitfalls, qpoptions, rules
from guard_defaults.api.models import GUARD_FIELDS, LabelSelector, Spec
from guard_defaults.api.names import Object
from guard_defaults.api.text import printable, quoted

SETS_NOTHING = "the policy sets nothing; give guard, qpoptions or templateAnnotations"
EXEMPT_SETS = "an Exempt policy sets nothing; remove guard, qpoptions and templateAnnotations"
EXEMPTS_EVERYTHING = (
    "an Exempt policy must say whom it is for; give workloads, or a namespaceSelector or "
    "objectSelector that is not empty"
)
NEEDS_VALUES = "In and NotIn need at least one value; Exists and DoesNotExist take none"
ONLY_EXEMPT = "only an Exempt policy can expire; remove expires"
ONLY_EXEMPT_KEEPS = "only an Exempt policy can keep defaults; remove keepDefaults"
ONLY_ENFORCE = "only an Enforce or Audit policy can be strict; remove strict"

# The maps, whose keys Kubernetes writes in brackets in a field path. Some are not in a policy,
# because the command line also reports Findings about Knative's objects.
_MAP_FIELDS = (
    "annotations",
    "labels",
    "matchLabels",
    "nodeSelector",
    "qpoptions",
    "templateAnnotations",
)
_FIELD_NAMES = [
    field.alias or name
    for model in (Spec, models.Guard, LabelSelector, models.Expression, models.RequiredAPI)
    for name, field in model.model_fields.items()
]
_LONGEST_PATH = 400
# Finding the field that was meant takes long, and a file can hold any number of unknown ones.
_MOST_SHAPE_ERRORS = 1000

Path = tuple[str | int, ...]


class Finding(NamedTuple):
    """An error or a warning about one field."""

    path: Path
    message: str

    @property
    def field(self) -> str:
        """The path as Kubernetes writes it: `spec.qpoptions[guard-activate]`."""
        text, parent = "", None
        for step in self.path:
            in_brackets = isinstance(step, int) or parent in _MAP_FIELDS
            text += f"[{step}]" if in_brackets else f".{step}"
            parent = step
        return printable(text.removeprefix(".")[:_LONGEST_PATH])

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class ValidationResult(NamedTuple):
    """A spec, parsed, with all that was found in it."""

    spec: Spec | None
    """None if there are errors."""
    errors: Sequence[Finding]
    warnings: Sequence[Finding]


def validate(raw: object) -> ValidationResult:
    """Every error and warning in the `spec` of a GuardDefaults, given as parsed JSON or YAML."""
    if not isinstance(raw, dict):
        return ValidationResult(None, [Finding(("spec",), "is required, as a mapping")], [])
    spec, errors = _parse_leniently(as_stored(raw))
    # After an error, the spec may lack something only because the faulty fields were dropped.
    if not errors:
        errors += _omissions(spec)
    errors += _errors(spec)

    faulty = {error.path for error in errors}
    warnings = [Finding(path, text) for path, text in pitfalls.warnings(spec) if path not in faulty]
    return ValidationResult(None if errors else spec, errors, warnings)


def selector_errors(selector: LabelSelector, path: Path) -> Iterator[Finding]:
    """What Kubernetes would refuse in the label selector at this path."""
    for key in selector.match_labels:
        yield from check(rules.LABEL_KEY, key, (*path, "matchLabels", key))
    for index, expression in enumerate(selector.match_expressions):
        expression_path = (*path, "matchExpressions", index)
        yield from check(rules.LABEL_KEY, expression.key, (*expression_path, "key"))
        if bool(expression.values) != (expression.operator in ("In", "NotIn")):
            yield Finding((*expression_path, "values"), NEEDS_VALUES)


def set_twice(field: str) -> str:
    """The error for a qpoption that contradicts this field of `guard`."""
    return f"differs from guard.{field}, which sets the same option; keep one of them"


def as_stored(value: Any) -> Any:
    """The value as the API server validates it: with string keys, and without null fields."""
    if isinstance(value, dict):
        return {str(key): as_stored(item) for key, item in value.items() if item is not None}
    return [as_stored(item) for item in value] if isinstance(value, list) else value


def _parse_leniently(raw: Object) -> tuple[Spec, list[Finding]]:
    """Parse a spec without the fields of the wrong shape, so that the rest is still checked.

    Those fields are removed from `raw`, and each gets an error.
    """
    try:
        return Spec.model_validate(raw), []
    except ValidationError as invalid:
        errors = invalid.errors()
    for error in errors:
        field, *inner_path = error["loc"] or ("",)
        value = raw.get(str(field))
        if inner_path and isinstance(value, dict):
            value.pop(inner_path[0], None)
        else:
            raw.pop(str(field), None)
    shown = errors[:_MOST_SHAPE_ERRORS]
    findings = [Finding(("spec", *error["loc"]), reworded(error)) for error in shown]
    try:
        return Spec.model_validate(raw), findings
    except ValidationError:
        return Spec(), findings


def reworded(error: ErrorDetails) -> str:
    """One of Pydantic's errors, in the words of someone who writes YAML."""
    limits = error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden":
            close = get_close_matches(str(error["loc"][-1])[:_LONGEST_PATH], _FIELD_NAMES, n=1)
            return f'unknown field; did you mean "{close[0]}"?' if close else "unknown field"
        case "missing":
            return "is required"
        case _ if error["input"] is None:
            return "is empty; remove it"
        case "string_type" if not isinstance(error["input"], dict | list):
            return "must be a string; put the value in quotes"
        case "bool_type":
            return "must be true or false, without quotes"
        case "int_type":
            return "must be a whole number, without quotes"
        case "model_type" | "dict_type":
            return "must be a mapping"
        case "too_short":
            return "must not be empty"
        case "too_long":
            return f"has more than {limits['max_length']} entries"
        case "string_too_long":
            return f"has more than {limits['max_length']} characters"
        case "string_pattern_mismatch":
            return f"{quoted(error['input'])} must match {limits['pattern']}"
    return error["msg"].replace("Input should be", "must be").replace("a valid list", "a list")


def check(checks: Iterable[rules.Rule], text: str, path: Path) -> Iterator[Finding]:
    """An error at this path for the first rule that the text breaks, if it breaks one."""
    if broken := rules.first_broken(checks, text):
        yield Finding(path, f"{quoted(text)} {broken.message}")


def _omissions(spec: Spec) -> Iterator[Finding]:
    """An error if the spec lacks what its mode needs."""
    if spec.mode != "Exempt":
        if not spec.annotations():
            yield Finding(("spec",), SETS_NOTHING)
    elif not spec.workloads and spec.namespace_selector.is_empty and spec.object_selector.is_empty:
        yield Finding(("spec",), EXEMPTS_EVERYTHING)


def _errors(spec: Spec) -> Iterator[Finding]:
    """The errors in a spec that has the right shape."""
    if spec.mode == "Exempt" and spec.annotations():
        yield Finding(("spec",), EXEMPT_SETS)
    yield from selector_errors(spec.namespace_selector, ("spec", "namespaceSelector"))
    yield from selector_errors(spec.object_selector, ("spec", "objectSelector"))
    for path, option, value in spec.qpoption_fields():
        yield from check(rules.QPOPTION_KEY, option, path)
        yield from check(rules.GUARD_OPTIONS.get(option, ()), value, path)
        if qpoptions.extension_activated_by(qpoptions.PREFIX + option) is not None:
            yield from check([rules.ACTIVATION], value, path)
    from_guard = spec.guard.options()
    for field, (option, _) in GUARD_FIELDS.items():
        if option in from_guard and spec.qpoptions.get(option) not in (None, from_guard[option]):
            yield Finding(("spec", "qpoptions", option), set_twice(field))
    for key in spec.template_annotations:
        yield from check(rules.ANNOTATION_KEY, key, ("spec", "templateAnnotations", key))
    for index, workload in enumerate(spec.workloads or ()):
        yield from check(rules.WORKLOAD, workload, ("spec", "workloads", index))
    if spec.strict and spec.mode not in ("Enforce", "Audit"):
        yield Finding(("spec", "strict"), ONLY_ENFORCE)
    if spec.keep_defaults and spec.mode != "Exempt":
        yield Finding(("spec", "keepDefaults"), ONLY_EXEMPT_KEEPS)
    if spec.expires is not None:
        yield from _expiry_errors(spec.mode, spec.expires, ("spec", "expires"))


def _expiry_errors(mode: str, text: str, path: Path) -> Iterator[Finding]:
    if mode != "Exempt":
        yield Finding(path, ONLY_EXEMPT)
    if malformed := list(check(rules.TIME, text, path)):
        yield from malformed
        return
    # The pattern allows 31 days in every month.
    try:
        datetime.fromisoformat(text)
    except ValueError:
        yield Finding(path, f"{quoted(text)} is not a day of the calendar")
