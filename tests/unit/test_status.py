"""What a policy's status should say, when it is written, and which changes are Events."""

import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from guard_defaults.api.conditions import false, true, unknown
from guard_defaults.cluster.informer import Informer
from guard_defaults.cluster.loops import Trigger, wait_until
from guard_defaults.cluster.policy_cache import PolicySnapshot
from guard_defaults.cluster.resources import NAMESPACES
from guard_defaults.controller.coverage.count import COUNT_FAILED, PolicyCount
from guard_defaults.controller.status.conditions import StatusInputs, status_for
from guard_defaults.controller.status.events import condition_states, events_since
from guard_defaults.controller.status.metrics import PolicyMetrics
from guard_defaults.controller.status.reconciler import MAX_WAIT_SECONDS, StatusReconciler
from guard_defaults.coverage.installation import Installation
from guard_defaults.knative import labels_of
from guard_defaults.policy.validated import ValidatedPolicy, policy_set
from tests.support.objects import conditions

NOTE = {"templateAnnotations": {"a": "b"}}
REACHED = true("Reached", "")
COUNTED = PolicyCount({"matched": 3}, true("Current", ""))
COUNTING = PolicyCount(None, unknown("Counting", ""))
FAILED = PolicyCount(None, COUNT_FAILED)
NO_KNATIVE = Installation("knative-serving", None, None, None, False)


def policy(name, spec, generation=1):
    return {"metadata": {"name": name, "generation": generation}, "spec": spec}


def snapshot_of(*objects):
    validated = {obj["metadata"]["name"]: ValidatedPolicy.of(obj) for obj in objects}
    expired = {name for name in validated if validated[name].has_expired()}
    policies = policy_set(validated.values(), {})
    return PolicySnapshot(validated, {}, set(), expired, policies)


def status(spec=NOTE, generation=1, before=None, now="1", **inputs):
    snapshot = snapshot_of(policy("a", spec, generation))
    all_well = StatusInputs(snapshot, REACHED, NO_KNATIVE, COUNTED)
    return status_for(snapshot.validated["a"], all_well._replace(**inputs), before or {}, now)


def state(status, type_):
    condition = conditions({"status": status})[type_]
    return condition["status"], condition["reason"]


def message(status, type_):
    return conditions({"status": status})[type_]["message"]


EXEMPT = {"mode": "Exempt", "workloads": ["a/b"]}
MISSING_API = [[{"groups": ["a"], "versions": ["v1"], "kinds": ["B"]}]]


@pytest.mark.parametrize(
    ("inputs", "ready"),
    [
        ({}, ("True", "Active")),
        ({"policy_count": FAILED}, ("True", "Active")),
        ({"webhooks_ready": false("Unreachable", "")}, ("False", "Unreachable")),
        ({"spec": {}}, ("False", "InvalidSpec")),
        ({"spec": {"mode": "Exempt"}}, ("False", "InvalidSpec")),
        ({"spec": NOTE | {"requiredAPIs": MISSING_API}}, ("False", "APIMissing")),
        ({"spec": EXEMPT | {"expires": "2999-01-01T00:00:00Z"}}, ("True", "Active")),
        ({"spec": EXEMPT | {"expires": "2001-01-01T02:00:00+02:00"}}, ("False", "Expired")),
    ],
)
def test_ready_is_true_only_while_the_policy_is_applied(inputs, ready):
    assert state(status(**inputs), "Ready") == ready


@pytest.mark.parametrize("count", [COUNTING, FAILED])
def test_counts_are_never_shown_under_a_later_generation(count):
    assert status(policy_count=count, before=status())["coverage"] == {"matched": 3}
    assert "coverage" not in status(policy_count=count, before=status(), generation=2)


def test_what_cannot_be_checked_now_stays_as_it_was_for_the_same_generation_only():
    unread = {"installation": None, "before": status()}
    assert state(status(**unread), "PrerequisitesMet") == ("True", "NotNeeded")
    assert state(status(**unread, generation=2), "PrerequisitesMet") == ("Unknown", "NotChecked")


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"policy_count": COUNTING}, "Active"),
        ({"policy_count": FAILED}, "CountFailed"),
        ({"policy_count": FAILED, "spec": {"guard": {"enabled": True}}}, "KnativeConfigNotFound"),
        ({"policy_count": FAILED, "spec": {}}, "InvalidSpec"),
    ],
)
def test_the_reason_is_that_of_the_condition_that_most_needs_attention(inputs, reason):
    assert status(**inputs)["reason"] == reason


@pytest.mark.parametrize(
    ("inputs", "type_", "start"),
    [
        ({"spec": {"qpoptions": {"guard-activate": "true"}}}, "Ready", "Fix spec.qpoptions["),
        ({"spec": NOTE | {"requiredAPIs": MISSING_API}}, "Ready", "Install the API or "),
        ({"spec": EXEMPT | {"expires": "2001-01-01T00:00:00Z"}}, "Ready", "Delete this exemption"),
        ({"spec": {"qpoptions": {"guard-config-use-crds": "true"}}}, "Accepted", "Check spec."),
        ({"has_knative": False}, "WebhooksReady", "Install Knative"),
        ({"has_knative": False, "webhooks_ready": false("Paused", "Resume")}, "Ready", "Resume"),
    ],
)
def test_a_message_leads_with_the_first_thing_to_do(inputs, type_, start):
    assert message(status(**inputs), type_).startswith(start)


def test_ready_says_whether_an_exemption_keeps_the_defaults():
    assert "still get the defaults" in message(status(EXEMPT), "Ready")
    assert "lose their defaults" in message(status(EXEMPT | {"keepDefaults": False}), "Ready")


@pytest.mark.parametrize("spec", [{}, NOTE | {"requiredAPIs": MISSING_API}])
def test_a_policy_that_is_not_in_force_says_what_becomes_of_its_values(spec):
    assert "not applied or enforced, but workloads keep" in message(status(spec), "Ready")


def test_counts_that_were_given_up_are_not_left_standing():
    given_up = status(policy_count=PolicyCount(None, false("OutOfMemory", "")), before=status())
    assert ("coverage" in given_up, given_up["reason"]) == (False, "OutOfMemory")


def test_the_metrics_name_only_a_policy_for_the_whole_cluster():
    def stored(name, spec, ready="True"):
        counts = {"current": 0, "outdated": 2, "overridden": 0, "violating": 0}
        status = {"coverage": counts, "conditions": [{"type": "Ready", "status": ready}]}
        return policy(name, spec) | {"status": status}

    objects = [
        stored("cluster", NOTE),
        stored("team-a", NOTE | {"namespaceSelector": {"matchLabels": {"team": "a"}}}, "Unknown"),
        stored("shop-cart", EXEMPT | {"expires": "2999-01-01T00:00:00Z"}),
        stored("shop-next", EXEMPT | {"expires": "2100-01-01T00:00:00Z"}),
        stored("shop-past", EXEMPT | {"expires": "2001-01-01T00:00:00Z"}, "False"),
    ]
    items = {obj["metadata"]["name"]: obj for obj in objects}
    cache = SimpleNamespace(snapshot=snapshot_of(*objects), stored=SimpleNamespace(items=items))
    assert [
        (*sample.labels.values(), sample.value)
        for family in PolicyMetrics(cache).collect()
        for sample in family.samples
        if sample.value
    ] == [
        ("cluster", "outdated", 2),
        ("(others)", "outdated", 6),
        ("cluster", "Ready", 1),
        ("(others)", "Ready", -1),
        ("(others)", datetime(2100, 1, 1, tzinfo=UTC).timestamp()),
    ]


def test_only_a_change_moves_a_transition_time_or_makes_an_event():
    first = status()
    assert status(before=first, now="2") == first
    later = status(before=first, now="2", webhooks_ready=false("Unreachable", "no route"))
    moved = [item["type"] for item in later["conditions"] if item["lastTransitionTime"] == "2"]
    assert moved == ["WebhooksReady", "Ready"]
    assert list(events_since(condition_states(first), first)) == []
    assert list(events_since(condition_states(first), later)) == [
        ("Warning", "Unreachable", "Ready is False: no route")
    ]


class Leader:
    """A StatusReconciler whose other loops, clock and API server are set by the test."""

    def __init__(self, *objects):
        self.seconds = 0
        self.stored = {obj["metadata"]["name"]: obj for obj in objects}
        snapshot = snapshot_of(*objects)
        self.probe = SimpleNamespace(webhooks_ready=REACHED, changed=Trigger())
        self.labels = {}
        self.namespaces = Informer(None, NAMESPACES, labels_of)
        cache = SimpleNamespace(
            snapshot=snapshot,
            stored=SimpleNamespace(items=self.stored, put=self._put, changed=Trigger()),
            namespaces=self.namespaces,
            changed=Trigger(),
            excluded=set(),
        )
        cluster = SimpleNamespace(now=lambda: datetime.now(UTC), replace=self._replace)
        context = SimpleNamespace(cluster=cluster, policy_cache=cache, is_fresh=lambda: True)
        counter = SimpleNamespace(
            of=lambda _: COUNTED,
            has_knative=True,
            workload_labels=lambda *_: self.labels,
            changed=Trigger(),
        )
        installation = SimpleNamespace(current=NO_KNATIVE, changed=Trigger())
        self.reconciler = StatusReconciler(
            context, installation, self.probe, counter, lambda: self.seconds
        )

    async def status(self, after=0):
        """The status of the policy "a", after so many more seconds and one pass."""
        self.seconds += after
        await self.reconciler.reconcile()
        return self.stored["a"].get("status")

    async def _replace(self, path, obj):
        return obj

    def _put(self, obj):
        self.stored[obj["metadata"]["name"]] = obj


async def test_a_status_waits_for_the_probe_but_does_not_stay_ready_for_ever():
    leader = Leader(policy("a", NOTE))
    ready = await leader.status()
    leader.probe.webhooks_ready = None
    assert await leader.status() == ready
    assert await leader.status(after=MAX_WAIT_SECONDS - 1) == ready
    assert state(await leader.status(after=1), "Ready") == ("False", "NotInEffect")

    leader.probe.webhooks_ready = REACHED
    assert state(await leader.status(), "Ready") == ("True", "Active")
    leader.probe.webhooks_ready = None
    assert state(await leader.status(after=1), "Ready") == ("True", "Active")


async def test_an_exemption_says_so_while_a_higher_enforce_policy_selects_its_workload():
    selecting = {"priority": 10, "objectSelector": {"matchLabels": {"tier": "front"}}}
    leader = Leader(policy("a", EXEMPT), policy("prod", NOTE | selecting | {"mode": "Enforce"}))
    assert "prod" not in message(await leader.status(), "Accepted")
    leader.labels = {"tier": "front"}
    written = await leader.status()
    assert message(written, "Accepted").startswith("Raise spec.priority to 10")
    assert state(written, "Ready") == ("True", "Active")


async def test_an_exemptions_warning_follows_the_labels_of_its_namespace():
    selecting = {"priority": 10, "namespaceSelector": {"matchLabels": {"env": "prod"}}}
    leader = Leader(policy("a", EXEMPT), policy("prod", NOTE | selecting | {"mode": "Enforce"}))
    running = asyncio.create_task(leader.reconciler.run())
    try:
        await asyncio.wait_for(wait_until(lambda: "status" in leader.stored["a"]), 10)
        for labels, start in [({"env": "prod"}, "Raise spec.priority"), ({}, "The spec is valid")]:
            leader.namespaces._store("a", labels)
            assert message(await leader.status(), "Accepted").startswith(start)
    finally:
        running.cancel()
        await asyncio.wait([running])
