"""A refusal names the policy and the true cause, and any advice that it gives works."""

import pytest

from tests.support import deciding
from tests.support.deciding import resolution
from tests.support.objects import ACTIVATE, GUARDED, ON, POD_INFO, owned, revision, service

ENFORCE = ON | {"mode": "Enforce"}


def refusal(obj, stored=None, **specs):
    return "; ".join(deciding.check(resolution(specs or {"a": ENFORCE}), obj, stored).refusals)


@pytest.mark.parametrize(
    ("obj", "stored", "cause"),
    [
        (revision(), None, "a later webhook took them off"),
        (revision(), revision(annotations=GUARDED), "cannot be taken off a Revision"),
        (service(), None, "not filled in, or a later webhook took them off"),
    ],
    ids=["a new Revision", "an edited one", "a Service"],
)
def test_a_missing_value_is_refused_with_its_cause(obj, stored, cause):
    message = refusal(obj, stored)
    assert message.startswith(f'GuardDefaults "a" enforces {ACTIVATE}: "enable", but it is missing')
    assert cause in message


def test_a_tools_template_must_have_the_values_while_revisions_do_not_reach_us():
    matched, bare = resolution({"a": ENFORCE}), owned(service(), "InferenceService")
    assert "it is missing" in deciding.check(matched, bare, defaults_revisions=False).refusals[0]


def test_removing_a_wrong_value_is_advised_only_where_it_is_then_filled_in():
    wrong = {ACTIVATE: "disable", POD_INFO: "enabled"}
    deploy = deciding.default(resolution({"a": ENFORCE}), service(annotations=wrong), None)
    assert "remove that annotation or match it" in deploy.refusals[0]
    assert 'but it is "disable"; match it' in refusal(revision(annotations=wrong))


@pytest.mark.parametrize("traffic", [None, [{"percent": 100, "tag": "a"}]])
def test_a_changed_annotation_is_named_as_the_deploys_cause_only_in_a_traffic_shift(traffic):
    request = service(annotations={ACTIVATE: "disable"})
    request["spec"]["traffic"] = traffic
    refusals = deciding.default(resolution({"a": ENFORCE}), request, service()).refusals
    cause = f'since it changes spec.template.metadata.annotations["{ACTIVATE}"]'
    assert (cause in refusals[-1]) == bool(traffic)
