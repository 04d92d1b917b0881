"""What a new Service gets, from the table in creates.yaml."""

import copy
from pathlib import Path

import pytest
import yaml

from tests.support import deciding
from tests.support.deciding import resolution, spelled_out
from tests.support.objects import GUARDED, ON, RECORD, annotations, service, values

SCENARIOS = yaml.safe_load(Path(__file__).with_name("creates.yaml").read_text())
GUARD_ON = {"cluster": ON}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_a_create(scenario):
    pod = {"automountServiceAccountToken": scenario["token"]} if "token" in scenario else {}
    asked = service(annotations=spelled_out(scenario.get("has", {})), **pod)
    matched = resolution(scenario["policies"])

    outcome = deciding.default(matched, asked, None)

    if "refused" in scenario:
        assert scenario["refused"] in "; ".join(outcome.refusals)
        return
    assert not outcome.refusals
    assert values(outcome.object) == values(asked) | spelled_out(scenario["gains"])
    assert (RECORD in annotations(outcome.object)) == bool(scenario["gains"])
    assert not deciding.check(matched, outcome.object, None).refusals
    if "warns" in scenario:
        assert scenario["warns"] in "; ".join(outcome.warnings)
    else:
        assert not outcome.warnings


@pytest.mark.parametrize(
    "metadata",
    [None, {}, {"annotations": None}, {"annotations": {}}, {"annotations": {"a": "b"}, "x": [1]}],
)
def test_any_metadata_gains_our_keys_and_loses_nothing(metadata):
    asked = service(futureField={"kept": True})
    asked["spec"]["template"]["metadata"] = metadata
    untouched = copy.deepcopy(asked)

    result = deciding.default(resolution(GUARD_ON), asked, None).object

    assert asked == untouched
    assert values(result) == values(asked) | GUARDED
    assert result["spec"]["template"]["spec"] == asked["spec"]["template"]["spec"]
    assert result["spec"]["template"]["metadata"].get("x") == (metadata or {}).get("x")


def test_a_service_with_no_template_is_left_for_knative_to_refuse():
    asked = service() | {"spec": {}}
    assert deciding.default(resolution(GUARD_ON), asked, None).object == asked


def test_defaults_may_fill_the_256_kib_but_not_pass_it():
    def outcome(size):
        return deciding.default(resolution(GUARD_ON), service(annotations={"a": "x" * size}), None)

    used = sum(len(key + value) for key, value in annotations(outcome(0).object).items())
    assert not outcome(256 * 1024 - used).refusals
    assert "would get no Revision; remove 1" in outcome(256 * 1024 - used + 1).refusals[0]


@pytest.mark.parametrize("mode", ["Default", "Enforce"])
def test_a_service_account_that_withholds_the_token_is_warned_of_or_refused(mode):
    def outcome(**fields):
        matched = resolution({"a": ON | {"mode": mode}})
        return deciding.default(matched, service(**fields), is_tokenless="default/quiet".__eq__)

    withheld = outcome(serviceAccountName="quiet")
    (message,) = withheld.refusals if mode == "Enforce" else withheld.warnings
    assert 'ServiceAccount "quiet"' in message
    assert bool(withheld.refusals) == (mode == "Enforce")
    assert outcome(serviceAccountName="other")[1:3] == ([], [])


@pytest.mark.parametrize("key", ["guard.knative.dev/enabled", "QPOption.knative.dev/a-activate"])
def test_an_option_on_the_services_own_metadata_is_told_where_it_belongs(key):
    def warnings(on_template):
        asked = service(annotations=on_template)
        asked["metadata"]["annotations"] = {key: "false", "mine": "x"}
        outcome = deciding.default(resolution({}), asked)
        return [warning for warning in outcome.warnings if "does nothing" in warning]

    advice = "move it to spec.template.metadata.annotations"
    assert warnings(None) == [f'"{key}" does nothing in metadata.annotations; {advice}']
    assert warnings({key: "false"}) == []
