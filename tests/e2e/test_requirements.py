"""`requiredAPIs`, against real discovery."""

from guard_defaults.sandbox.knative_crds import stand_in
from tests.support.api import Refused, ref
from tests.support.objects import GUARDED, conditions
from tests.support.sandbox import restart
from tests.support.waiting import eventually


def entry(groups, versions, kinds):
    return {"groups": groups.split(","), "versions": versions.split(","), "kinds": kinds.split(",")}


def require(cluster, *items):
    cluster.api.apply(
        ref("GuardDefaults", "cluster")
        | {"spec": {"guard": {"enabled": True}, "requiredAPIs": list(items)}}
    )


def assert_active(cluster, active):
    stored = cluster.wait_for("cluster", "Ready", str(active))
    assert cluster.defaults() == (GUARDED if active else {})
    return conditions(stored)["RequirementsMet"]


def test_a_policy_follows_a_crd_coming_and_going(cluster):
    require(cluster, [entry("one.example.com,two.example.com", "v1,v2", "Gadget,Widget")])
    assert (
        "Gadget|Widget in one.example.com|two.example.com/v1|v2"
        in assert_active(cluster, False)["message"]
    )

    definition = cluster.api.create(stand_in("two.example.com", "v1", "Widget"))
    assert_active(cluster, True)
    cluster.api.delete(definition)
    assert assert_active(cluster, False)["reason"] == "APIMissing"


def test_every_outer_item_must_hold_and_one_inner_entry_is_enough(cluster):
    pod, deployment = entry("", "v1", "Pod"), entry("apps", "v1", "Deployment")
    wrong_version, subresource = entry("apps", "v9", "Deployment"), entry("apps", "v1", "Scale")

    require(cluster, [wrong_version, pod], [deployment])
    assert_active(cluster, True)
    require(cluster, [wrong_version, pod], [subresource])
    assert "serves Scale in apps/v1. " in assert_active(cluster, False)["message"]


def test_an_unreachable_api_is_not_absent(cluster, operator):
    cluster.api.create(stand_in("three.example.com", "v1", "Widget"))
    require(cluster, [entry("three.example.com", "v1", "Widget")])
    assert_active(cluster, True)

    # Hand the group to an aggregated server that does not exist.
    path = "/apis/apiregistration.k8s.io/v1/apiservices/v1.three.example.com"
    backend = {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": True}
    unmanaged = {"labels": {"kube-aggregator.kubernetes.io/automanaged": None}}
    cluster.api.call("PATCH", path, {"metadata": unmanaged, "spec": backend}, "merge-patch+json")

    def discovery_fails():
        try:
            cluster.api.call("GET", "/apis/three.example.com/v1")
        except Refused as refusal:
            return refusal.code == 503

    eventually(discovery_fails)
    cluster.wait_for("cluster", "RequirementsMet", "True", "APIUnreachable")
    assert_active(cluster, True)

    restart(operator)
    assert cluster.defaults() == GUARDED
