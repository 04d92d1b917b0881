"""The CRD's CEL rules, with which the API server refuses the specs that `api.validation` refuses.

They apply even with no operator running. The patterns and the messages come from `api`, and the
tests check both validators against the cases in tests/support/invalid_specs.yaml.
"""

from collections.abc import Iterable

from guard_defaults.api import rules, validation
from guard_defaults.api.cel import literal
from guard_defaults.api.models import GUARD_FIELDS, GuardField
from guard_defaults.api.names import Object

_RULES = "x-kubernetes-validations"


def add_to(spec: Object) -> None:
    """Add the rules to the schema of `spec`, in place."""
    fields = spec["properties"]
    _add_selector_rules(fields["namespaceSelector"])
    _add_selector_rules(fields["objectSelector"])
    for name, (option, _) in GUARD_FIELDS.items():
        if option in rules.GUARD_OPTIONS:
            fields["guard"]["properties"][name][_RULES] = _on_string(rules.GUARD_OPTIONS[option])
    fields["qpoptions"][_RULES] = _qpoption_rules()
    fields["templateAnnotations"][_RULES] = _on_keys(rules.ANNOTATION_KEY)
    fields["workloads"]["items"][_RULES] = _on_string(rules.WORKLOAD)
    fields["expires"][_RULES] = _on_string(rules.TIME)
    _require_plural_fields(fields["requiredAPIs"]["items"]["items"])
    spec[_RULES] = [
        *_mode_rules(),
        _exemption_says_for_whom(),
        *(_agrees_with_qpoptions(name, field) for name, field in GUARD_FIELDS.items()),
    ]


def _add_selector_rules(selector: Object) -> None:
    selector["properties"]["matchLabels"][_RULES] = _on_keys(rules.LABEL_KEY)
    expression = selector["properties"]["matchExpressions"]["items"]
    expression["properties"]["key"][_RULES] = _on_string(rules.LABEL_KEY)
    expression[_RULES] = [
        {
            "rule": "(self.operator in ['In', 'NotIn']) == "
            "(has(self.values) && size(self.values) > 0)",
            "message": validation.NEEDS_VALUES,
            "fieldPath": ".values",
        }
    ]


def _mode_rules() -> list[Object]:
    """Which fields each mode needs, and which it forbids."""
    sets_guard = " || ".join(f"has(self.guard.{name})" for name in GUARD_FIELDS)
    sets_any = (
        f"(has(self.guard) && ({sets_guard}))"
        " || (has(self.qpoptions) && size(self.qpoptions) > 0)"
        " || (has(self.templateAnnotations) && size(self.templateAnnotations) > 0)"
    )
    return [
        {"rule": f"self.mode == 'Exempt' || {sets_any}", "message": validation.SETS_NOTHING},
        {"rule": f"self.mode != 'Exempt' || !({sets_any})", "message": validation.EXEMPT_SETS},
        {
            "rule": "!has(self.expires) || self.mode == 'Exempt'",
            "message": validation.ONLY_EXEMPT,
            "fieldPath": ".expires",
        },
        {
            "rule": "!has(self.strict) || !self.strict || self.mode in ['Enforce', 'Audit']",
            "message": validation.ONLY_ENFORCE,
            "fieldPath": ".strict",
        },
        {
            "rule": "!has(self.keepDefaults) || !self.keepDefaults || self.mode == 'Exempt'",
            "message": validation.ONLY_EXEMPT_KEEPS,
            "fieldPath": ".keepDefaults",
        },
    ]


def _exemption_says_for_whom() -> Object:
    """A rule that an exemption is not for everything, unless the stored one already is.

    A stored one is invalid and frees nothing. It must still take an edit that leaves it so. The API
    server's own ratcheting would excuse only a spec that is wholly unchanged.
    """

    def exempts_everything(spec: str) -> str:
        is_empty = [
            f"{spec}.?{selector}.?{field}.orValue({nothing}).size() == 0"
            for selector in ("namespaceSelector", "objectSelector")
            for field, nothing in (("matchLabels", "{}"), ("matchExpressions", "[]"))
        ]
        return " && ".join([f"{spec}.mode == 'Exempt'", f"!has({spec}.workloads)", *is_empty])

    was_so = f"oldSelf.hasValue() && {exempts_everything('oldSelf.value()')}"
    return {
        "rule": f"!({exempts_everything('self')}) || ({was_so})",
        "message": validation.EXEMPTS_EVERYTHING,
        "optionalOldSelf": True,
    }


def _on_string(checks: Iterable[rules.Rule]) -> list[Object]:
    """The rules, for a field that is a string."""
    return [{"rule": _as_cel(rule, "self"), "message": rule.message} for rule in checks]


def _on_keys(checks: Iterable[rules.Rule]) -> list[Object]:
    """The rules, for each key of a field that is a map."""
    return [_on_entries(_as_cel(rule, "k"), rule.message) for rule in checks]


def _on_entries(condition: str, message: str) -> Object:
    """A rule that a CEL condition holds for each key `k`. Its error names the first that fails."""
    first_broken = f"self.filter(k, !({condition}))[0]"
    template = literal(f"%s {message}")
    return {
        "rule": f"self.all(k, {condition})",
        # The API server falls back on this message if it cannot evaluate the expression.
        "message": f"an entry {message}",
        "messageExpression": f"{template}.format([{first_broken}])",
    }


def _qpoption_rules() -> list[Object]:
    activation = f"!k.matches('^[^-]*-activate$') || {_as_cel(rules.ACTIVATION, 'self[k]')}"
    result = _on_keys(rules.QPOPTION_KEY)
    result.append(_on_entries(activation, f"has a value that {rules.ACTIVATION.message}"))
    for option, checks in rules.GUARD_OPTIONS.items():
        for rule in checks:
            value_is_valid = _as_cel(rule, f"self['{option}']")
            result.append(
                {
                    "rule": f"!('{option}' in self) || {value_is_valid}",
                    "message": f"the value of {option} {rule.message}",
                }
            )
    return result


def _agrees_with_qpoptions(name: str, field: GuardField) -> Object:
    """A rule that `guard.<name>` and `qpoptions` do not give one option different values."""
    value = f"self.guard.{name}"
    if field.words:
        # Such a field has two values, like true and false for "enable" and "disable".
        (first_value, first_word), (_, second_word) = field.words.items()
        is_first = value if first_value is True else f"{value} == '{first_value}'"
        value = f"({is_first} ? '{first_word}' : '{second_word}')"
    return {
        "rule": f"!has(self.guard) || !has(self.guard.{name}) || !has(self.qpoptions)"
        f" || !('{field.option}' in self.qpoptions) || self.qpoptions['{field.option}'] == {value}",
        "message": f"{field.option} {validation.set_twice(name)}",
        "fieldPath": ".qpoptions",
    }


def _require_plural_fields(entry: Object) -> None:
    """Require `groups`, `versions` and `kinds` by rules whose messages name the likely typo.

    Under a plain `required`, kubectl would refuse `group:` with no more than "unknown field". So
    unknown fields are preserved, which lets the rules run and give their message. None is ever
    stored: all three known fields are required, and `maxProperties` allows no fourth.
    """
    plurals = entry.pop("required")
    entry["x-kubernetes-preserve-unknown-fields"] = True
    entry["maxProperties"] = len(plurals)
    entry[_RULES] = [
        {"rule": f"has(self.{name})", "message": f'needs "{name}", a list (not "{name[:-1]}")'}
        for name in plurals
    ]


def _as_cel(rule: rules.Rule, string: str) -> str:
    """A CEL condition that the rule holds for the expression `string`."""
    matches = f"{string}.matches(r'^(?:{rule.pattern})$')"
    if rule.least_seconds:
        # `duration()` fails on other text, which another rule refuses with a better message.
        return f"!{matches} || duration({string}) >= duration('{rule.least_seconds}s')"
    return f"!{matches}" if rule.forbidden else matches
