"""The rules for updates, from the table in updates.yaml."""

import copy
import json
from pathlib import Path

import pytest
import yaml

from guard_defaults.api.names import LAST_APPLIED
from tests.support import deciding, objects
from tests.support.deciding import resolution, spelled_out
from tests.support.objects import LAST_MODIFIER, RECORD, ROLLOUT, annotations

SCENARIOS = yaml.safe_load(Path(__file__).with_name("updates.yaml").read_text())


def annotations_from(short):
    """A template's annotations and record, from the keys `has`, `ours` and `record`."""
    found = spelled_out(short.pop("has", {}))
    for values in short.get("ours", {}).values():
        found |= spelled_out(values)
    record = short.pop("ours", None) or short.pop("record", None)
    if isinstance(record, dict):
        by = spelled_out({source: spelled_out(values) for source, values in record.items()})
        record = json.dumps({"by": by, "v": 1}, separators=(",", ":"), sort_keys=True)
    return found | ({RECORD: record} if record else {})


def manager(operation, *keys):
    """An entry of `managedFields` that owns these template annotations."""
    fields = {f"f:{key}": {} for key in spelled_out(dict.fromkeys(keys))}
    for step in ("annotations", "metadata", "template", "spec"):
        fields = {f"f:{step}": fields}
    return {"operation": operation, "fieldsV1": fields}


def build_object(short):
    """The whole object that the short form in the table stands for."""
    short = dict(short)
    carried = annotations_from(short) or None
    if short.get("kind") == "Revision":
        return objects.revision(annotations=carried, labels=short.get("labels"))
    own = {
        ROLLOUT: short.pop("rollout", None),
        LAST_MODIFIER: short.pop("modifier", None),
        LAST_APPLIED: json.dumps(build_object(short.pop("applied")))
        if "applied" in short
        else None,
    }
    metadata = {
        "annotations": {key: value for key, value in own.items() if value is not None},
        "managedFields": [manager(*each) for each in short.pop("managers", ())],
        "deletionTimestamp": short.pop("deleting", None) and "2030-01-02T03:04:05Z",
    }
    metadata["managedFields"] += [{"manager": short.pop("tool")}] if "tool" in short else []
    owner, percent, more = (short.pop(key, None) for key in ("owner", "traffic", "metadata"))
    obj = objects.service(annotations=carried, **short)
    obj["metadata"] |= metadata
    obj["spec"]["traffic"] = [{"percent": percent or 100}]
    if more:
        obj["spec"]["template"].setdefault("metadata", {}).update(more)
    return objects.owned(obj, owner) if owner else obj


def assert_says(messages, words):
    """The messages have these words; or with None for words, there is no message."""
    if words is None:
        assert not messages
    else:
        assert words in "; ".join(messages)


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_a_write(scenario):
    matched, expected = resolution(scenario["policies"]), scenario["expected"]
    stored = build_object(scenario["stored"]) if "stored" in scenario else None
    request = build_object(scenario["request"])
    untouched = copy.deepcopy((stored, request))

    result, refusals, warnings, *_ = deciding.default(matched, request, stored)
    last_word = deciding.check(matched, result, stored).refusals

    assert (stored, request) == untouched
    assert_says(refusals, expected.get("refused"))
    assert_says(warnings, expected.get("warns"))
    if refusals:
        return
    if "refused_last" in expected:
        assert expected["refused_last"] in "; ".join(last_word)
        return
    assert not last_word
    assert deciding.default(matched, result, stored).object == result
    match expected["template"]:
        case "request":
            assert result == request
        case "stored":
            assert result["spec"] == request["spec"] | {"template": stored["spec"]["template"]}
        case short if request["kind"] == "Revision":
            assert result["metadata"]["annotations"] == annotations_from(dict(short))
        case short:
            assert annotations(result) == annotations_from(dict(short))
            assert result["spec"]["template"]["spec"] == request["spec"]["template"]["spec"]
    assert result["metadata"]["annotations"].get(LAST_MODIFIER) == expected.get("modifier")
