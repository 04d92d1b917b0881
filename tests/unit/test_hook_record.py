"""The note of hooks' changes. It is a stored format, and keeps a file from making a Revision."""

import hashlib

import pytest

from guard_defaults.api.names import HOOKED
from guard_defaults.policy import hook_record, templates
from tests.support import deciding
from tests.support.deciding import resolution
from tests.support.objects import annotations, service


def hooked(sent, made):
    return hook_record.with_record(service(**sent), service(**made))


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def test_the_note_names_each_changed_place_with_digests_of_compact_sorted_json():
    stored = hooked({"a": {"b": 1, "c": 2}, "d": []}, {"a": {"c": 2}, "d": [{"y": 1, "x": 2}]})
    made = digest('[{"x":2,"y":1}]')
    assert annotations(stored)[HOOKED] == (
        f'{{"edits":[[["spec","a","b"],"{digest("1")}","{digest("null")}"],'
        f'[["spec","d"],"{digest("[]")}","{made}"]],"v":1}}'
    )


@pytest.mark.parametrize(
    ("sent", "then", "now"),
    [
        ({"a": 1}, {"a": 2}, {"a": 3}),
        ({"a": 1}, {"a": 0}, {"a": 1}),
        ({"a": 1}, {"a": 1}, {"a": 2}),
        ({"a": {"b": 1}}, {}, {"a": {"b": 1}}),
        ({"a": {"b": 1}}, {"a": {}}, {"a": {"b": 1}}),
    ],
)
def test_the_same_file_is_no_deploy_whatever_the_hook_made_of_it_then_and_now(sent, then, now):
    assert not templates.is_deploy(hooked(sent, now), hooked(sent, then))


def test_a_change_that_the_hook_covers_up_or_that_lies_beside_its_own_is_a_deploy():
    assert templates.is_deploy(hooked({"a": 5}, {"a": 3}), hooked({"a": 1}, {"a": 2}))
    assert templates.is_deploy(service(a={"b": 1, "c": 2}), hooked({"a": {"b": 1}}, {}))


def test_a_note_of_a_later_version_is_none():
    stored = hooked({}, {"a": 1})
    annotations(stored)[HOOKED] = annotations(stored)[HOOKED].replace('"v":1', '"v":2')
    assert templates.is_deploy(service(), stored)


def test_a_violator_s_hooked_file_that_defaulting_may_yet_complete_is_not_refused():
    enforced = resolution({"a": {"mode": "Enforce", "templateAnnotations": {"k": "x"}}})
    own = {"annotations": {"k": "mine"}}
    stored = hooked(own | {"a": 1, "timeoutSeconds": 300}, own | {"a": 2, "timeoutSeconds": 300})
    assert not deciding.default(enforced, service(a=1, **own), stored).refusals
