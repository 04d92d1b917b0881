"""What `strict`, `workloads` and `contact` add to the decision."""

import asyncio
from contextlib import nullcontext

import pytest

from guard_defaults.admission import traffic
from guard_defaults.admission.builtin import BuiltIn
from guard_defaults.admission.review import RefusedError, Review
from guard_defaults.api.names import KNATIVE_ROLLOUT
from guard_defaults.knative import TOKEN
from guard_defaults.policy import strict_traffic
from guard_defaults.policy.ownership import StoredTemplate
from tests.support import deciding
from tests.support.deciding import KnownFacts, resolution
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    INTERVAL,
    ON,
    URL,
    annotations,
    owned,
    revision,
    service,
)

STRICT = ON | {"mode": "Enforce"}
SHOP = {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}
ABOVE = {"priority": 1}


def outcome(specs, own, **where):
    return deciding.default(resolution(specs, **where), service(annotations=own), None)


@pytest.mark.parametrize(
    ("specs", "own", "refused"),
    [
        ({"a": STRICT}, {URL: "http://mine"}, True),
        ({"a": STRICT}, {URL.upper(): "http://mine"}, True),
        ({"a": STRICT}, {"guard.knative.dev/use-crd": "false"}, True),
        ({"a": STRICT}, {"qpoption.knative.dev/other-config-a": "b", "mine": "c"}, False),
        ({"a": STRICT | {"strict": False}}, {URL: "http://mine"}, False),
        ({"a": STRICT, "b": {"guard": {"podMonitorInterval": "2s"}}}, {INTERVAL: "9s"}, False),
        ({"a": STRICT, "b": ON | ABOVE | {"mode": "Enforce"}}, {URL: "http://mine"}, True),
        ({"a": STRICT, "b": ON | ABOVE}, {URL: "http://mine"}, True),
        ({"a": STRICT, "b": deciding.EVERYONE | {"mode": "Exempt"}}, {URL: "http://mine"}, False),
    ],
)
def test_strict_refuses_an_option_of_the_users_that_no_policy_sets(specs, own, refused):
    refusals = outcome(specs, own).refusals
    assert bool(refusals) == refused, refusals
    for refusal in refusals:
        assert f'no policy sets "{next(iter(own))}"' in refusal


def test_a_policys_refusals_and_warnings_give_its_contact():
    contact = {"contact": "ask\x1b[2J us"}
    off, tokenless = {ACTIVATE: "disable"}, service(automountServiceAccountToken=False)
    messages = [
        *outcome({"a": STRICT | contact}, off).refusals,
        *outcome({"a": STRICT | contact | {"mode": "Audit"}}, off).warnings,
        *deciding.default(resolution({"a": ON | contact}), tokenless, None).warnings,
    ]
    assert len(messages) == 3
    for message in messages:
        assert message.endswith(r"(contact: ask\x1b[2J us)")


@pytest.mark.parametrize(
    ("namespace", "name", "exempt"),
    [("shop", "cart", True), ("shop", "copy", False), ("other", "cart", False)],
)
def test_workloads_selects_by_namespace_and_name(namespace, name, exempt):
    specs = {"a": STRICT, "b": {"mode": "Exempt", "workloads": ["shop/cart"]}}
    where = {"namespace_labels": {"kubernetes.io/metadata.name": namespace}, "name": name}
    assert bool(outcome(specs, {ACTIVATE: "disable"}, **where).refusals) != exempt


def with_traffic(*targets, **fields):
    obj = service(**fields)
    keys = "revisionName", "percent", "tag"
    obj["spec"]["traffic"] = [dict(zip(keys, target, strict=False)) for target in targets]
    return obj


@pytest.mark.parametrize(
    ("before", "after", "promoted"),
    [
        ([("old", 30), ("new", 70)], [("old", 30), ("new", 70)], []),
        ([("old", 30), ("new", 70)], [("old", 10), ("new", 90)], []),
        ([("old", 30), ("new", 70)], [("old", 100)], []),
        ([("new", 100)], [("old", 0), ("new", 100)], []),
        ([("new", 100)], [("old", 0, "peek"), ("new", 100)], ["old"]),
        ([("old", 0, "a"), ("new", 100)], [("old", 0, "b"), ("new", 100)], []),
        ([], [("latest", 100)], []),
        ([("old", 100)], [(None, 100)], ["latest"]),
        ([("old", 100)], [], ["latest"]),
    ],
)
def test_a_revision_is_promoted_by_its_first_tag_or_share(before, after, promoted):
    found = strict_traffic.promoted_revisions(
        with_traffic(*after), with_traffic(*before), {"hello": "latest"}
    )
    assert found == promoted


def test_a_template_promotes_the_revision_whose_name_it_takes():
    named = service(revision="hello-a")
    assert strict_traffic.promoted_revisions(named, service(), {}) == ["hello-a"]
    assert strict_traffic.promoted_revisions(named, named, {}) == []


def test_a_revision_that_a_gradual_rollout_still_serves_is_not_promoted():
    stored = with_traffic(("new", 100)) | {"status": with_traffic(("old", 20))["spec"]}
    assert strict_traffic.promoted_revisions(with_traffic(("old", 100)), stored, {}) == []


def recorded(spec, own=None):
    """The annotations of a Revision that was deployed under the policy "a"."""
    return annotations(outcome({"a": spec}, own).object)


WITH_URL = {"guard": {"enabled": True, "url": "https://then"}}


@pytest.mark.parametrize(
    ("specs", "carried", "key"),
    [
        ({"a": STRICT}, {}, ACTIVATE),
        ({"a": STRICT | {"strict": False}}, {}, None),
        ({"a": STRICT | {"templateAnnotations": {"a": "b"}}}, GUARDED, None),
        ({"a": STRICT, "b": {"mode": "Enforce", "strict": False} | WITH_URL}, GUARDED, None),
        ({"a": STRICT}, recorded(WITH_URL), None),
        (
            {"a": STRICT | {"guard": {"enabled": True, "url": "https://now"}}},
            recorded(WITH_URL),
            None,
        ),
        ({"a": STRICT}, recorded({"guard": {"enabled": False}}), ACTIVATE),
        ({"a": STRICT}, recorded(WITH_URL) | {URL.upper(): "http://mine"}, URL),
        ({"a": STRICT}, recorded(ON, {"guard.knative.dev/guard-url": "http://mine"}), URL),
    ],
)
def test_only_a_strict_policys_options_hold_traffic_back_and_none_that_we_wrote(
    specs, carried, key
):
    old = StoredTemplate.of(revision(annotations=carried))
    breach = strict_traffic.first_violation(resolution(specs), old)
    assert (breach and breach[1].key) == key


def review_of(route, old=None):
    """The review of a write to a Route in namespace `shop`."""
    return Review(
        operation="UPDATE" if old else "CREATE",
        group="serving.knative.dev",
        version="v1",
        resource="routes",
        namespace="shop",
        object=route | {"kind": "Route"},
        old=old,
    )


async def warnings_for(route, facts, seconds=None):
    review = review_of(route)
    await traffic.check_write(review, facts, seconds=seconds)
    return review.warnings


TO_OLD = with_traffic(("old", 100))


@pytest.mark.parametrize(
    ("fields", "cause", "rollout_helps"),
    [
        ({}, f'lacks {ACTIVATE}: "enable"', True),
        ({"annotations": {ACTIVATE: "no"}}, f'has {ACTIVATE}: "no" in place of "enable"', False),
        (
            {"annotations": GUARDED | {URL: "x"}},
            f'has "{URL}", an option that no policy sets',
            False,
        ),
        ({TOKEN: False}, f'lacks {ACTIVATE}: "enable"', False),
        ({"annotations": GUARDED, TOKEN: False}, f"has {TOKEN}: false", False),
    ],
)
async def test_refused_traffic_is_told_what_is_wrong_and_what_mends_it(
    fields, cause, rollout_helps
):
    old = owned(revision("old", **fields), "Configuration")
    with pytest.raises(RefusedError) as refused:
        await warnings_for(TO_OLD, KnownFacts({"a": STRICT}, old))
    message = str(refused.value)
    assert f'"a" is strict, and refuses traffic to Revision old, which {cause}' in message
    assert '"workloads":["shop/hello"]' in message
    assert ("`guard-defaults rollout shop/hello`" in message) == rollout_helps
    (warning,) = await warnings_for(TO_OLD, KnownFacts({"a": STRICT | {"mode": "Audit"}}, old))
    assert f"(Audit) would refuse traffic to Revision old, which {cause}" in warning


@pytest.mark.parametrize("mode", ["Enforce", "Audit"])
async def test_a_revision_that_another_route_reaches_already_may_get_more_traffic(mode):
    other = service("other", kind="Route") | {"status": TO_OLD["spec"]}
    facts = KnownFacts({"a": STRICT | {"mode": mode}}, revision("old"), other)
    assert await warnings_for(TO_OLD, facts) == []


async def test_a_revision_that_no_exemption_can_name_is_offered_none():
    with pytest.raises(RefusedError, match=r"deploy its code anew$"):
        await warnings_for(TO_OLD, KnownFacts({"a": STRICT}, revision("old")))


class SlowFacts(KnownFacts):
    async def find(self, *_):
        await asyncio.Event().wait()


@pytest.mark.parametrize(("count", "seconds"), [(101, None), (5, 0.01)], ids=["many", "slow"])
async def test_traffic_that_cannot_be_checked_is_refused_only_where_enforced(count, seconds):
    route = with_traffic(*((f"made-up-{n}", 0, f"tag-{n}") for n in range(count)))
    for not_here in ({"mode": "Audit"}, {"strict": False}, {"workloads": ["other/a"]}):
        assert await warnings_for(route, SlowFacts({"a": STRICT | not_here}), seconds) == []
    with pytest.raises(RefusedError, match='"a" is strict, and cannot check so many or so large'):
        await warnings_for(route, SlowFacts({"a": STRICT}), seconds)


async def test_a_rollback_goes_on_when_it_is_the_api_server_that_is_slow():
    assert await warnings_for(TO_OLD, SlowFacts({"a": STRICT}), 0.01) == []


@pytest.mark.parametrize(
    ("specs", "stored", "refused"),
    [
        ({"a": STRICT}, None, True),
        ({"a": STRICT}, "other", True),
        ({"a": STRICT | {"workloads": ["shop/not-the-routes-name"]}}, None, True),
        ({"a": STRICT}, "{}", False),
        ({"a": STRICT | {"strict": False}}, None, False),
        ({"a": STRICT | {"workloads": ["other/a"]}}, None, False),
        ({"a": STRICT, "x": {"mode": "Exempt", "workloads": ["shop/hello"]}}, None, True),
        ({"a": STRICT, "x": {"mode": "Exempt", "namespaceSelector": SHOP}}, None, False),
    ],
)
async def test_a_route_may_keep_knatives_rollout_note_but_not_set_it(specs, stored, refused):
    def route(note):
        return {"metadata": {"name": "hello", "annotations": {KNATIVE_ROLLOUT: note}}}

    review = review_of(route("{}"), stored and route(stored))
    expected = pytest.raises(RefusedError, match=KNATIVE_ROLLOUT) if refused else nullcontext()
    with expected:
        await BuiltIn(KnownFacts(specs), "knative").run("validate", review)
