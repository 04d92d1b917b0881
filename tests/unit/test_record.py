"""The record is a stored format: what this version wrote, every later one must read."""

import pytest

from guard_defaults.policy import record
from tests.support import deciding
from tests.support.deciding import resolution
from tests.support.objects import ACTIVATE, GUARDED, RECORD, URL, annotations, service, values

LONG = "https://guard-service.knative-serving"
VERSION_1 = (
    '{"by":{"cluster":{"qpoption.knative.dev/guard-config-guard-url":"sha256:ab9478a84953341f6ba97adf18d8177d"},'
    '"guard.knative.dev/enabled":{"features.knative.dev/queueproxy-podinfo":"enabled",'
    '"qpoption.knative.dev/guard-activate":"enable"}},"v":1}'
)


def test_the_record_names_the_source_of_each_key():
    asked = service(annotations={"guard.knative.dev/enabled": "true"})
    stored = deciding.default(resolution({"cluster": {"guard": {"url": LONG}}}), asked, None).object
    assert annotations(stored)[RECORD] == VERSION_1


def test_values_recorded_in_version_1_are_withdrawn():
    exported = service(annotations={**GUARDED, URL: LONG, "mine": "x", RECORD: VERSION_1})
    assert annotations(deciding.default(resolution({}), exported, None).object) == {"mine": "x"}


def test_a_value_of_up_to_32_characters_is_recorded_as_it_is():
    assert record.fingerprint("a" * 32) == "a" * 32
    assert record.fingerprint("a" * 33).startswith("sha256:")


@pytest.mark.parametrize(("source", "read"), [("a" * 253, True), ("a" * 254, False), ("\n", False)])
def test_a_source_that_is_no_name_is_passed_over(source, read):
    assert bool(record.read(record.write({"k": record.Entry("v", source)}))) == read


def test_a_field_that_a_later_version_adds_is_passed_over():
    assert record.read(VERSION_1.replace('"v":1', '"v":1,"later":[]')) == record.read(VERSION_1)


@pytest.mark.parametrize(
    "text",
    ["", "{", "null", "[]", '{"v":2,"by":{}}', '{"v":1,"by":[]}', '{"v":1,"by":{"a":1}}',
     '{"v":1,"by":{"a":{"k":1}}}', '{"v":1,"by":{}}', "[" * 100_000, "9" * 5000],
    ids=lambda text: text[:30],
)  # fmt: skip
def test_an_unreadable_record_is_none_and_is_replaced(text):
    assert record.read(text) is None
    asked = service(annotations={ACTIVATE: "enable", RECORD: text})
    stored = deciding.default(resolution({"a": {"guard": {"enabled": True}}}), asked, None).object
    assert values(stored) == GUARDED
    assert set(record.read(annotations(stored)[RECORD])) == set(GUARDED) - {ACTIVATE}
