"""A policy that turns invalid or inactive gives nothing more, and takes nothing away."""

import pytest

from guard_defaults.admission import facts
from guard_defaults.admission.builtin import BuiltIn
from guard_defaults.admission.review import Review
from guard_defaults.connection.errors import ApiError
from guard_defaults.policy import record
from guard_defaults.policy.validated import ValidatedPolicy, policy_set
from tests.support.deciding import EVERYONE, INACTIVE, KnownFacts, check, default, resolution
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    ON,
    RECORD,
    URL,
    annotations,
    owned,
    policy,
    revision,
    service,
    values,
)

GAVE = {"guard": {"enabled": True, "url": "https://ours"}}
GIVEN = GUARDED | {URL: "https://ours"}
DORMANT = {"a": GAVE | INACTIVE}
STRICT = {"b": ON | {"mode": "Enforce"}}
STORED = default(resolution({"a": GAVE}), service()).object
LATEST = {"status": {"latestCreatedRevisionName": "hello-00001"}}


async def admitted(specs, obj, stored=None, *others):
    """The object to store, or the refusals."""
    matched = await facts.resolve(KnownFacts(specs, *others), "default", obj, stored)
    outcome = default(matched, obj, stored)
    return outcome.refusals or check(matched, outcome.object, stored).refusals or outcome.object


@pytest.mark.parametrize("carried", [None, annotations(STORED)], ids=["replace", "apply"])
@pytest.mark.parametrize("others", [{}, STRICT], ids=["alone", "beside a strict policy"])
async def test_a_deploy_keeps_what_the_policy_gave(carried, others):
    request = service(annotations=carried, image="app:2")
    assert values(await admitted(DORMANT | others, request, STORED)) == GIVEN


@pytest.mark.parametrize(
    ("spec", "is_dormant"),
    [
        (ON | {"newerField": 1}, True),
        ({"mode": "Enforcing", "priority": "high"}, True),
        (ON | {"mode": "Audit", "newerField": 1}, False),
        ({"mode": "Exempt"}, False),
        (ON, False),
    ],
)
def test_an_invalid_policy_is_dormant_unless_its_mode_sets_nothing(spec, is_dormant):
    assert bool(policy_set([ValidatedPolicy.of(policy(**spec))], {}).dormant) == is_dormant


@pytest.mark.parametrize(
    ("others", "own", "expected"),
    [
        ({}, {URL: "https://mine"}, GUARDED | {URL: "https://mine"}),
        ({"b": {"guard": {"url": "https://b"}}}, {}, GUARDED | {URL: "https://b"}),
        ({"x": EVERYONE | {"mode": "Exempt"}}, {}, GIVEN),
        ({"x": EVERYONE | {"mode": "Exempt", "keepDefaults": False}}, {}, {}),
        ({"x": EVERYONE | {"mode": "Exempt", "keepDefaults": False, "priority": -1}}, {}, GIVEN),
    ],
)
async def test_the_team_an_active_policy_and_a_hiding_exemption_override_it(others, own, expected):
    request = service(annotations=own, image="app:2")
    assert values(await admitted(DORMANT | others, request, STORED)) == expected


async def test_a_new_service_gets_nothing_from_it_even_by_a_record():
    assert values(await admitted(DORMANT, STORED)) == {}
    assert "switches Guard off" in default(resolution(DORMANT), STORED).warnings[0]


async def test_a_forged_record_gains_nothing_and_another_value_is_refused():
    forged = {URL: "http://mine", RECORD: record.write({URL: record.Entry("http://mine", "a")})}
    assert values(await admitted(DORMANT | STRICT, service(annotations=forged), STORED)) == GIVEN
    (refusal, *_) = await admitted(
        DORMANT | STRICT, service(annotations={URL: "http://mine"}), STORED
    )
    assert "no policy sets" in refusal


@pytest.mark.parametrize("field", ["latestCreatedRevisionName", "latestReadyRevisionName"])
async def test_a_bare_templates_next_revision_keeps_what_the_latest_had(field):
    configuration = service(kind="Configuration") | {"status": {field: "hello-00001"}}
    latest, new = revision(annotations=annotations(STORED)), revision("hello-00002")
    made = await admitted(DORMANT, owned(new, "Configuration"), None, configuration, latest)
    assert made["metadata"]["annotations"] == annotations(STORED)


@pytest.mark.parametrize(("uid", "expected"), [("real", GIVEN), ("guessed", {})])
async def test_a_template_with_no_record_goes_by_its_latest_revision(uid, expected):
    real, stored = service() | LATEST, service()
    real["metadata"]["uid"], stored["metadata"]["uid"] = "real", uid
    latest = revision(annotations=annotations(STORED))
    assert values(await admitted(DORMANT, service(image="app:2"), stored, real, latest)) == expected


async def test_so_does_one_whose_record_is_older_than_a_rollout():
    other = {"b": {"templateAnnotations": {"k": "v"}}}
    stored = default(resolution(other), service()).object | LATEST
    latest = revision(annotations=annotations(STORED))
    deployed = await admitted(DORMANT | other, service(image="app:2"), stored, stored, latest)
    assert values(deployed) == GIVEN | {"k": "v"}


@pytest.mark.parametrize("carried", [None, annotations(STORED)], ids=["bare", "with its record"])
async def test_a_restored_revision_is_not_refused_for_what_it_keeps(carried):
    configuration, latest = (
        service(kind="Configuration") | LATEST,
        revision(annotations=annotations(STORED)),
    )
    restored = owned(revision("hello-old", annotations=carried), "Configuration")
    made = await admitted(DORMANT | STRICT, restored, None, configuration, latest)
    assert made["metadata"]["annotations"].items() > GIVEN.items()


async def test_an_opt_out_still_switches_guard_off():
    request = service(annotations={ACTIVATE: "disable"})
    assert values(await admitted(DORMANT, request, STORED))[ACTIVATE] == "disable"


async def warnings_of_a_deploy(known, stored):
    request = service(image="app:2")
    review = Review(
        operation="UPDATE",
        group="serving.knative.dev",
        version="v1",
        resource="services",
        namespace="default",
        object=request,
        old=stored,
    )
    await BuiltIn(known, "knative").run("mutate", review)
    return review.warnings


@pytest.mark.parametrize(
    ("specs", "count"), [({}, 1), ({"b": {"guard": {"enabled": False}}}, 1), (DORMANT, 0)]
)
async def test_a_deploy_is_warned_of_losing_what_only_its_revision_had(specs, count):
    stored, latest = service() | LATEST, revision(annotations=annotations(STORED))
    warnings = await warnings_of_a_deploy(KnownFacts(specs, stored, latest), stored)
    assert ["switches Guard off" in warning for warning in warnings] == [True] * count


class Throttled(KnownFacts):
    async def find(self, *_):
        raise ApiError(429, "too many requests")


async def test_an_outdated_value_stays_on_a_new_revision_if_it_may_be_pinned():
    new = revision(annotations=annotations(STORED))
    changed = resolution({"a": {"guard": {"enabled": True, "url": "https://new"}}})
    assert await facts.pinned_keys(KnownFacts({}), "default", changed, new) == set()
    assert await facts.pinned_keys(Throttled({}), "default", changed, new) == {URL}


async def test_a_deploy_goes_on_if_its_revision_cannot_be_read_for_a_warning():
    assert await warnings_of_a_deploy(Throttled({}), service() | LATEST) == []
