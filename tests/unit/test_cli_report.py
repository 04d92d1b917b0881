"""What `report` prints for people: the table, the advice below it, and one workload in full."""

import csv

import pytest
import yaml

from guard_defaults.cluster.resources import GUARDIANS
from tests.support.objects import ACTIVATE, INTERVAL, ON, POD_INFO, URL
from tests.support.reporting import (
    BLOCKING,
    LEARNING,
    SET_UP,
    Shop,
    commands_in,
    rows_of,
    unwrapped,
)

OFF = {ACTIVATE: "disable"}


def mixed(namespace="shop", prefix=""):
    shop = Shop(namespace)
    for name in ("old-a", "old-b", "split"):
        shop.deploy(prefix + name)
    exemption = {
        "mode": "Exempt",
        "workloads": [f"{namespace}/{prefix}legacy"],
        "keepDefaults": False,
    }
    shop.policies = {"cluster": ON, "sec-142": exemption | {"reason": "Waits for a base image"}}
    for name in ("blocks", "learns", "ruleless", "legacy"):
        shop.deploy(prefix + name)
    shop.deploy(prefix + "split", shares=[30, 70])
    shop.deploy(prefix + "idle", shares=[])
    shop.deploy(prefix + "off", annotations=OFF)
    shop.deploy(prefix + "bare", serviceAccountName="bare", annotations={URL: "https://elsewhere"})
    shop.tokenless.add(f"{namespace}/bare")
    shop.guardian(prefix + "blocks", BLOCKING)
    shop.guardian(prefix + "learns", LEARNING)
    shop.guardian(prefix + "ruleless", {"control": {"block": True}})
    return shop


def test_each_workload_has_one_short_row_in_plain_words():
    assert rows_of(mixed().report().out) == {
        "bare": ("unguarded", "rules redirected"),
        "blocks": ("blocks", "-"),
        "idle": ("no traffic", "-"),
        "learns": ("alerts only", "-"),
        "legacy": ("unguarded", "exempt"),
        "off": ("unguarded", "opted out"),
        "old-a": ("unguarded", "needs a rollout"),
        "old-b": ("unguarded", "needs a rollout"),
        "ruleless": ("has no rules", "-"),
        "split": ("partly guarded", "needs a rollout"),
    }


def test_the_summary_begins_with_what_blocks_and_adds_up():
    summary = mixed().report().out.split("\n\n")[1]
    assert summary == (
        "10 workloads: 1 blocks, 1 only alerts, 6 are unguarded, 1 has no rules, 1 has no traffic."
    )


def test_with_long_names_no_line_is_too_long():
    out = mixed("payments-production-1", "invoice-pdf-renderer-").report().out
    assert [line for line in out.splitlines() if len(line) > 100] == []


def test_each_cause_stands_once_with_its_count_and_the_commonest_comes_first():
    out = mixed().report().out
    headings = [block.splitlines()[0] for block in out.split("\n\n")[3:]]
    assert headings == [
        "1. Needs a rollout (3 workloads): shop/old-a, shop/old-b, shop/split",
        "2. Opted out (1 workload): shop/off",
        "3. Rules redirected (1 workload): shop/bare",
        "4. Has no rules (1 workload): shop/ruleless",
        "5. Alerts only (1 workload): shop/learns",
        "Allowed: exempt (1 workload): shop/legacy",
    ]
    assert f'- {ACTIVATE}: "disable"' in out
    assert '- sec-142, with no end: "Waits for a base image"' in out


def test_the_commands_reach_the_cluster_that_the_report_came_from():
    shop = mixed()
    shop.deploy("bare", serviceAccountName="bare")
    commands = commands_in(shop.report("--context", "my $HOME").out)
    assert len(commands) == 3
    assert commands[0] == "guard-defaults rollout -n shop '--context=my $HOME'"
    assert [command for command in commands if "'--context=my $HOME'" not in command] == []


@pytest.mark.parametrize("mode", ["Default", "Enforce"])
def test_pods_that_lack_a_token_are_replaced_once_the_service_account_gives_one(mode):
    shop = Shop(cluster=ON | {"mode": mode})
    shop.deploy("a", serviceAccountName="bare")
    shop.tokenless.add("shop/bare")
    patch, delete = commands_in(shop.report().out)
    assert patch.startswith("kubectl patch serviceaccount bare -n shop")
    assert unwrapped(delete.replace("\\", "")) == (
        "kubectl delete pods -n shop -l serving.knative.dev/revision "
        "--field-selector=spec.serviceAccountName=bare"
    )


def test_a_cause_of_the_whole_cluster_is_said_once_and_first():
    shop = mixed()
    shop.installation = SET_UP._replace(features={})
    ran = shop.report()
    assert rows_of(ran.out)["blocks"] == ("unguarded", "-")
    assert "1. Knative is not set up for Guard (9 workloads)\n" in ran.out
    assert (ran.out + ran.err).count("queueproxy.mount-podinfo") == 1
    assert shop.report("-o", "json").err.count("queueproxy.mount-podinfo") == 1


def test_the_lack_of_any_policy_is_said_once():
    shop = Shop()
    shop.deploy("a")
    out = shop.report().out
    assert rows_of(out) == {"a": ("unguarded", "-")}
    assert "1. No policy switches Guard on (1 workload)" in out


def test_under_an_audit_policy_the_rows_say_what_enforce_would_do():
    shop = Shop(cluster=ON | {"mode": "Audit"})
    shop.deploy("plain")
    shop.deploy("off", annotations=OFF)
    shop.deploy("on", annotations={"guard.knative.dev/enabled": "true"})
    out = shop.report().out
    assert rows_of(out) == {
        "off": ("unguarded", "Enforce would refuse it; opted out"),
        "on": ("alerts only", "Enforce would accept it"),
        "plain": ("unguarded", "Enforce would add Guard"),
    }
    assert "would change 1 and refuse 1" in out
    ran = shop.report("-o", "json")
    counts = {"current": 1, "outdated": 1, "overridden": 0, "violating": 1}
    assert (ran.code, ran.json["summary"]["underEnforce"]) == (0, {"cluster": counts})
    assert ACTIVATE in ran.by_name["off"]["underEnforce"]["cluster"]["refusals"][0]
    assert commands_in(out) == [
        """kubectl patch gd cluster --type=merge -p '{"spec":{"mode":"Enforce"}}'"""
    ]


def test_a_proposed_policy_that_selects_nothing_is_warned_of():
    shop = Shop()
    shop.deploy("plain")
    elsewhere = ON | {"namespaceSelector": {"matchLabels": {"env": "production"}}}
    err = shop.report(proposal={"cluster": ON, "production": elsewhere}).err
    assert "the proposed policy production applies to no workload" in err
    assert "policy cluster" not in err


def test_with_a_proposal_the_rows_say_what_it_would_do():
    shop = Shop()
    shop.deploy("plain")
    shop.deploy("off", annotations=OFF)
    out = shop.report(proposal={"cluster": ON | {"mode": "Enforce"}}).out
    assert rows_of(out) == {
        "off": ("unguarded", "proposal would refuse it; next deploy refused"),
        "plain": ("unguarded", "proposal would add Guard; needs a rollout"),
    }
    assert "What to do once the proposal is applied" in out


def test_an_exempt_service_is_not_told_to_roll_out():
    shop = Shop()
    shop.deploy("a")
    free = {"mode": "Exempt", "workloads": ["shop/a"]}
    shop.policies = {"cluster": ON | {"mode": "Enforce"}, "free": free}
    out = shop.report().out
    assert rows_of(out) == {"a": ("unguarded", "exempt")}
    assert commands_in(out) == []


@pytest.mark.parametrize(
    ("own", "at_fault"),
    [
        ({"guard.knative.dev/enabled": "false"}, 'guard.knative.dev/enabled: "false"'),
        ({ACTIVATE.title(): "disable"}, f'{ACTIVATE.title()}: "disable"'),
        ({"guard.knative.dev/enabled": "true", POD_INFO: "disabled"}, f'{POD_INFO}: "disabled"'),
    ],
)
def test_an_opt_out_is_shown_as_its_owner_wrote_it(own, at_fault):
    shop = Shop(cluster=ON)
    shop.deploy("a", annotations=own)
    facts = [line for line in shop.report().out.splitlines() if line.startswith("   - ")]
    assert facts == [f"   - {at_fault}"]


def test_a_harmless_option_on_the_template_is_not_blamed_for_an_old_revisions_url():
    shop = Shop(cluster=ON)
    shop.deploy("a", annotations={URL: "https://elsewhere"})
    shop.deploy("a", shares=[30, 70], annotations={URL: "https://guard-service.knative-serving"})
    out = shop.report().out
    assert rows_of(out) == {"a": ("partly guarded", "a Revision has its own value")}
    assert f'- a-00001 has {URL}: "https://elsewhere"' in out


def test_a_revision_that_is_gone_is_named():
    shop = Shop(cluster=ON)
    shop.deploy("a", shares=[50, 50])
    out = shop.report().out
    assert rows_of(out) == {"a": ("unknown", "cannot be checked")}
    assert "Revision shop/a-00002 is gone" in out


def test_guard_is_not_said_to_block_or_alert_where_the_guardian_cannot_be_read():
    shop = Shop(cluster=ON)
    shop.deploy("a")
    shop.forbidden.add(GUARDIANS)
    ran = shop.report()
    assert rows_of(ran.out) == {"a": ("guarded", "-")}
    assert "you may not list guardians" in ran.err


def test_wide_is_the_ordinary_table_with_more_columns():
    ordinary, wide = mixed().report(), mixed().report("-o", "wide")
    assert wide.line("STATE") == "NAMESPACE NAME GUARD NOTES STATE MODE TRAFFIC DETAIL"
    assert {name: cells[:2] for name, cells in rows_of(wide.out).items()} == rows_of(ordinary.out)
    assert wide.out.partition("\n\n")[2] == ordinary.out.partition("\n\n")[2]
    assert rows_of(wide.out)["split"][2:] == (
        "outdated",
        "Default",
        "30%-behind",
        "needs a rollout",
    )


def test_several_namespaces_each_get_their_figures():
    shop, web, quiet = mixed(), Shop("web"), Shop("quiet", cluster=ON)
    web.deploy("a")
    quiet.deploy("a")
    assert (
        "Unguarded by namespace: shop 6 of 10, web 1 of 1." in shop.report(others=[web, quiet]).out
    )
    assert shop.report("-o", "json", others=[web, quiet]).json["summary"]["namespaces"] == {
        "shop": {"workloads": 10, "unguarded": 6},
        "web": {"workloads": 1, "unguarded": 1},
        "quiet": {"workloads": 1, "unguarded": 0},
    }


@pytest.mark.parametrize(("mode", "code"), [("Enforce", 1), ("Default", 0), ("Audit", 0)])
@pytest.mark.parametrize("shares", [[100, 0], [1, 99]])
def test_a_revision_that_serves_without_an_enforced_guard_is_exit_1(mode, code, shares):
    shop = Shop()
    shop.deploy("a")
    shop.policies = {"cluster": ON | {"mode": mode}}
    assert shop.report().code == code
    shop.deploy("a", shares=shares)
    assert shop.report().code == code
    shop.route("a", {2: 100})
    assert shop.report().code == 0


def test_an_enforced_guard_that_cannot_work_is_exit_1():
    shop = Shop(cluster=ON | {"mode": "Enforce"})
    shop.deploy("a")
    shop.installation = SET_UP._replace(features={})
    assert shop.report().code == 1


def test_a_tools_service_counts_by_its_revisions_and_says_why_its_template_is_bare():
    shop = Shop(cluster=ON)
    shop.deploy("a", manager="Terraform")
    item = shop.report("-o", "json").by_name["a"]
    assert (item["state"], item["protection"]) == ("current", "guarded")
    shown = unwrapped(shop.report("a").out)
    assert "stored as it was written, because Terraform owns it" in shown
    assert "Next deploy: changes no value" in shown
    del shop.policies["cluster"]
    assert f"remove {ACTIVATE}" in shop.report("a").out


def test_a_filter_narrows_the_rows_and_the_advice_but_not_the_summary():
    out = mixed().report("--state", "outdated").out
    assert list(rows_of(out)) == ["old-a", "old-b", "split"]
    assert "10 workloads: " in out
    assert commands_in(out) == ["guard-defaults rollout -n shop"]


def test_each_saved_form_has_the_same_filtered_rows():
    shop, filters = mixed(), ("--unguarded", "--state", "current,outdated")
    data = shop.report(*filters, "-o", "json").json
    assert [item["name"] for item in data["items"]] == ["bare", "legacy", "old-a", "old-b", "split"]
    assert yaml.safe_load(shop.report(*filters, "-o", "yaml").out) == data
    lines = csv.DictReader(shop.report(*filters, "-o", "csv").out.splitlines())
    assert [line["protection"] for line in lines] == ["unguarded"] * 4 + ["partly"]
    for form in ("json", "yaml"):
        assert yaml.safe_load(shop.report("--state", "violating", "-o", form).out)["items"] == []


def test_json_gives_each_reachable_revision_and_the_keys_that_it_lacks():
    assert mixed().report("-o", "json").by_name["split"]["revisions"] == [
        {
            "name": "split-00001",
            "percent": 30,
            "hasValues": False,
            "differingKeys": [POD_INFO, ACTIVATE],
        },
        {"name": "split-00002", "percent": 70, "hasValues": True, "differingKeys": []},
    ]


def test_naming_one_workload_shows_all_that_is_known_of_it():
    shop = Shop()
    shop.deploy("cart")
    shop.policies = {"cluster": {"guard": {"enabled": True, "podMonitorInterval": "2s"}}}
    shop.deploy("cart", shares=[10, 90], annotations={INTERVAL: "9s", "unrelated": "x"})
    shop.policies["extra"] = {"priority": 5, "templateAnnotations": {"a": "b"}}
    shop.guardian("cart", BLOCKING)
    *sections, advice = shop.report("shop/cart").out.split("\n\n")
    assert sections == [
        "Service shop/cart: partly guarded",
        "Policies:\n  extra (Default, priority 5)\n  cluster (Default, priority 0)",
        "Template:\n"
        '  features.knative.dev/queueproxy-podinfo: "enabled" (policy cluster)\n'
        f'  {ACTIVATE}: "enable" (policy cluster)\n'
        f'  {INTERVAL}: "9s" (its own; the policies have "2s")',
        "Revisions in use:\n"
        "  NAME         TRAFFIC   GUARD       GUARDIAN   DIFFERS IN\n"
        "  cart-00001   10%       unguarded   -          a, queueproxy-podinfo, guard-activate, "
        "guard-config-pod-monitor-interval\n"
        "  cart-00002   90%       blocks      cart       a",
        'Next deploy:\n  add a: "b" (policy extra)',
        "What to do:",
    ]
    assert commands_in(advice) == ["guard-defaults rollout shop/cart"]


@pytest.mark.parametrize("flags", [[], ["a"], ["-o", "wide"]])
def test_a_tenants_text_cannot_drive_the_terminal(flags):
    shop = Shop(cluster=ON)
    shop.deploy("a", annotations={ACTIVATE: "\x1b[2J\n{names}"})
    shop.policies["cluster"] = ON | {"mode": "Enforce"}
    out = shop.report(*flags).out
    assert "\\u001b[2J" in unwrapped(out)
    assert [line for line in out.splitlines() if not line.isprintable()] == []
