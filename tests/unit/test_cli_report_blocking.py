"""Whether Guard blocks: `report` follows the rules that Guard applies, and gates on them."""

import json
from datetime import timedelta

import pytest

from tests.support.objects import ACTIVATE, GUARDED, ON
from tests.support.reporting import ACTIVE, BLOCKING, LEARNING, NOW, Shop, rows_of, unwrapped

FROM_CONFIG_MAP = {"guard": {"enabled": True, "guardianSource": "ConfigMap"}}
SYNC = "qpoption.knative.dev/guard-config-guardian-sync-interval"
INACTIVE = {"active": False}


def item_of(shop, name="a"):
    return shop.report("-o", "json").by_name[name]


def control(*switches):
    return {"control": dict.fromkeys(switches, True)}


@pytest.mark.parametrize("source", ["CRD", "ConfigMap"])
@pytest.mark.parametrize(
    ("spec", "action"),
    [
        (control("block") | {"configured": ACTIVE}, "block"),
        (control("block", "auto") | {"learned": ACTIVE}, "block"),
        (control("block"), "none"),
        (control("block") | {"configured": INACTIVE}, "none"),
        (control("block") | {"learned": ACTIVE}, "none"),
        (control("block", "auto") | {"configured": ACTIVE}, "none"),
        (control("block", "auto") | {"configured": ACTIVE, "learned": {}}, "none"),
        (control("alert"), "none"),
        ({"control": {"alert": False}, "configured": ACTIVE}, "alert"),
        ({"configured": ACTIVE}, "alert"),
        ({}, "none"),
    ],
)
def test_only_the_rules_that_guard_chooses_count_and_only_if_active(source, spec, action):
    shop = Shop(cluster={"guard": {"enabled": True, "guardianSource": source}})
    shop.deploy("a")
    shop.guardian("a", spec if source == "CRD" else BLOCKING)
    shop.config_map("guardian.a", json.dumps(spec if source == "ConfigMap" else BLOCKING))
    item = item_of(shop)
    assert item["guardian"] == {"name": "a", "action": action}
    assert item["blocking"] is (action == "block")


def test_guard_takes_the_services_guardian_then_the_namespaces_then_its_default():
    shop = Shop(cluster=ON)
    shop.deploy("a")
    assert item_of(shop)["guardian"] == {"name": None, "action": "alert"}
    shop.guardian("ns-shop", BLOCKING)
    assert item_of(shop)["guardian"] == {"name": "ns-shop", "action": "block"}
    shop.guardian("a", LEARNING)
    assert item_of(shop)["guardian"] == {"name": "a", "action": "alert"}
    shop.guardian("a", None)
    assert item_of(shop)["guardian"] == {"name": None, "action": "alert"}


@pytest.mark.parametrize(
    ("text", "name", "action"),
    [
        ('{"Control":{"BLOCK":true},"Configured":{"Active":true}}', "a", "block"),
        ('{"control":{"block":true,"Block":false},"configured":{"active":true}}', "a", "alert"),
        (
            '{"control":{"auto":true},"control":{"auto":null},"configured":{"active":true}}',
            "a",
            "none",
        ),
        ("null", "a", "none"),
        ('{"control":{"block":"yes"}}', "ns-shop", "block"),
        ("[]", "ns-shop", "block"),
        ("", "ns-shop", "block"),
        pytest.param("[" * 100_000, "ns-shop", "block", id="deep"),
    ],
)
def test_a_config_map_is_read_as_go_reads_it(text, name, action):
    shop = Shop(cluster=FROM_CONFIG_MAP)
    shop.deploy("a")
    shop.config_map("guardian.ns-shop", json.dumps(BLOCKING))
    shop.config_map("guardian.a", text)
    assert item_of(shop)["guardian"] == {"name": name, "action": action}


def test_a_workload_blocks_only_if_the_guardian_of_every_reachable_revision_does():
    shop = Shop(cluster=FROM_CONFIG_MAP)
    shop.deploy("a")
    shop.policies = {"cluster": {"guard": {"enabled": True, "guardianSource": "CRD"}}}
    shop.deploy("a", shares=[1, 99])
    shop.guardian("a", BLOCKING)
    item = item_of(shop)
    assert (item["protection"], item["guardian"]["action"]) == ("guarded", "block")
    assert item["blocking"] is False
    shop.config_map("guardian.a", json.dumps(BLOCKING))
    assert item_of(shop)["blocking"] is True


def syncing_every(interval):
    return {"guard": {"enabled": True, "guardianSyncInterval": interval}}


@pytest.mark.parametrize(
    ("own_interval", "seconds"),
    [(None, 65), ("24h", 86_405), ("+1H", 3605), ("2s", 7), ("daily", 65)],
)
def test_it_blocks_only_once_the_sync_interval_has_gone_by(own_interval, seconds):
    shop = Shop()
    shop.deploy("a", annotations=GUARDED | ({SYNC: own_interval} if own_interval else {}))
    shop.guardian("a", BLOCKING, writes={"kubectl-patch": NOW})
    due = NOW + timedelta(seconds=seconds)

    shop.now = due - timedelta(seconds=1)
    ran, when = shop.report("--fail-on=not-blocking"), f"{due:%Y-%m-%dT%H:%M:%SZ}"
    assert (ran.code, rows_of(ran.out)) == (1, {"a": ("will block", "-")})
    assert f"shop/a blocks from {when}" in ran.out
    assert (item_of(shop)["blocking"], item_of(shop)["blocksFrom"]) == (False, when)

    shop.now = due
    assert shop.report("--fail-on=not-blocking").code == 0
    assert (item_of(shop)["blocking"], item_of(shop)["blocksFrom"]) == (True, None)


def test_the_slowest_reachable_revision_decides_when_it_blocks():
    shop = Shop(cluster=syncing_every("24h"))
    shop.deploy("a")
    shop.policies = {"cluster": syncing_every("10s")}
    shop.deploy("a", shares=[1, 99])
    shop.guardian("a", BLOCKING, writes={"kubectl-patch": NOW - timedelta(hours=1)})
    assert item_of(shop)["blocksFrom"] == "2030-01-03T02:04:10Z"


@pytest.mark.parametrize(
    ("manager", "part", "blocks"),
    [
        ("guard-service", "f:spec", True),
        ("kubectl-label", "f:metadata", True),
        ("kubectl-edit", "f:spec", False),
    ],
)
def test_only_a_change_of_the_spec_that_is_not_guard_services_starts_the_wait_again(
    manager, part, blocks
):
    shop = Shop(cluster=syncing_every("24h"))
    shop.deploy("a")
    shop.guardian("a", BLOCKING, writes={manager: NOW - timedelta(minutes=5)}, part=part)
    assert item_of(shop)["blocking"] is blocks


@pytest.mark.parametrize(("year", "blocks"), [("9999", False), ("0000", True)])
def test_a_time_that_a_tenant_made_up_stops_no_report(year, blocks):
    shop = Shop(cluster=syncing_every("24h"))
    shop.deploy("a")
    shop.guardian("a", BLOCKING, writes={"kubectl-patch": f"{year}-12-31T23:59:59Z"})
    assert item_of(shop)["blocking"] is blocks


@pytest.fixture
def gated():
    def exemption(name, **fields):
        return {"mode": "Exempt", "workloads": [f"shop/{name}"], **fields}

    shop = Shop()
    for name in ("kept", "outranked", "old"):
        shop.deploy(name)
    shop.policies = {
        "cluster": ON,
        "plain": exemption("exempt", keepDefaults=False),
        "keep": exemption("kept"),
        "keep-alerting": exemption("exempt-alerts"),
        "weak": exemption("outranked", priority=-1),
    }
    for name in ("blocks", "alerts", "exempt", "exempt-alerts"):
        shop.deploy(name)
    shop.deploy("idle", shares=[])
    for name in ("blocks", "old"):
        shop.guardian(name, BLOCKING)
    return shop


@pytest.mark.parametrize(
    ("flags", "failing"),
    [
        ([], set()),
        (["--fail-on=unguarded"], {"old", "outranked", "exempt", "kept"}),
        (["--fail-on=unguarded", "--allow-exceptions"], {"old", "outranked"}),
        (
            ["--fail-on=not-blocking"],
            {"old", "outranked", "exempt", "kept", "alerts", "exempt-alerts"},
        ),
        (["--fail-on=not-blocking", "--allow-exceptions"], {"old", "outranked", "alerts"}),
    ],
)
def test_which_workloads_fail_a_gate(gated, flags, failing):
    everything = gated.report("-o", "json")
    assert everything.json["summary"]["blocking"] == 1
    assert {name for name in everything.by_name if gated.report(name, *flags).code} == failing


def test_an_excluded_namespace_is_an_exception():
    shop = Shop("kube-system", cluster=ON)
    shop.deploy("a")
    assert shop.report("--fail-on=unguarded").code == 1
    assert shop.report("--fail-on=unguarded", "--allow-exceptions").code == 0


def test_no_exception_hides_a_refused_deploy():
    shop = Shop()
    shop.deploy("a", annotations={ACTIVATE: "disable", "b": "mine"})
    shop.policies = {
        "high": {"mode": "Enforce", "priority": 9, "templateAnnotations": {"b": "ours"}},
        "free": {"mode": "Exempt", "workloads": ["shop/a"]},
    }
    assert shop.report("--fail-on=unguarded", "--allow-exceptions").code == 1


@pytest.mark.parametrize("form", ["table", "json", "csv"])
def test_each_surprising_set_up_gets_one_warning_with_names(form):
    shop = Shop(cluster=ON)
    for name in ("eager", "frozen", "own-1", "own-2", "shared-1", "shared-2"):
        shop.deploy(name)
    shop.guardian("ns-shop", BLOCKING)
    shop.guardian("frozen", BLOCKING)
    shop.guardian("eager", control("auto", "block", "learn", "force") | {"learned": ACTIVE})
    shop.guardian("own-1", LEARNING)
    shop.guardian("own-2", {})
    _, overriding, learning, shared = unwrapped(shop.report("-o", form).err).split("warning: ")
    assert "block while they still learn: shop/eager. " in learning
    assert (
        "the blocking ns-NAMESPACE, so these do not block: shop/own-1, shop/own-2. " in overriding
    )
    assert "shop/shared-1, shop/shared-2. An edit to either reaches the pods only after" in shared


def test_a_guardian_that_will_block_on_the_first_thing_it_learns_is_warned_of():
    shop = Shop(cluster=ON)
    shop.deploy("a")
    shop.guardian("a", control("auto", "block", "learn", "force"))
    assert "block while they still learn: shop/a. " in shop.report().err


def test_blocking_by_a_config_map_is_warned_of():
    shop = Shop(cluster=FROM_CONFIG_MAP)
    shop.deploy("a")
    shop.config_map("guardian.a", json.dumps(BLOCKING))
    assert "block by those in a ConfigMap: shop/a. " in unwrapped(shop.report().err)


def test_the_way_that_works_draws_no_warning():
    shop = Shop(cluster=ON)
    shop.deploy("a")
    for spec in (LEARNING, BLOCKING):
        shop.guardian("a", spec)
        assert shop.report().err == ""
