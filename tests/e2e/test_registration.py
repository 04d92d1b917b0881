"""The webhook configurations: repair, pausing, reachability and the failure policy."""

import pytest

from tests.support import chart_docs
from tests.support.api import Refused, attempt, ref
from tests.support.forwarder import Forwarder
from tests.support.objects import GUARDED, MUTATING, ON, PAUSED, VALIDATING, conditions, policy
from tests.support.registration import stored_entries
from tests.support.sandbox import metric, stopped
from tests.support.waiting import eventually

TERMS = "/webhooks/0/namespaceSelector/matchExpressions"
# In both configurations, the second entry or the third is one that fails closed.
OPENED = [{"op": "add", "path": f"/webhooks/{n}/failurePolicy", "value": "Ignore"} for n in (1, 2)]


def edit(path, value):
    return [{"op": "add", "path": path, "value": value}]


def failure_policy(sandbox):
    return stored_entries(sandbox)["defaults"]["failurePolicy"]


def webhooks_message(sandbox):
    """The message of WebhooksReady, once the policy is Ready."""
    return conditions(sandbox.wait_for("cluster", "Ready", "True"))["WebhooksReady"]["message"]


def reconcile_again(cluster, times):
    """Have the leader look at the configurations again, by changes that need no write to them."""
    for turn in range(times):
        cluster.set_policy(templateAnnotations={"example.com/same-key": str(turn)})


@pytest.fixture(scope="module")
def network():
    with Forwarder() as forwarder:
        yield forwarder


@pytest.fixture(scope="module")
def operator(sandbox, proxy, network):
    """It starts behind a firewall. `at_first` keeps what was seen before that was opened."""
    flags = f"--webhook-url={network.url}", f"--kubeconfig={proxy.kubeconfig}"
    operator = sandbox.operator(*flags)
    sandbox.api.apply(policy(**ON))
    blocked = sandbox.wait_for("cluster", "Ready", "False", "Unreachable")
    operator.at_first = conditions(blocked), failure_policy(sandbox), sandbox.defaults()
    network.replicas = [operator]
    sandbox.wait_for("cluster", "Ready", "True")
    return operator


@pytest.fixture(autouse=True)
def undo_faults(sandbox, operator, network, proxy):
    """Whatever a test did, the next one finds a reachable replica and a pristine configuration."""
    yield
    proxy.heal()
    network.replicas = [operator]
    sandbox.api.delete(MUTATING)
    eventually(lambda: sandbox.api.find(MUTATING))


def test_a_firewall_shows_in_status_and_blocks_no_deploy_before_the_first_call(operator, network):
    conditions_then, failure_policy_then, defaults_then = operator.at_first
    assert conditions_then["WebhooksReady"]["status"] == "False"
    assert f"cannot call {network.url}" in conditions_then["WebhooksReady"]["message"]
    assert failure_policy_then == "Ignore"
    assert defaults_then == {}


def test_a_later_outage_shows_in_status_and_never_opens_the_webhook(cluster, operator, network):
    cluster.set_policy(**ON)
    network.replicas = []
    eventually(lambda: not network.endpoints)
    operator.process.stop()
    operator.start()
    cluster.wait_for("cluster", "WebhooksReady", "False", "Unreachable")
    cluster.api.delete(MUTATING)
    eventually(lambda: cluster.api.find(MUTATING))
    assert failure_policy(cluster) == "Fail"
    network.replicas = [operator]
    cluster.wait_for("cluster", "Ready", "True")


@pytest.mark.parametrize("configuration", [MUTATING, VALIDATING], ids=["mutating", "validating"])
def test_any_damage_is_repaired(cluster, configuration):
    cluster.set_policy(**ON, mode="Enforce")
    intact = cluster.api.get(configuration)

    def repaired():
        stored = cluster.api.find(configuration)
        assert stored, "it does not exist"
        assert stored["metadata"].get("labels") == intact["metadata"]["labels"]
        assert stored.get("webhooks") == intact["webhooks"]
        return True

    for damage in (
        edit("/webhooks", []),
        OPENED,
        edit("/webhooks/0/clientConfig/caBundle", "bm90IGEgQ0E="),
        edit("/webhooks/0/rules/0/operations", ["DELETE"]),
        edit("/webhooks/0/matchConditions/-", {"name": "never", "expression": "false"}),
        edit("/webhooks/0/objectSelector", {"matchLabels": {"no": "one"}}),
        edit("/webhooks/0/namespaceSelector/matchLabels", {"no": "one"}),
        edit(f"{TERMS}/0/values/-", "production"),
        edit(f"{TERMS}/-", {"key": "no", "operator": "Exists"}),
        edit("/webhooks/-", intact["webhooks"][0] | {"name": "extra.example.com"}),
        edit("/metadata/labels", {}),
    ):
        cluster.api.patch(configuration, damage)
        eventually(repaired, timeout=5)
    cluster.api.delete(configuration)
    eventually(repaired, timeout=5)


def test_a_platforms_terms_are_kept_and_cause_no_more_writes(cluster, operator):
    reconcile_again(cluster, 1)
    term = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}
    cluster.api.patch(MUTATING, edit(f"{TERMS}/-", term))
    cluster.api.patch(MUTATING, OPENED)
    eventually(lambda: failure_policy(cluster) == "Fail")
    assert term in cluster.api.get(MUTATING)["webhooks"][0]["namespaceSelector"]["matchExpressions"]
    eventually(lambda: "kubernetes.azure.com/managedby" in webhooks_message(cluster))

    writes = metric(operator, "guard_defaults_webhook_configuration_writes_total")
    reconcile_again(cluster, 3)
    assert metric(operator, "guard_defaults_webhook_configuration_writes_total") == writes


def test_a_platform_that_alters_our_writes_gets_no_fight_and_is_named(cluster, operator, proxy):
    def writes():
        return metric(operator, "guard_defaults_webhook_configuration_writes_total")

    proxy.rewrite = lambda _, body: body.replace(b'"kube-system"', b'"kube-system", "managed"')
    reconcile_again(cluster, 1)
    eventually(lambda: "platform alters" in webhooks_message(cluster))
    before = writes()
    reconcile_again(cluster, 3)
    assert writes() == before
    proxy.heal()
    cluster.api.delete(MUTATING)
    eventually(lambda: "platform alters" not in webhooks_message(cluster))


def test_a_paused_configuration_is_left_alone_and_status_says_so(cluster):
    cluster.set_policy(**ON)
    cluster.api.patch(MUTATING, {"metadata": {"annotations": {PAUSED: "true"}}})
    eventually(lambda: "is paused" in webhooks_message(cluster))

    cluster.api.patch(MUTATING, OPENED)
    cluster.wait_for("cluster", "Ready", "False", "Paused")
    assert failure_policy(cluster) == "Ignore"

    cluster.api.patch(MUTATING, {"metadata": {"annotations": {PAUSED: None}}})
    cluster.wait_for("cluster", "Ready", "True")
    assert failure_policy(cluster) == "Fail"
    assert cluster.defaults() == GUARDED


def test_the_manuals_break_glass_lifts_all_with_no_replica_and_its_resume_restores_it(
    cluster, operator
):
    cluster.set_policy(**ON, mode="Enforce")
    with stopped(operator):
        chart_docs.follow(cluster, "outages.md", "Break glass")
        eventually(lambda: attempt(cluster.defaults) == {})
    cluster.wait_for("cluster", "Ready", "False", "Paused")
    chart_docs.follow(cluster, "outages.md", "Resume")
    assert cluster.defaults() == GUARDED


def test_a_policy_is_not_ready_while_its_registration_cannot_be_written(cluster, proxy):
    cluster.set_policy(**ON)
    proxy.fault = lambda r: 403 if r.method == "PUT" and "validatingwebhook" in r.path else None
    cluster.api.apply(policy(**ON, mode="Enforce"))
    cluster.wait_for("cluster", "Ready", "False", "RegistrationFailed")
    with pytest.raises(Refused, match="enforces"):
        cluster.defaults(annotations={"qpoption.knative.dev/guard-activate": "disable"})
    proxy.heal()
    cluster.wait_for("cluster", "Ready", "True")


def test_a_deleted_crd_comes_back(cluster):
    cluster.set_policy(**ON)
    definition = ref("CustomResourceDefinition", "guarddefaults.guard.security.knative.dev")
    uid = cluster.api.delete(definition)["metadata"]["uid"]
    eventually(lambda: cluster.defaults() == {})
    eventually(
        lambda: (cluster.api.find(definition) or {}).get("metadata", {}).get("uid", uid) != uid
    )
    cluster.wait_for_crds()
    cluster.set_policy(**ON)
    assert cluster.defaults() == GUARDED
