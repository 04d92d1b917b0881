"""No depth of JSON fails the reader, or the code that uses what it read."""

import copy
import json

import orjson
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_defaults.connection.parsing import MAX_DEPTH, loads


def nested(depth, inside="1", opening='{"f:a":', closing="}"):
    return opening * depth + inside + closing * depth


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 254, 300, 1024, 1100, 10_000])
@pytest.mark.parametrize("brackets", [('{"f:a":', "}"), ("[", "]")])
def test_what_nests_too_deep_is_cut_off_and_the_rest_is_kept(depth, brackets):
    text = f'{{"before": 1, "deep": {nested(depth - 1, "1", *brackets)}, "after": {{"a": "b"}}}}'
    value, cut = loads(text.encode())
    empty = brackets[0][0] + brackets[1]
    deep = json.loads(nested(MAX_DEPTH - 2, empty, *brackets))
    assert (value, cut) == ({"before": 1, "deep": deep, "after": {"a": "b"}}, True)
    assert copy.deepcopy(value) == orjson.loads(orjson.dumps(value))
    assert yaml.safe_load(yaml.safe_dump(value)) == value


def test_bytes_that_are_not_utf_8_are_replaced():
    assert loads(b'{"f:\xff": "\xc3"}') == ({"f:\ufffd": "\ufffd"}, False)


def test_what_is_within_the_limit_is_whole():
    text = nested(MAX_DEPTH - 1)
    assert loads(text.encode()) == (json.loads(text), False)


@settings(derandomize=True, deadline=None)
@given(st.text('[]{}"\\é\n,'))
def test_brackets_and_quotes_in_a_string_are_text(text):
    string = json.dumps(text)
    value, _ = loads(f"[{string}, {nested(2000, string)}, {string}]".encode())
    assert value[0] == value[2] == text


@pytest.mark.parametrize(
    "text", ["", "<html>", "[" * 5000, '"\\' * 200_000, '{"a": 1}}'], ids=lambda text: text[:9]
)
def test_what_is_not_json_is_an_error(text):
    with pytest.raises(orjson.JSONDecodeError):
        loads(text.encode())
