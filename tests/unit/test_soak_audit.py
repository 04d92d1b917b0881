"""The soak's checks must be able to fail."""

import json
from datetime import UTC, datetime

import pytest

from tests.soak.audit import Audit, is_excused
from tests.soak.timeline import Period, Timeline
from tests.soak.traffic import STAMP, Failure
from tests.support.objects import GUARDED, policy, revision, service

CALLED = ["mutation.webhook.admission.k8s.io/round_0_index_0"]
FAILED_OPEN = [*CALLED, "failed-open.mutation.webhook.admission.k8s.io/round_0_index_0"]
ZERO = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
TIMELINE = Timeline(
    Period(fault, ZERO + second, ZERO + second + 2)
    for second, fault in [
        (30, "damage_the_mutating_configuration"),
        (40, "kill_every_replica"),
        (50, "kill_the_api_server"),
        (60, "restart_a_replica"),
    ]
)


def write(second, resource, obj, uri="", notes=CALLED, code=200, message="", mutated=False):
    at = f"2030-01-01T00:00:{second:02}Z"
    target = obj["metadata"] | {"resource": resource}
    obj["metadata"] |= {"uid": obj["metadata"]["name"], "generation": 1}
    event = {"verb": "create", "objectRef": target, "responseObject": obj, "requestURI": uri}
    event |= {"requestReceivedTimestamp": at, "stageTimestamp": at}
    event["responseStatus"] = {"code": code, "message": message}
    call = json.dumps({"webhook": "settled-defaults.example.com", "mutated": mutated})
    return json.dumps(event | {"annotations": dict.fromkeys(notes, call)})


def deploy(second, annotations, image="app:2", uri="?fieldManager=deploy", name="hello", **how):
    return write(
        second, "services", service(name, annotations=annotations, image=image), uri, **how
    )


def made(second, annotations, **how):
    return write(second, "revisions", revision(annotations=annotations), **how)


READY = {"status": {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}}
CURRENT, OLD = GUARDED | {STAMP: "2"}, GUARDED | {STAMP: "1"}
EXEMPTION = policy("free", workloads=["default/free"], expires="2030-01-01T00:00:15Z")
DENIED = {"code": 403, "message": "denied the request"}
START = [
    write(0, "guarddefaults", policy("stamp", templateAnnotations={STAMP: "2"}) | READY),
    deploy(5, CURRENT, "app:1"),
    write(6, "guarddefaults", EXEMPTION | READY),
    deploy(9, {}, "app:0", name="free"),
]


@pytest.mark.parametrize(
    ("event", "violation"),
    [
        (deploy(20, OLD), "admitted without version 2"),
        (deploy(20, {STAMP: "2"}), "an enforced value is missing"),
        (deploy(31, {STAMP: "2"}), "an enforced value is missing"),
        (deploy(20, OLD, "app:1", uri=""), "a template changed with no deploy"),
        (deploy(20, GUARDED, notes=FAILED_OPEN), "a default is missing"),
        (deploy(20, {}, name="free"), "an exemption was used after it expired"),
        (deploy(10, {}, name="free", **DENIED), "refused though its exemption was Ready"),
        (deploy(20, CURRENT, name="tool-a"), "a tool's template was not stored as it was written"),
        (made(41, {}, notes=FAILED_OPEN), "a Revision lacks an enforced value"),
        (made(20, OLD), "admitted without version 2"),
    ],
    ids=lambda value: "" if value.startswith("{") else value,
)
def test_a_broken_promise_is_found(event, violation):
    (found,) = Audit([*START, event], TIMELINE).violations
    assert found.startswith(violation)


def test_what_the_rule_for_outages_allows_is_counted_and_no_violation():
    allowed = [
        deploy(20, {}, name="free", **DENIED),
        deploy(20, None, name="tool-a"),
        made(31, {}, notes=[]),
        deploy(41, OLD, notes=FAILED_OPEN),
        made(41, OLD, notes=FAILED_OPEN),
        '{"cut": "sho',
    ]
    audit = Audit([*START, *allowed], TIMELINE)
    assert audit.violations == []
    assert audit.counts == {
        "deploys that a replica reviewed": 1,
        "deploys that no replica reviewed": 1,
        "Revisions that no replica reviewed": 1,
        "Revisions without values, while our mutating webhook was removed": 1,
    }


@pytest.mark.parametrize(
    ("second", "message", "needs_no_replica", "excused"),
    [
        (41, "failed calling webhook", False, True),
        (41, "failed calling webhook", True, False),
        (41, "denied the request: it is missing", False, False),
        (31, "denied the request: it is missing", False, True),
        (51, "connection refused", True, True),
        (61, "failed calling webhook", False, False),
        (20, "failed calling webhook", False, False),
    ],
)
def test_a_sound_write_may_fail_only_as_its_fault_allows(
    second, message, needs_no_replica, excused
):
    failure = Failure("write", needs_no_replica, ZERO + second, ZERO + second, message)
    assert is_excused(failure, TIMELINE) == excused


@pytest.mark.parametrize(
    ("second", "mutated", "excused"), [(41, True, True), (41, False, False), (20, True, False)]
)
def test_a_fix_may_fail_only_if_a_replica_changed_it_before_a_fault(second, mutated, excused):
    message = "failed calling webhook"
    audit = Audit([deploy(second, OLD, code=500, message=message, mutated=mutated)], TIMELINE)
    failure = Failure("fix", True, ZERO + second, ZERO + second + 1, f"500: {message}")
    assert is_excused(failure, TIMELINE, audit.half_reviewed) == excused
