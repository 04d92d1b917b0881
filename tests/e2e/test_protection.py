"""Which traffic is guarded: the status, the metrics, `report` and PolicyReports say the same."""

from datetime import UTC, datetime, timedelta

import pytest

from guard_defaults.sandbox.knative_crds import stand_in
from tests.support import guard_service
from tests.support.api import ref
from tests.support.command import run
from tests.support.objects import (
    ACTIVATE,
    CONTROLLER,
    GUARDED,
    ON,
    annotations,
    conditions,
    owned,
    service,
)
from tests.support.sandbox import metric, stopped
from tests.support.waiting import eventually
from tests.support.workloads import revision_of, route, traffic

GUARD_API = "guard.security.knative.dev/v1alpha1"


@pytest.fixture(scope="module")
def operator(sandbox, proxy):
    guard_service.set_up_knative(sandbox.api)
    return sandbox.operator("--policy-reports=true", f"--kubeconfig={proxy.kubeconfig}")


def deploy(cluster, namespace, name, suffix="00001", shares=None, **fields):
    """Apply a Service, and then do Knative's part: make its Revision and route to it."""
    knative = cluster.client(CONTROLLER)
    image = f"example.com/app:{suffix}"
    stored = cluster.api.apply(service(name, namespace, image=image, **fields))
    knative.create(revision_of(stored, suffix))
    knative.patch(stored, traffic(shares or {f"{name}-{suffix}": 100}), "/status")
    return stored


@pytest.fixture(scope="module")
def shop(sandbox, operator):
    """A namespace with a Service for each of several outcomes. No test changes what is in it."""
    api = sandbox.api
    api.create(ref("Namespace", "shop"))
    deploy(sandbox, "shop", "old")
    deploy(sandbox, "shop", "split")
    sandbox.set_policy(**ON)
    deploy(sandbox, "shop", "split", "00002", {"split-00001": 10, "split-00002": 90})
    deploy(sandbox, "shop", "good")
    deploy(sandbox, "shop", "off", annotations={ACTIVATE: "disable"})
    deploy(sandbox, "shop", "maps", annotations={"guard.knative.dev/use-crd": "false"})
    blocking = {"control": {"block": True}, "configured": {"active": True}}
    api.create(ref("Guardian", "good", "shop", GUARD_API) | {"spec": blocking})
    return sandbox


@pytest.fixture
def scratch(shop):
    """A namespace for one test. Its Knative objects are deleted afterwards, to leave the counts."""
    namespace = shop.namespace()
    yield namespace
    for plural in ("services", "configurations", "routes", "revisions"):
        path = f"/apis/serving.knative.dev/v1/namespaces/{namespace}/{plural}"
        shop.api.call("DELETE", path)
        for finalizing in shop.api.call("GET", path)["items"]:
            shop.api.patch(finalizing, {"metadata": {"finalizers": None}})
    eventually(lambda: coverage(shop).get("matched") == 5)


@pytest.fixture
def install_report_crd(shop):
    """A function that makes the cluster serve PolicyReports, until the test ends."""
    definition = stand_in("wgpolicyk8s.io", "v1alpha2", "PolicyReport")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema
    yield lambda: shop.api.create(definition)
    shop.kubectl("delete", "crd", definition["metadata"]["name"], "--ignore-not-found")


@pytest.fixture
def faults(proxy):
    yield proxy
    proxy.heal()


def set_guard_service_ready(cluster, ready):
    guard_service.set_ready(cluster.api, ready)
    guard_service.poll_now(cluster)


def report(cluster, *flags):
    return run("report", "-n", "shop", *flags, cluster=cluster)


def stored_policy(cluster):
    return cluster.api.get(ref("GuardDefaults", "cluster"))


def coverage(cluster):
    return stored_policy(cluster)["status"].get("coverage", {})


def counted_message(cluster):
    return conditions(stored_policy(cluster))["Counted"]["message"]


def policy_report(cluster, namespace):
    api_version = "wgpolicyk8s.io/v1alpha2"
    return cluster.api.find(ref("PolicyReport", "guard-defaults", namespace, api_version))


def assert_unguarded(cluster, *others):
    """The status and `report` both find the four unguarded Services of the shop, and these."""
    expected = sorted(["shop/maps", "shop/off", "shop/old", "shop/split", *others])

    def has_caught_up():
        assert coverage(cluster).get("sample", {}).get("unguarded") == expected
        return True

    eventually(has_caught_up, 30)
    assert coverage(cluster)["unguarded"] == len(expected)
    summary = run("report", "-A", "-o", "json", cluster=cluster).json["summary"]
    assert summary["unguarded"] == len(expected)


def test_status_metrics_and_report_agree(shop, operator):
    assert_unguarded(shop)
    ran = report(shop, "-o", "json")
    assert {
        name: (item["protection"], *item["unguardedBecause"]) for name, item in ran.by_name.items()
    } == {
        "good": ("guarded",),
        "maps": ("unguarded", "redirected"),
        "off": ("unguarded", "opted-out"),
        "old": ("unguarded", "not-deployed"),
        "split": ("partly", "old-revision"),
    }
    assert ran.by_name["good"]["guardian"] == {"name": "good", "action": "block"}
    assert ran.code == 0, ran.err
    outdated = [f"shop/{name}" for name, item in ran.by_name.items() if item["state"] == "outdated"]
    assert outdated == coverage(shop)["sample"]["outdated"] == ["shop/old", "shop/split"]
    assert report(shop, "--fail-on", "unguarded").code == 1
    assert report(shop, "good", "--fail-on", "unguarded").code == 0
    assert metric(operator, "guard_defaults_unguarded_workloads", reason="opted-out") == 1
    assert metric(operator, "guard_defaults_unguarded_workloads") == 4
    assert "shop" not in operator.get("/metrics")[1]
    assert metric(operator, "guard_defaults_workloads", protection="guarded") == 1


def test_a_hardened_service_account_shows(shop, scratch):
    deploy(shop, scratch, "app")
    hardened = ref("ServiceAccount", "default", scratch) | {"automountServiceAccountToken": False}
    shop.api.apply(hardened)
    assert_unguarded(shop, f"{scratch}/app")
    shop.api.delete(hardened)
    assert_unguarded(shop)


def test_the_counts_go_by_the_revisions_whatever_the_template_has(shop, scratch):
    knative = shop.client(CONTROLLER)
    stored = deploy(shop, scratch, "app", annotations={ACTIVATE: "disable"})
    tools = shop.api.create(owned(service("tool", scratch), "InferenceService"))
    assert not annotations(tools)
    knative.create(revision_of(tools))
    knative.patch(tools, traffic({"tool-00001": 100}), "/status")
    assert_unguarded(shop, f"{scratch}/app")
    eventually(lambda: coverage(shop)["matched"] == 7)
    assert coverage(shop)["sample"]["outdated"] == ["shop/old", "shop/split"]

    shop.api.patch(revision_of(stored), {"metadata": {"annotations": GUARDED}})
    assert_unguarded(shop)


def test_no_edit_hides_a_reachable_revision_from_the_count(shop, scratch):
    api, knative = shop.api, shop.client(CONTROLLER)
    deploy(shop, scratch, "good")
    off = deploy(shop, scratch, "off", annotations={ACTIVATE: "disable"})
    api.patch(off, {"metadata": {"finalizers": ["example.com/stay"]}})
    api.delete(off)
    alone = api.create(service("alone", scratch, kind="Configuration"))
    revision = knative.create(revision_of(alone))
    routed = api.create(route("r", scratch))
    knative.patch(routed, traffic({"alone-00001": 100}), "/status")
    api.replace(owned(alone, "Service", "good"))
    stripped = {"ownerReferences": None, "labels": None, "annotations": {ACTIVATE: None}}
    api.patch(revision, {"metadata": stripped})
    assert_unguarded(shop, f"{scratch}/off", f"{scratch}/alone (Configuration)")
    api.delete(alone)
    assert_unguarded(shop, f"{scratch}/off", f"{scratch}/alone-00001 (Revision)")
    api.delete(routed)
    assert_unguarded(shop, f"{scratch}/off")


def test_after_five_minutes_without_guard_service_a_new_leader_counts_all_as_unguarded(
    shop, operator
):
    def good():
        item = report(shop, "good", "-o", "json").by_name["good"]
        return item["protection"], *item["unguardedBecause"]

    set_guard_service_ready(shop, False)
    try:
        shop.wait_for("cluster", "PrerequisitesMet", "False", "GuardServiceNotReady")
        assert good() == ("unknown", "unreadable")
        assert_unguarded(shop)

        with stopped(operator):
            stored = stored_policy(shop)
            earlier = (datetime.now(UTC) - timedelta(seconds=302)).strftime("%Y-%m-%dT%H:%M:%SZ")
            conditions(stored)["PrerequisitesMet"]["lastTransitionTime"] = earlier
            shop.api.replace(stored, "/status")
        assert good() == ("unguarded", "cluster-not-ready")
        assert_unguarded(shop, "shop/good")
        name = "guard_defaults_unguarded_workloads"
        assert metric(operator, name, reason="cluster-not-ready") == 1
        condition = conditions(stored_policy(shop))["PrerequisitesMet"]
        assert condition["reason"] == "GuardServiceNotReady"
        assert condition["lastTransitionTime"] == earlier
    finally:
        set_guard_service_ready(shop, True)
        shop.wait_for("cluster", "PrerequisitesMet", "True")
    assert_unguarded(shop)


def test_a_team_with_rights_on_its_workloads_alone_gets_unknown_and_no_failure(shop, scratch):
    deploy(shop, scratch, "good")
    deploy(shop, scratch, "off", annotations={ACTIVATE: "disable"})
    deploy(shop, scratch, "maps", annotations={"guard.knative.dev/use-crd": "false"})
    shop.api.create(ref("ServiceAccount", "team", scratch))
    kinds = "namespaces,services.serving.knative.dev,configurations,revisions"
    who = f"--serviceaccount={scratch}:team"
    shop.kubectl("create", "role", "team", "-n", scratch, "--verb=get,list", f"--resource={kinds}")
    shop.kubectl("create", "rolebinding", "team", "-n", scratch, "--role=team", who)
    shop.kubectl("create", "clusterrole", "policies", "--verb=list", "--resource=guarddefaults")
    shop.kubectl("create", "clusterrolebinding", "policies", "--clusterrole=policies", who)
    token = shop.kubectl("create", "token", "team", "-n", scratch).strip()
    flags = "-n", scratch, "--kubeconfig", shop.write_kubeconfig("team", {"token": token})

    eventually(lambda: run("report", *flags).code == 0)
    ran = run("report", *flags, "-o", "json")
    good, off = ran.by_name["good"], ran.by_name["off"]
    assert (good["protection"], good["guardian"]["action"]) == ("unknown", "unknown")
    assert (off["protection"], off["state"]) == ("unguarded", "overridden")
    assert "you may not list configmaps, guardians, routes, serviceaccounts" in ran.err
    assert run("report", *flags, "good", "--fail-on", "unguarded").code == 1


def test_policy_reports_come_with_their_api_and_are_written_only_on_change_and_retried(
    shop, operator, faults, scratch, install_report_crd
):
    eventually(lambda: counted_message(shop).startswith("Install the PolicyReport CRD"))
    eventually(lambda: "does not serve wgpolicyk8s.io" in operator.process.log.read_text())
    install_report_crd()
    stored = eventually(lambda: policy_report(shop, "shop"))
    assert stored["summary"] == {"fail": 4, "error": 0, "warn": 2, "skip": 1, "pass": 3}
    assert stored["metadata"]["labels"] == {"app.kubernetes.io/name": "guard-defaults"}
    first = stored["results"][0]
    assert (first["resources"][0]["name"], first["result"]) == ("maps", "fail")
    eventually(lambda: counted_message(shop) == "The counts follow the cluster")

    passing = shop.api.create(service("passing", scratch))
    eventually(lambda: policy_report(shop, scratch))
    with stopped(operator):
        shop.api.delete(passing)
        faults.requests.clear()
    eventually(lambda: not policy_report(shop, scratch))

    faults.fault = lambda request: 403 if f"/{scratch}/policyreports" in request.path else None
    shop.api.create(service("app", scratch))
    eventually(lambda: metric(operator, "guard_defaults_policy_report_write_failures_total") >= 2)
    eventually(lambda: f"the PolicyReport in {scratch} is out of date" in counted_message(shop))
    assert not [path for _, path in faults.requests if "/shop/policyreports" in path]

    # The sandbox runs no namespace controller, so the namespace stays, with its Service.
    shop.api.delete(ref("Namespace", scratch))
    faults.heal()
    eventually(lambda: counted_message(shop) == "The counts follow the cluster")
    assert not policy_report(shop, scratch)

    # A later pass, which restores a deleted report, does not try the namespace again.
    faults.requests.clear()
    shop.api.delete(policy_report(shop, "shop"))
    eventually(lambda: policy_report(shop, "shop"))
    assert not [path for _, path in faults.requests if f"/{scratch}/policyreports" in path]


def test_without_the_right_to_read_routes_the_other_counts_go_on(shop, operator, scratch, faults):
    with stopped(operator):
        faults.fault = lambda request: 403 if request.path.endswith("/routes") else None
    shop.api.create(service("more", scratch))
    eventually(lambda: coverage(shop).get("matched") == 6)
    assert "unguarded" not in coverage(shop)
    shop.wait_for("cluster", "Counted", "False", "Forbidden")
    assert counted_message(shop).startswith("Grant the operator list and watch on routes")
    assert "guard_defaults_unguarded_workloads" not in operator.get("/metrics")[1]
    faults.heal()
    assert_unguarded(shop)
