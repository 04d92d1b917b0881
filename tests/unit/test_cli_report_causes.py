"""Each cause is found, and doing what its advice says in words mends it.

Where the advice is a command, tests/e2e/test_cli_report.py runs it as it is printed.
"""

from datetime import timedelta
from itertools import product

import pytest

from guard_defaults.cli.report.causes import Cause, Urgency
from guard_defaults.cli.report.guardians import Guardians
from guard_defaults.cluster.resources import REVISIONS
from guard_defaults.coverage.installation import CannotRead
from tests.support.objects import ACTIVATE, GUARDED, INTERVAL, ON, URL
from tests.support.reporting import BLOCKING, LEARNING, NOW, SET_UP, Shop, commands_in

OFF = {ACTIVATE: "disable"}
TOKENLESS = {"automountServiceAccountToken": False}
WITH_TEAM = ON | {"templateAnnotations": {"team": "web"}}
MENDED_BY_COMMANDS = {
    Cause.NO_POLICY_AT_ALL,
    Cause.NEEDS_ROLLOUT,
    Cause.NEEDS_ROLLOUT_WHILE_IDLE,
    Cause.OTHERS_REVISION,
    Cause.REVISIONS_OWN_VALUE,
    Cause.RELABELLED,
    Cause.AUDIT_ONLY,
}
SCENARIOS = {}


def scenario(cause):
    """Each brings the cause about for the Service `a`, yields, and then follows the advice."""

    def register(function):
        SCENARIOS[function.__name__] = cause, function
        return function

    return register


@scenario(Cause.CLUSTER_NOT_READY)
def pod_info_is_not_allowed(shop):
    shop.deploy("a")
    shop.installation = SET_UP._replace(features={})
    yield
    shop.installation = SET_UP


@scenario(Cause.CLUSTER_UNCHECKED)
def knatives_settings_cannot_be_read(shop):
    shop.deploy("a")
    shop.installation = SET_UP._replace(features=CannotRead("it is forbidden"))
    yield
    shop.installation = SET_UP


@scenario(Cause.REFUSED)
def an_opt_out_predates_enforce(shop):
    shop.deploy("a", annotations=OFF)
    shop.policies["cluster"] = ON | {"mode": "Enforce"}
    yield
    shop.deploy("a")


@scenario(Cause.WOULD_BE_REFUSED)
def an_audited_service_has_an_option_of_its_own(shop):
    shop.policies["trial"] = ON | {"mode": "Audit"}
    shop.deploy("a", annotations={INTERVAL: "9s"})
    yield
    shop.deploy("a")


@scenario(Cause.LOSES_EXTENSION)
def the_policy_is_gone(shop):
    shop.deploy("a")
    del shop.policies["cluster"]
    yield
    shop.policies["cluster"] = ON


@scenario(Cause.LOSES_EXTENSION)
def an_exemption_drops_the_defaults(shop):
    shop.deploy("a")
    shop.policies["free"] = {"mode": "Exempt", "workloads": ["shop/a"], "keepDefaults": False}
    yield
    del shop.policies["free"]


@scenario(Cause.NEEDS_DEPLOY)
def a_named_revision_lacks_a_template_annotation(shop):
    shop.deploy("a", revision="a-00001")
    shop.policies["cluster"] = WITH_TEAM
    yield
    shop.deploy("a", revision="a-00002")


@scenario(Cause.NEEDS_DEPLOY)
def a_tools_revision_lacks_a_template_annotation(shop):
    shop.deploy("a", manager="Terraform")
    shop.policies["cluster"] = WITH_TEAM
    yield
    shop.deploy("a", manager="Terraform")


@scenario(Cause.OLD_REVISION)
def a_pinned_revision_lacks_a_template_annotation(shop):
    shop.deploy("a")
    shop.policies["cluster"] = WITH_TEAM
    shop.deploy("a", shares=[30, 70])
    yield
    shop.route("a", {2: 100})


@scenario(Cause.OLD_REVISION)
def a_pinned_revision_withholds_the_token(shop):
    shop.deploy("a", **TOKENLESS)
    shop.deploy("a", shares=[30, 70])
    yield
    shop.route("a", {2: 100})


@scenario(Cause.NO_TOKEN)
def the_template_withholds_the_token(shop):
    shop.deploy("a", **TOKENLESS)
    yield
    shop.deploy("a")


@scenario(Cause.OPTED_OUT)
def the_template_opts_out(shop):
    shop.deploy("a", annotations=OFF)
    yield
    shop.deploy("a")


@scenario(Cause.NOT_SELECTED)
def the_selector_misses_it(shop):
    shop.policies["cluster"] = ON | {"objectSelector": {"matchLabels": {"tier": "web"}}}
    shop.deploy("a")
    yield
    shop.policies["cluster"] = ON
    assert detail(shop) == Cause.NEEDS_ROLLOUT.label
    shop.roll_out()


@scenario(Cause.NOT_SELECTED)
def guard_was_taken_off_and_only_the_template_still_has_it(shop):
    shop.deploy("a")
    shop.policies["cluster"] = ON | {"objectSelector": {"matchLabels": {"tier": "web"}}}
    shop.roll_out()
    yield
    shop.policies["cluster"] = ON
    shop.roll_out()


@scenario(Cause.OLD_REVISION)
def the_team_switched_guard_on_itself_and_pinned_a_revision_from_before(shop):
    del shop.policies["cluster"]
    shop.deploy("a")
    shop.deploy("a", shares=[30, 70], annotations={"guard.knative.dev/enabled": "true"})
    yield
    shop.route("a", {2: 100})


@scenario(Cause.REDIRECTED)
def the_template_has_its_own_url(shop):
    shop.deploy("a", annotations={URL: "https://elsewhere"})
    yield
    shop.deploy("a")


@scenario(Cause.RESERVED_NAME)
def it_has_the_name_of_the_namespaces_guardian(shop):
    shop.deploy("ns-shop")
    yield
    shop.delete("ns-shop")
    shop.deploy("a")


@scenario(Cause.FAILING)
def a_quota_refuses_its_new_pods(shop):
    shop.deploy("a")
    failed = {"type": "Ready", "status": "False", "reason": "FailedCreate"}
    shop.revisions["a-00001"]["status"] = {"conditions": [failed]}
    yield
    del shop.revisions["a-00001"]["status"]


@scenario(Cause.UNREADABLE)
def a_route_names_a_revision_that_is_gone(shop):
    shop.deploy("a", shares=[50, 50])
    yield
    shop.route("a", {1: 100})


@scenario(Cause.NO_RULES)
def the_guardian_has_no_active_rules(shop):
    shop.deploy("a")
    shop.guardian("a", {"control": {"block": True}})
    yield
    shop.guardian("a", {"control": {"block": True}, "configured": {"active": True}})


@scenario(Cause.ALERTS_ONLY)
def the_guardian_still_learns(shop):
    shop.deploy("a")
    shop.guardian("a", LEARNING)
    yield
    shop.guardian("a", BLOCKING)


@scenario(Cause.WILL_BLOCK)
def the_guardian_has_just_been_patched(shop):
    shop.deploy("a")
    shop.guardian("a", BLOCKING, writes={"kubectl-patch": NOW})
    yield
    shop.now += timedelta(seconds=65)


@scenario(Cause.AWAITS_RESTART)
def the_namespaces_guardian_was_edited(shop):
    shop.deploy("a")
    shop.guardians = Guardians()
    shop.guardians.service_started = NOW - timedelta(days=2)
    shop.guardian("ns-shop", BLOCKING, writes={"kubectl-patch": NOW - timedelta(days=1)})
    assert shop.report("--fail-on=not-blocking").code == 1
    yield
    shop.guardians.service_started = NOW
    assert detail(shop).startswith("will block: ")
    shop.now += timedelta(seconds=65)


@scenario(Cause.HIDDEN_REVISIONS)
def the_user_may_not_see_what_a_rollout_has_done(shop):
    del shop.policies["cluster"]
    shop.deploy("a")
    shop.policies["cluster"] = ON
    shop.roll_out()
    shop.forbidden.add(REVISIONS)
    revisions, shop.revisions = shop.revisions, {}
    assert shop.report("-o", "json").by_name["a"]["state"] is None
    yield
    shop.forbidden.clear()
    shop.revisions = revisions


def detail(shop):
    (item,) = shop.report("-o", "json").json["items"]
    return item["detail"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_advice_mends_the_cause(name):
    cause, function = SCENARIOS[name]
    shop = Shop(cluster=ON)
    shop.guardian("a", BLOCKING)
    steps = function(shop)
    next(steps)
    assert detail(shop).partition(": ")[0] == cause.label
    assert commands_in(shop.report().out) == []
    next(steps, None)
    assert detail(shop) == ""


def test_every_cause_that_needs_mending_is_tried():
    to_mend = {cause for cause in Cause if cause.urgency < Urgency.ALLOWED}
    assert {cause for cause, _ in SCENARIOS.values()} | MENDED_BY_COMMANDS == to_mend


@pytest.mark.parametrize(
    "policy",
    [None, ON, ON | {"mode": "Enforce"}, ON | {"mode": "Audit"}, {"guard": {"enabled": False}}],
)
def test_a_service_that_does_not_block_always_gets_advice_and_never_a_rollout_twice(policy):
    deploys = [{}, {"annotations": OFF}, {"annotations": GUARDED | {URL: "https://x"}}, TOKENLESS]
    no_advice = ("", Cause.OVERRIDDEN.label, Cause.NEEDS_ROLLOUT.label, Cause.LOSES_EXTENSION.label)
    for before, old, new in product([{}, {"cluster": ON}], deploys, deploys):
        shop = Shop(**before)
        shop.deploy("a", **old)
        shop.deploy("a", shares=[50, 50], **new)
        shop.policies = {"cluster": policy} if policy else {}
        shop.roll_out()
        assert detail(shop).partition(": ")[0] not in no_advice, (before, old, new)
