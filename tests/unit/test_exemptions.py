"""Exemptions: the plain one that keeps the defaults, and the one that hides policies."""

import json
import shlex
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_defaults.api.names import NAMESPACE_NAME
from guard_defaults.api.validation import validate
from guard_defaults.policy import strict_traffic
from guard_defaults.policy.ownership import StoredTemplate
from tests.support import deciding
from tests.support.deciding import resolution
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    ON,
    ROLLOUT,
    URL,
    annotations,
    revision,
    service,
    values,
)

ENFORCE = ON | {"mode": "Enforce"}
KEEP = deciding.EVERYONE | {"mode": "Exempt"}
HIDE = KEEP | {"keepDefaults": False}
UNGUARDED = StoredTemplate.of(revision())
NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


def at(priority, spec):
    return spec | {"priority": priority}


def sets(value, **spec):
    return {"templateAnnotations": {"k": value}, **spec}


def create(specs, own=None):
    return deciding.default(resolution(specs), service(annotations=own), None)


def test_an_ordinary_deploy_keeps_guard_and_the_same_record():
    exempted = create({"a": ENFORCE, "x": KEEP})
    assert values(exempted.object) == GUARDED
    assert exempted == create({"a": ENFORCE})


@pytest.mark.parametrize("own", [{ACTIVATE: "disable"}, {URL: "http://mine"}], ids=str)
def test_the_user_may_opt_out_or_give_an_option(own):
    assert create({"a": ENFORCE}, own).refusals
    outcome = create({"a": ENFORCE, "x": KEEP}, own)
    assert outcome.refusals == []
    assert own.items() <= values(outcome.object).items()


def test_an_old_revision_may_be_restored_and_take_traffic():
    exempted = resolution({"a": ENFORCE, "x": KEEP})
    assert deciding.check(exempted, revision(), None).refusals == []
    assert strict_traffic.first_violation(exempted, UNGUARDED) is None


def test_a_relaxed_enforce_policy_still_beats_a_default_one_whose_name_comes_first():
    specs = {"a": sets("default"), "z": sets("enforced", mode="Enforce"), "x": KEEP}
    assert values(create(specs).object) == {"k": "enforced"}


def test_a_higher_enforce_policy_is_not_relaxed():
    specs = {"a": at(1, ENFORCE), "b": sets("v", mode="Enforce"), "x": KEEP}
    refused = create(specs, {ACTIVATE: "disable", "k": "mine"}).violations
    assert [violation.policy for violation in refused] == ["a"]


@pytest.mark.parametrize(("priority", "warns"), [(-1, False), (0, False), (1, True)])
def test_an_audit_policy_is_silent_up_to_the_exemptions_priority(priority, warns):
    audit = at(priority, ON | {"mode": "Audit"})
    warnings = create({"a": audit, "x": KEEP}, {ACTIVATE: "disable"}).warnings
    assert bool(warnings) == warns, warnings


def test_the_trial_of_a_higher_audit_policy_leaves_the_lower_ones_relaxed():
    specs = {"audit": at(1, sets("v", mode="Audit")), "a": ENFORCE, "x": KEEP}
    assert list(resolution(specs).trials["audit"].enforced) == ["k"]


@pytest.mark.parametrize(
    ("hiding_priority", "gains", "named"),
    [
        (20, {}, "hide"),
        (10, {}, "hide"),
        (5, GUARDED, "hide"),
        (-1, GUARDED | {"k": "v"}, "keep"),
    ],
)
def test_a_hiding_exemption_beside_it_still_hides(hiding_priority, gains, named):
    specs = {
        "a": at(10, ENFORCE),
        "b": sets("v"),
        "keep": at(10, KEEP),
        "hide": at(hiding_priority, HIDE),
    }
    assert values(create(specs).object) == gains
    assert resolution(specs).exemption.name == named


policies = st.dictionaries(
    st.sampled_from("abcd"),
    st.fixed_dictionaries(
        {
            "mode": st.sampled_from(["Default", "Enforce", "Audit"]),
            "priority": st.integers(-1, 1),
            "templateAnnotations": st.dictionaries(
                st.sampled_from("kl"), st.sampled_from("12"), min_size=1
            ),
        }
    ),
)


@settings(max_examples=40)
@given(policies, st.integers(-1, 1))
def test_keeping_defaults_changes_no_winner_and_enforces_only_above_itself(specs, priority):
    before, after = resolution(specs), resolution(specs | {"x": at(priority, KEEP)})
    assert after.wanted == before.wanted
    assert [by.name for by in after.winners.values()] == [by.name for by in before.winners.values()]
    assert after.enforced == {k: by for k, by in before.enforced.items() if by.priority > priority}


def redeploy(specs, before=None, after=None):
    """The warnings of a deploy under these policies, after one under a policy for Guard alone."""
    stored = create({"a": ON}, before).object
    request = service(annotations=after or before, image="app:2")
    return deciding.default(resolution(specs), request, stored).warnings


@pytest.mark.parametrize(
    "own", [None, {ACTIVATE: "enable"}], ids=["loses its activation", "loses its pod info"]
)
def test_a_deploy_that_loses_guard_to_a_hiding_exemption_is_warned(own):
    (warning,) = redeploy({"a": ON, "legacy": HIDE}, own)
    assert 'switches Guard off: exemption "legacy" hides GuardDefaults "a"' in warning
    assert "take keepDefaults: false off" in warning


@pytest.mark.parametrize(
    ("specs", "own", "cause"),
    [
        ({}, None, 'GuardDefaults "a" was deleted, or no longer gives it'),
        ({}, {ACTIVATE: "enable"}, 'GuardDefaults "a" was deleted, or no longer gives it'),
        (
            {"a": ON | {"mode": "Audit"}},
            None,
            'GuardDefaults "a" was deleted, or no longer gives it',
        ),
        ({"a": ON, "b": at(1, {"guard": {"enabled": False}})}, None, '"b" disables it'),
    ],
)
def test_so_is_one_that_loses_it_to_a_change_of_the_policies(specs, own, cause):
    warning = redeploy(specs, own)[0]
    assert warning.startswith("this deploy switches Guard off: ")
    assert cause in warning


def test_so_is_a_rollout_that_loses_another_extension():
    specs = {"a": {"qpoptions": {"gate-activate": "enable"}}}
    stored = create(specs).object
    request = service(annotations=annotations(stored))
    request["metadata"]["annotations"] = {ROLLOUT: "1"}
    (warning,) = deciding.default(resolution(specs | {"x": HIDE}), request, stored).warnings
    assert "switches extension gate off" in warning


@pytest.mark.parametrize(
    ("specs", "before", "after"),
    [
        pytest.param({"a": ON, "x": KEEP}, None, None, id="the defaults are kept"),
        pytest.param({"a": at(1, ON), "x": HIDE}, None, None, id="the policy is higher"),
        pytest.param({}, GUARDED, {"b": "c"}, id="the user takes their own values off"),
        pytest.param({}, None, {"guard.knative.dev/enabled": "false"}, id="by a shorthand"),
        pytest.param({"a": ON, "x": HIDE}, {ACTIVATE: "disable"}, {"b": "c"}, id="it was off"),
        pytest.param({"a": ON, "x": HIDE}, None, {ACTIVATE: "disable"}, id="the user opts out"),
        pytest.param({"a": ON, "x": HIDE}, GUARDED, None, id="the values are the user's"),
    ],
)
def test_no_other_deploy_is_warned(specs, before, after):
    assert redeploy(specs, before, after) == []


def printed_exemption(specs, workload="shop/cart"):
    command = strict_traffic.rollback_exemption_command(resolution(specs), workload, NOON)
    echo, manifest, *rest = shlex.split(command)
    assert [echo, *rest] == ["echo", "|", "kubectl", "apply", "-f", "-"]
    return json.loads(manifest)


@pytest.mark.parametrize(
    "higher",
    [ENFORCE, ENFORCE | {"strict": False}, sets("v", mode="Enforce")],
    ids=["strict", "not strict", "strict about another key"],
)
def test_the_printed_exemption_frees_the_write_from_every_policy(higher):
    # This key sorts first, so the first violation is of the weaker policy.
    specs = {"low": ENFORCE | {"templateAnnotations": {"a": "b"}}, "high": at(10, higher)}
    assert strict_traffic.first_violation(resolution(specs), UNGUARDED)
    spec = printed_exemption(specs)["spec"]

    exempted = resolution(specs | {"back": spec}, {NAMESPACE_NAME: "shop"}, name="cart")
    assert strict_traffic.first_violation(exempted, UNGUARDED) is None
    assert exempted.enforced == {}


def test_the_printed_exemption_needs_no_edit():
    exemption = printed_exemption({"a": at(10, ENFORCE), "b": at(99, sets("v"))})
    assert exemption["metadata"] == {"name": "back.shop.cart"}
    assert exemption["spec"] == {
        "mode": "Exempt",
        "priority": 10,
        "workloads": ["shop/cart"],
        "expires": "2030-01-02T13:00:00Z",
        "reason": "Send traffic back to an earlier Revision",
    }
    result = validate(exemption["spec"])
    assert [*result.errors, *result.warnings] == []


@pytest.mark.parametrize("name", ["", "Upper_Case", "it's", "a" * 254])
def test_no_exemption_is_printed_for_a_name_that_it_could_not_hold(name):
    command = strict_traffic.rollback_exemption_command(
        resolution({"a": ENFORCE}), f"shop/{name}", NOON
    )
    assert command is None


def test_a_day_that_the_calendar_lacks_is_refused():
    (error,) = validate(KEEP | {"expires": "2030-02-30T00:00:00Z"}).errors
    assert "is not a day of the calendar" in error.message


def test_an_exemption_by_labels_alone_is_warned_of():
    (finding,) = validate(KEEP).warnings
    assert "can copy these labels" in finding.message
    for narrower in ({"namespaceSelector": {"matchLabels": {"a": "b"}}}, {"workloads": ["a/b"]}):
        assert validate(KEEP | narrower).warnings == []
