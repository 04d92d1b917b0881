"""Strict policies, exceptions, and tenants' worst objects, on the real API server."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import chart_docs
from tests.support.api import Refused, ref
from tests.support.objects import (
    ACTIVATE,
    CONTROLLER,
    GUARDED,
    ON,
    URL,
    conditions,
    owned,
    policy,
    revision,
    service,
    values,
)
from tests.support.sandbox import metric, running, stopped
from tests.support.waiting import eventually

STRICT = ON | {"mode": "Enforce", "contact": "sec@example.com"}
GENERATION = "serving.knative.dev/configurationGeneration"


def traffic(**shares):
    targets = [{"revisionName": f"hello-{n}", "percent": share} for n, share in shares.items()]
    return {"spec": {"traffic": targets}}


@pytest.fixture
def hello(cluster, namespace):
    """A Service from before the policy, whose unguarded Revision gets no traffic."""
    controller = cluster.client(CONTROLLER)
    for name, own in (("old", {}), ("new", GUARDED)):
        made = revision(f"hello-{name}", namespace, annotations=own)
        controller.create(owned(made, "Configuration"))
    return cluster.api.patch(cluster.api.create(service("hello", namespace)), traffic(new=100))


@pytest.mark.oldest
def test_strict_refuses_traffic_for_an_unguarded_revision_until_exempted(cluster, hello):
    api, namespace = cluster.api, hello["metadata"]["namespace"]
    cluster.set_policy(**STRICT, priority=10)
    cluster.set_policy("weaker", mode="Enforce", guard={"enabled": True})
    route = ref("Route", "side", namespace, "serving.knative.dev/v1") | traffic(old=100)
    for write, *arguments in (
        (api.create, route),
        (api.patch, hello, service("hello", namespace, revision="hello-old")),
        (api.patch, hello, traffic(old=100)),
    ):
        with pytest.raises(Refused, match=r"403.*is strict.*hello-old.*sec@example.com") as refused:
            write(*arguments)
    with pytest.raises(Refused, match=f'no policy sets "{URL}"'):
        cluster.defaults(annotations={URL: "http://mine"})

    chart_docs.run(cluster, re.search("echo .*", refused.value.message)[0])
    cluster.wait_for(f"back.{namespace}.hello", "Ready", "True")
    api.patch(hello, traffic(old=100))
    hotfix = api.patch(hello, service("hello", namespace, image="app:2"))
    assert values(hotfix) == GUARDED


def test_a_canary_from_before_the_policy_can_be_aborted(cluster, hello):
    cluster.api.patch(hello, traffic(old=90, new=10))
    cluster.set_policy(**STRICT)
    assert cluster.api.patch(hello, traffic(old=100))["spec"]["traffic"][0]["percent"] == 100


@pytest.mark.oldest
def test_knatives_own_bookkeeping_is_refused_to_users_even_with_no_replica(
    cluster, operator, hello
):
    api, namespace = cluster.api, hello["metadata"]["namespace"]
    route = api.create(ref("Route", "side", namespace) | traffic(new=100))
    old = cluster.client(CONTROLLER).patch(
        revision("hello-old", namespace), {"metadata": {"labels": {GENERATION: "1"}}}
    )
    note = {"metadata": {"annotations": {"networking.internal.knative.dev/rollout": "{}"}}}
    writes = [(hello, note), (route, note), (old, {"metadata": {"labels": {GENERATION: "3"}}})]
    cluster.set_policy(**STRICT)
    for write in writes:
        with pytest.raises(Refused, match=r"403.*is strict, and refuses"):
            api.patch(*write)
    with stopped(operator):
        for write in writes:
            with pytest.raises(Refused, match="failed calling webhook"):
                api.patch(*write)
        api.patch(hello, traffic(old=100))
        for write in writes:
            cluster.client(CONTROLLER).patch(*write)

    for obj, _ in writes:
        cluster.kubectl("apply", "-f", "-", stdin=json.dumps(api.get(obj)))


def test_an_exemption_that_frees_nothing_or_switches_guard_off_is_warned_of(cluster):
    namespace = cluster.namespace({"env": "production"})
    production = {"matchLabels": {"env": "production"}}
    cluster.set_policy("production", **STRICT, priority=10, namespaceSelector=production)
    stored = cluster.api.create(service("cart", namespace))

    cluster.api.apply(policy("elsewhere", mode="Exempt", workloads=["default/cart"]))
    assert cluster.api.warnings == ""
    exemption = {"mode": "Exempt", "keepDefaults": False, "workloads": [f"{namespace}/cart"]}
    advice = f"spec.priority to 10: at 0, this exemption does not free {namespace}/cart"
    cluster.api.apply(policy("cart", **exemption))
    assert advice in cluster.api.warnings
    assert advice in conditions(cluster.wait_for("cart", "Ready", "True"))["Accepted"]["message"]

    raised = cluster.set_policy("cart", **exemption, priority=10)
    assert advice not in conditions(raised)["Accepted"]["message"]
    assert values(cluster.api.patch(stored, service("cart", namespace, image="app:2"))) == {}
    assert 'switches Guard off: exemption "cart"' in cluster.api.warnings


def test_enforced_rules_in_a_config_map_are_warned_of_on_apply(cluster):
    spec = STRICT | {"guard": {"enabled": True, "guardianSource": "ConfigMap"}}
    cluster.api.create(policy(**spec), dryRun="All")
    assert "spec.guard.guardianSource: keeps Guard's rules in a ConfigMap" in cluster.api.warnings


def test_strict_only_warns_under_audit(cluster, hello):
    cluster.set_policy(**STRICT | {"mode": "Audit"})
    cluster.api.patch(hello, traffic(old=50, new=50))
    assert "(Audit) would refuse traffic to Revision hello-old" in cluster.api.warnings


def test_an_exemption_frees_one_name_and_ends_by_itself(cluster, operator, namespace):
    def opt_out(name):
        return service(name, namespace, annotations={ACTIVATE: "disable"})

    cluster.set_policy(**ON, mode="Enforce", workloads=[f"{namespace}/cart", f"{namespace}/copy"])
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=8)
    expires = f"{end:%Y-%m-%dT%H:%M:%SZ}"
    spec = {"mode": "Exempt", "workloads": [f"{namespace}/cart"], "expires": expires}
    cluster.set_policy("cart", **spec)
    stored = cluster.api.create(opt_out("cart"))
    with pytest.raises(Refused, match="enforces"):
        cluster.api.create(opt_out("copy"))
    assert expires in cluster.kubectl("get", "gd", "cart", "-o", "wide")
    name = "guard_defaults_policy_expiry_timestamp_seconds"
    eventually(lambda: metric(operator, name) == end.timestamp())

    expired = cluster.wait_for("cart", "Ready", "False", "Expired")
    assert datetime.fromisoformat(conditions(expired)["Ready"]["lastTransitionTime"]) >= end
    with pytest.raises(Refused, match="enforces"):
        cluster.api.patch(stored, service("cart", namespace, image="app:2"))
    assert cluster.api.get(stored) == stored
    enforcing = ref("GuardDefaults", "cluster")
    eventually(lambda: cluster.api.get(enforcing)["status"]["coverage"]["violating"] == 1)
    eventually(
        lambda: "Expired" in [event["reason"] for event in cluster.api.list("Event", "default")]
    )


def test_a_service_account_that_gives_no_token_is_warned_of_and_under_enforce_refused(
    cluster, namespace
):
    cluster.set_policy(**ON)
    account = ref("ServiceAccount", "default", namespace)
    cluster.api.create(account | {"automountServiceAccountToken": False})
    eventually(
        lambda: cluster.defaults(namespace) and 'ServiceAccount "default"' in cluster.api.warnings
    )
    cluster.set_policy(**STRICT)
    with pytest.raises(Refused, match=r'403.*false on ServiceAccount "default"'):
        cluster.defaults(namespace)
    assert cluster.defaults(namespace, serviceAccountName="other") == GUARDED


@pytest.fixture
def failing_open(cluster, operator):
    """The only replica runs with `--failure-policy=Ignore`."""
    with stopped(operator), running(cluster, "--failure-policy=Ignore"):
        yield


def test_a_review_too_deep_or_large_to_read_is_refused_even_under_ignore(
    cluster, namespace, failing_open
):
    cluster.set_policy(**ON)
    deep = json.loads('{"a":' * 700 + "1" + "}" * 700)
    too_deep, too_large = service(), service()
    too_deep["spec"]["template"]["metadata"] = {"creationTimestamp": deep}
    too_large["spec"]["template"]["spec"]["containers"][0]["args"] = ["<" * 1_500_000]
    for obj, cause in ((too_deep, "nested"), (too_large, "8 MiB")):
        with pytest.raises(Refused, match=f"denied the request.*{cause}"):
            cluster.api.create(obj, dryRun="All")

    # Of managedFields only the top is read, so any depth will do there.
    stored = cluster.api.create(service("deep", namespace))
    fields = json.loads('{"f:a":' * 700 + "{}" + "}" * 700)
    cluster.api.patch(
        stored, [{"op": "add", "path": "/metadata/managedFields/0/fieldsV1", "value": fields}]
    )
    deployed = cluster.api.replace(
        cluster.api.get(stored) | {"spec": service(image="app:2")["spec"]}
    )
    assert values(deployed) == GUARDED
