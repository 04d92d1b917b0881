"""Whatever a tenant sends or stores, the decision answers, briefly, for work linear in its size."""

import contextlib
import json
import sys

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_defaults import knative
from guard_defaults.api.names import HOOKED, LAST_APPLIED
from guard_defaults.api.text import at_most
from guard_defaults.api.unstructured import MalformedError, get, put
from guard_defaults.knative import TEMPLATE
from guard_defaults.policy import hook_record, record, revisions, templates
from guard_defaults.policy.ownership import StoredTemplate
from tests.support import deciding, outsized
from tests.support.deciding import resolution
from tests.support.objects import ACTIVATE, POD_INFO, RECORD, ROLLOUT, URL, service

MATCHED = resolution(outsized.POLICIES)
MOST_TEXT = 32 * 1024
SHORTHANDS = [
    f"guard.knative.dev/{key}" for key in ("enabled", "guard-url", "pod-monitor-interval")
]
STEPS = ["spec", "metadata", "annotations", "name", "a"]

keys = st.sampled_from(
    [ACTIVATE, URL, POD_INFO, "a", "guard.knative.dev/", f"{ACTIVATE}-\u0130", "\ud800"]
    + [spelling for key in SHORTHANDS for spelling in (key, key.upper())]
)
words = st.sampled_from(["enable", "disable", "true", "", "2s", "=", "\ud800" * 40, "\0\n"])
anything = st.recursive(
    st.sampled_from([None, True, 1, 2**64, float("nan"), "Apply"]) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(STEPS), inner),
    max_leaves=5,
)
values = st.dictionaries(keys, words, max_size=5)
garbage = anything.map(json.dumps) | st.sampled_from(["{", "[" * 5000, "9" * 5000])


def nested(steps, value):
    return put({}, steps, value)


def as_text(strategy):
    return strategy.map(json.dumps) | garbage


records = as_text(
    st.fixed_dictionaries({"v": st.just(1), "by": st.dictionaries(keys, values | anything)})
)
places = st.lists(st.sampled_from(STEPS), max_size=3)
# The first digest is that of an absent value, so that these edits are often believed.
digests = st.just("74234e98afe7498f") | anything
notes = as_text(
    st.fixed_dictionaries(
        {"v": st.just(1), "edits": st.lists(st.tuples(places | anything, digests, digests))}
    )
)
owned_fields = anything | values.map(lambda found: {f"f:{key}": {} for key in found})
MANAGED = ["fieldsV1", "f:spec", "f:template", "f:metadata", "f:annotations"]
managers = owned_fields.map(lambda fields: nested(MANAGED, fields) | {"operation": "Apply"})


@st.composite
def services(draw):
    own = draw(values)
    ours = st.just(
        record.write({key: record.Entry(own[key], "all") for key in own if key.isascii()})
    )
    own |= draw(st.fixed_dictionaries({}, optional={RECORD: ours | records, HOOKED: notes}))
    obj = service(annotations=own, kind=draw(st.sampled_from(["Service", "Configuration"])))
    applied = as_text(st.just(obj) | anything.map(lambda part: nested(TEMPLATE, part)))
    obj["metadata"] = obj["metadata"] | {
        "annotations": draw(st.fixed_dictionaries({LAST_APPLIED: applied, ROLLOUT: words})),
        "managedFields": draw(st.lists(managers, max_size=2) | anything),
        "ownerReferences": draw(anything),
    }
    return obj


def answers(obj, stored):
    """All that is said of a write, and of what it would store."""
    outcome = deciding.default(MATCHED, obj, stored)
    last_word = deciding.check(MATCHED, outcome.object, stored)
    return [*outcome.refusals, *outcome.warnings, *last_word.refusals]


def as_a_revision(obj):
    """Decide the template as a Revision, both old and new, and return the violations."""
    revisions.in_place(MATCHED, StoredTemplate.of(obj), {})
    return revisions.at_creation(MATCHED, knative.pod_template_of(obj)).violations


def assert_brief(messages):
    assert len(orjson.dumps(messages)) < MOST_TEXT
    for message in messages:
        assert message.isprintable()


@settings(max_examples=150)
@given(services(), st.none() | services())
def test_any_annotations_get_a_brief_answer(obj, stored):
    untouched = json.dumps([obj, stored])
    assert_brief(answers(obj, stored))
    assert_brief(at_most(as_a_revision(obj)))
    assert json.dumps([obj, stored]) == untouched


@settings(max_examples=100)
@given(services())
def test_no_record_or_note_gets_a_stored_template_changed_or_refused(stored):
    outcome = deciding.default(MATCHED, stored, stored)
    assert (outcome.object, outcome.refusals) == (stored, ())


@given(places, anything)
def test_a_value_of_any_type_in_a_template_is_decided_or_named_as_malformed(place, value):
    obj = put(service(), (*TEMPLATE, *place), value)
    for stored in (None, service()):
        with contextlib.suppress(MalformedError):
            assert_brief(answers(obj, stored))


trees = st.recursive(
    st.integers(0, 2), lambda inner: st.dictionaries(st.sampled_from("abc"), inner), max_leaves=5
)


@given(trees, trees)
def test_the_file_that_a_hook_changed_is_no_deploy_once_the_hook_is_gone(sent, made):
    stored = hook_record.with_record(service(field=sent), service(field=made))
    assert not templates.is_deploy(service(field=sent), stored)
    assert templates.is_deploy(service(field=sent, timeoutSeconds=1), stored)


def work(stored):
    """The calls that a review and a rollout make, and the size of what those build."""
    obj, total = outsized.redeployed(stored), 0

    def count(frame, event, result):
        nonlocal total
        built = event == "return" and frame.f_code is not get.__code__
        total += 1 + (len(result) // 16 if built and isinstance(result, str | dict) else 0)

    sys.setprofile(count)
    try:
        answers(obj, stored)
        as_a_revision(stored)
    finally:
        sys.setprofile(None)
    return total


@pytest.mark.parametrize("shape", outsized.SHAPES)
def test_four_times_the_object_is_four_times_the_work(shape):
    small, large = (outsized.SHAPES[shape](size) for size in (8 * 1024, 32 * 1024))
    assert work(large) < 4.5 * work(small)


@pytest.mark.parametrize("shape", outsized.SHAPES)
def test_the_answer_stays_brief_at_the_api_server_s_limits(shape):
    stored = outsized.SHAPES[shape](outsized.LIMIT)
    assert_brief(answers(outsized.redeployed(stored), stored))


def test_a_note_is_not_believed_about_places_deep_inside_each_other():
    stored = outsized.note_of_places_inside_each_other(10)
    kept = json.loads(knative.template_annotations(hook_record.with_record(stored, stored))[HOOKED])
    assert [len(path) for path, *_ in kept["edits"]] == [2, 3]
