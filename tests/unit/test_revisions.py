"""What a Revision gets as it is created, and what `rollout` changes on one that exists."""

import pytest

from guard_defaults.knative import PodTemplate
from guard_defaults.policy import record, revisions
from guard_defaults.policy.ownership import StoredTemplate
from tests.support.deciding import INACTIVE, default, resolution
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    INTERVAL,
    ON,
    POD_INFO,
    RECORD,
    URL,
    annotations,
    revision,
    service,
)

ENFORCE = ON | {"mode": "Enforce"}
SLOW = {"guard": {"enabled": True, "podMonitorInterval": "9s"}}
FAST = {"guard": {"enabled": True, "podMonitorInterval": "2s"}}
SHORTHAND = "guard.knative.dev/enabled"


def defaulted(spec, own=None):
    """The annotations of a template that was deployed under the policy "a"."""
    return annotations(default(resolution({"a": spec}), service(annotations=own)).object)


def created(specs, carried):
    return revisions.at_creation(resolution(specs), PodTemplate(carried, True))


@pytest.mark.parametrize(
    "own", [{}, {"mine": "x"}, {SHORTHAND: "false"}, {INTERVAL: "7s"}], ids=str
)
def test_a_revision_of_a_bare_template_gets_what_the_template_would_have(own):
    assert created({"a": SLOW}, own).annotations == defaulted(SLOW, own)


@pytest.mark.parametrize("specs", [{"a": SLOW}, {"renamed": SLOW}, {"a": ON}, {}], ids=str)
def test_a_revision_that_has_its_values_is_not_changed_and_loses_none(specs):
    assert created(specs, defaulted(SLOW)).annotations == defaulted(SLOW)


def test_a_revision_of_an_older_template_has_our_values_updated():
    assert created({"a": FAST}, defaulted(SLOW)).annotations == defaulted(FAST)


def test_a_forged_record_excuses_no_option_of_a_new_revision():
    forged = {URL: "http://mine", RECORD: record.write({URL: record.Entry("http://mine", "a")})}
    (violation,) = created({"a": ENFORCE}, forged).violations
    assert violation.found == (URL, "http://mine")


def test_a_revision_with_no_room_for_the_values_is_never_admitted_without_them():
    full = {"big": "x" * (256 * 1024 - 10)}
    assert created({"a": ENFORCE}, full).annotations.items() > GUARDED.items()


def rolled_out(specs, carried, workloads_own=None):
    """The annotations of a Revision once `rollout` has patched it."""
    obj = revision(annotations=carried)
    changes = revisions.in_place(resolution(specs), StoredTemplate.of(obj), workloads_own or {})
    patched = carried | revisions.annotations_patch(obj, changes)
    return {key: value for key, value in patched.items() if value is not None}


@pytest.mark.parametrize(("before", "after"), [(ON, SLOW), (SLOW, FAST), (SLOW, ON)])
def test_a_rollout_adds_updates_and_withdraws_and_keeps_the_record_true(before, after):
    assert rolled_out({"a": after}, defaulted(before, {"mine": "x"})) == defaulted(
        after, {"mine": "x"}
    )


def test_a_rollout_with_no_policy_leaves_only_the_teams_own():
    assert rolled_out({}, defaulted(SLOW, {INTERVAL: "7s"})) == {INTERVAL: "7s"}


def test_a_rollout_keeps_a_value_that_is_pinned_only_on_the_workload():
    assert rolled_out({"a": FAST}, defaulted(SLOW), {INTERVAL: "9s"}) == defaulted(SLOW)


def test_a_rollout_leaves_other_annotations_to_the_next_deploy():
    old = defaulted({"templateAnnotations": {"k": "old"}})
    specs = {"a": {"templateAnnotations": {"k": "new", "more": "x"}}}
    assert rolled_out(specs, old) == old
    found = revisions.differences(
        resolution(specs), StoredTemplate.of(revision(annotations=old)), {}
    )
    assert [change.key for change in found] == ["k", "more"]


def test_a_rollout_neither_takes_nor_spreads_the_values_of_an_inactive_policy():
    assert rolled_out({"a": FAST | INACTIVE}, defaulted(SLOW)) == defaulted(SLOW)
    assert rolled_out({"a": FAST | INACTIVE}, {}) == {}


@pytest.mark.parametrize(
    "shorthand", [{SHORTHAND: "false"}, {"guard.knative.dev/use-crd": "false"}]
)
def test_a_rollout_writes_out_no_shorthand_that_breaks_enforce(shorthand):
    edited = defaulted(ENFORCE) | shorthand
    assert rolled_out({"a": ENFORCE}, edited) == edited


def test_a_rollout_gives_no_pod_info_to_a_revision_that_opted_out():
    assert POD_INFO not in rolled_out({"a": ENFORCE}, {ACTIVATE: "disable"})
