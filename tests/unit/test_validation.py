"""The errors and warnings in a policy's spec."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from guard_defaults.api import durations
from guard_defaults.api.validation import validate
from tests.support.specs import EXAMPLES, INVALID, VALID

FIELDS = "mode priority guard enabled url qpoptions objectSelector matchLabels matchExpressions key requiredAPIs groups"  # noqa: E501
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*FIELDS.split(), 1, None, 1.5]), inner, max_size=3)
    ),
    max_leaves=8,
)


@pytest.mark.parametrize("case", INVALID, ids=lambda case: case["name"])
def test_an_invalid_spec_is_refused_at_its_field(case):
    result = validate(case["spec"])
    assert result.spec is None
    assert case["says"] in {error.field: error.message for error in result.errors}[case["field"]]


@pytest.mark.parametrize("name", VALID)
def test_a_valid_spec_is_accepted(name):
    assert validate(VALID[name]).errors == []


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_an_example_has_no_findings(file):
    result = validate(yaml.safe_load(file.read_text())["spec"])
    assert [*result.errors, *result.warnings] == []


def test_all_errors_come_at_once():
    spec = {
        "mode": "Strict",
        "guard": {"enabled": "yes", "url": "nowhere"},
        "qpoptions": {"a-activate": True, "b-activate": "on"},
        "templateAnnotations": {"knative.dev/a": ""},
    }
    assert {error.field for error in validate(spec).errors} == {
        "spec.mode",
        "spec.guard.enabled",
        "spec.guard.url",
        "spec.qpoptions[a-activate]",
        "spec.qpoptions[b-activate]",
        "spec.templateAnnotations[knative.dev/a]",
    }


@pytest.mark.parametrize(
    ("spec", "warning"),
    [
        ({"qpoptions": {"guard-config-use-crds": "true"}}, 'did you mean "use-crd"?'),
        ({"qpoptions": {"guard-config-zzz": "1"}}, "it reads analyze-body, guard-url"),
        ({"qpoptions": {"a-config-b": "x=y"}}, 'reads "x"'),
        ({"qpoptions": {"a-config-b": "Joe"}}, 'reads "joe"'),
        ({"qpoptions": {"a-config-b": 'say "x"'}}, "reach the extension escaped"),
        ({"qpoptions": {"guard-config-monitor-pod": "yes"}}, 'takes "yes" as "false"'),
        ({"qpoptions": {"guard-config-analyze-body": "false"}}, "cannot switch this off"),
        ({"guard": {"url": "https://a/b=c"}}, "spec.guard.url: the extension cuts"),
        ({"guard": {"podMonitorInterval": "2.5s"}}, 'use "2s"'),
        ({"guard": {"guardianSyncInterval": "2s"}}, "at most every 5s"),
        ({"guard": {"url": "https://a/"}}, "spec.guard.url: ends in a slash"),
        ({"qpoptions": {"guard-config-guard-url": "https://a/b/"}}, "guard-url]: ends in a slash"),
        ({"guard": {"url": "https://a?b"}}, "has a query or a fragment"),
        ({"guard": {"url": "https://a/#b"}}, "has a query or a fragment"),
        ({"mode": "Exempt", "objectSelector": {"matchLabels": {"a": ""}}}, "can copy these labels"),
        (
            {"mode": "Enforce", "guard": {"url": ""}, "objectSelector": {"matchLabels": {"a": ""}}},
            "spec.objectSelector: users can relabel",
        ),
    ],
)
def test_a_doubtful_spec_is_accepted_with_a_suggestion(spec, warning):
    result = validate(spec)
    assert not result.errors
    (finding,) = result.warnings
    assert warning in str(finding)


def test_only_a_policy_that_says_strict_false_leaves_guards_address_open():
    enforce = {"mode": "Enforce", "guard": {"enabled": True}}
    (finding,) = validate(enforce | {"strict": False}).warnings
    assert "remove strict: false" in finding.message
    assert validate(enforce).warnings == []


def test_a_misspelt_field_in_an_exemption_gets_one_error():
    (error,) = validate({"mode": "Exempt", "workload": ["a/b"]}).errors
    assert str(error) == 'spec.workload: unknown field; did you mean "workloads"?'


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"guard": {"guardianSource": "ConfigMap"}}, "spec.guard.guardianSource"),
        ({"qpoptions": {"guard-config-use-crd": "false"}}, "spec.qpoptions[guard-config-use-crd]"),
    ],
)
def test_rules_in_a_config_map_are_warned_of_under_enforce(spec, field):
    assert [warning.field for warning in validate(spec | {"mode": "Enforce"}).warnings] == [field]
    assert validate(spec).warnings == []


@given(anything)
def test_any_input_gets_a_spec_or_printable_errors(raw):
    result = validate(raw)
    assert (result.spec is None) == bool(result.errors)
    for error in result.errors:
        assert str(error).isprintable()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1m30s", 90), ("1.5h", 5400), ("2000ms", 2), (".5s", 0.5), ("1µs", 1e-6), ("5", None),
     ("-1s", None), ("1s\n", None), ("", None), ("1 s", None), ("2562048h", None)],
)  # fmt: skip
def test_durations_are_read_as_go_reads_them(text, seconds):
    assert durations.seconds(text) == seconds
