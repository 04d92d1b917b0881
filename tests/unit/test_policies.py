"""Which policies are in force, and which of them select an object."""

from datetime import UTC, datetime

import pytest

from guard_defaults.admission import facts
from guard_defaults.api.names import NAMESPACE_NAME
from guard_defaults.policy.validated import ValidatedPolicy, not_in_force, policy_set
from tests.support.deciding import KnownFacts, resolution
from tests.support.objects import ON, owned, policy, revision, service

WEB = {"tier": "web"}
GUARDIANS = [[{"groups": ["example.com"], "versions": ["v1"], "kinds": ["Guardian"]}]]
STORED = [
    ValidatedPolicy.of(obj)
    for obj in (
        policy("plain", **ON),
        policy("invalid", mode="Strict"),
        policy("ending", mode="Exempt", workloads=["a/b"], expires="2030-01-01T00:00:00Z"),
        policy("waiting", **ON, requiredAPIs=GUARDIANS),
    )
]


def test_each_policy_is_in_force_or_has_a_cause():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    assert [active.name for active in policy_set(STORED, {}, now).policies] == ["plain"]
    causes = not_in_force(STORED, {}, now)
    assert causes.pop("invalid").startswith("is invalid: spec.mode: must be")
    assert causes == {
        "ending": "has expired",
        "waiting": "is inactive until the cluster serves Guardian in example.com/v1",
    }


@pytest.mark.parametrize(
    "served",
    [{("example.com", "v1"): frozenset({"Guardian"})}, {("example.com", "v1"): None}, None],
    ids=["served", "registered but silent", "no cluster to ask"],
)
def test_only_an_invalid_policy_is_out_before_its_end_and_with_its_apis(served):
    now = datetime(2029, 12, 31, tzinfo=UTC)
    assert list(not_in_force(STORED, served, now)) == ["invalid"]


@pytest.mark.parametrize(
    ("namespace", "name", "selected"),
    [("shop", "cart", True), ("shop", "api", False), ("bank", "cart", False)],
)
def test_a_policy_for_named_workloads_needs_both_namespace_and_name(namespace, name, selected):
    specs = {"a": {"mode": "Exempt", "workloads": ["shop/cart"]}}
    assert bool(resolution(specs, {NAMESPACE_NAME: namespace}, name=name).matched) == selected


@pytest.mark.parametrize(
    ("obj", "stored", "selected"),
    [
        (owned(revision(), "Configuration", "web"), None, True),
        (owned(revision(labels=WEB), "Configuration", "batch"), None, False),
        (owned(revision(labels=WEB), "Configuration", "absent"), None, True),
        (revision(labels=WEB), None, True),
        (revision(), owned(revision(), "Configuration", "web"), True),
    ],
    ids=["its owner's", "not its own", "owner gone", "no owner", "disowned by this write"],
)
async def test_a_revision_is_selected_by_its_configurations_labels(obj, stored, selected):
    web = service("web", kind="Configuration", labels=WEB)
    batch = service("batch", kind="Configuration", labels={"tier": "batch"})
    known = KnownFacts({"a": ON | {"objectSelector": {"matchLabels": WEB}}}, web, batch)
    result = await facts.resolve(known, "default", obj, stored)
    assert bool(result.matched) == selected


async def test_no_configuration_is_looked_up_unless_a_policy_reads_its_labels():
    known = KnownFacts({"a": ON | {"workloads": ["shop/cart"]}})
    known.find = pytest.fail
    result = await facts.resolve(known, "shop", owned(revision(), "Configuration", "cart"), None)
    assert [matched.name for matched in result.matched] == ["a"]
