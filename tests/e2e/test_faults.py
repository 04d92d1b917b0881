"""After a fault of the API server, the operator catches up or turns unready."""

import json
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from guard_defaults.api.names import APP
from tests.support.api import Refused, ref
from tests.support.forwarder import Forwarder
from tests.support.objects import GUARDED, ON, policy
from tests.support.sandbox import hung
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def network(proxy):
    """What lies between the operator and the proxy."""
    url = json.loads(proxy.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    with Forwarder() as forwarder:
        forwarder.replicas.append(SimpleNamespace(ready=True, webhook_port=urlsplit(url).port))
        eventually(lambda: forwarder.endpoints)
        yield forwarder


@pytest.fixture(scope="module")
def operator(sandbox, network):
    kubeconfig = sandbox.write_kubeconfig("faulty", {"token": sandbox.token}, network.url)
    return sandbox.operator(f"--kubeconfig={kubeconfig}", "--policy-reports=true")


@pytest.fixture(autouse=True)
def healed(operator, proxy):
    yield
    proxy.heal()
    operator.wait_until_ready()


def lists(proxy):
    """Every list that we or Kopf make has a limit."""
    return [path for _, path in proxy.requests if "limit=" in path]


def swap_policies(cluster, value):
    cluster.api.delete(ref("GuardDefaults", "cluster"))
    cluster.api.create(policy("later", templateAnnotations={"a": value}))


def assert_caught_up(cluster, value):
    cluster.wait_for("later", "Ready", "True")
    assert cluster.defaults() == {"a": value}


def test_after_its_connections_are_cut_a_replica_lists_nothing(cluster, operator, proxy, network):
    # The later policy sets the same key. For a new one, the leader would list the workloads again.
    cluster.set_policy(templateAnnotations={"a": "first"})
    cluster.wait_for("cluster", "Counted", "True")
    # So would one that lost its Lease while it connected again. A renewal gives it the most time.
    lease = cluster.api.get(ref("Lease", APP, APP))
    eventually(lambda: cluster.api.get(lease) != lease)
    proxy.requests.clear()
    # The connections end one by one. A running replica could retry on one that ends next, and after
    # two breaks in a row it asks whether etcd was restored.
    with hung([operator]):
        network.cut()
    swap_policies(cluster, "cut")
    assert_caught_up(cluster, "cut")
    assert lists(proxy) == []


def test_a_policy_deleted_during_refusals_is_gone_afterwards(cluster, proxy):
    cluster.set_policy(**ON)
    proxy.fault = lambda _: 401
    swap_policies(cluster, "refused")
    proxy.requests.clear()
    eventually(
        lambda: sum("guarddefaults?fieldSelector" in path for _, path in proxy.requests) >= 2
    )
    proxy.heal()
    assert_caught_up(cluster, "refused")


def test_a_replica_on_an_old_cache_answers_nothing_and_says_so(cluster, operator, proxy):
    cluster.set_policy(**ON)
    proxy.fault = lambda request: 503 if request.path == "/api/v1/serviceaccounts" else None
    cluster.wait_for("cluster", "Ready", "False", "OutOfDate")
    assert "out of date" in operator.get("/readyz")[1]
    assert operator.get("/healthz")[0] == 200
    with pytest.raises(Refused, match="failed calling webhook"):
        cluster.defaults()
    swap_policies(cluster, "stale")
    proxy.heal()
    assert_caught_up(cluster, "stale")


def test_kopf_keeps_its_kinds_when_it_looks_for_them_while_the_api_server_starts(cluster, proxy):
    cluster.set_policy(**ON)
    discovery = "/apis/serving.knative.dev/v1"
    as_if_starting = {"/readyz": 500, discovery: 404}
    earlier = len(proxy.requests)

    def asked(path):
        return proxy.requests[earlier:].count(("GET", path))

    proxy.fault = lambda request: as_if_starting.get(request.path)
    definition = ref("CustomResourceDefinition", "services.serving.knative.dev")
    cluster.api.patch(definition, {"metadata": {"labels": {"changed": "yes"}}})
    eventually(lambda: asked(discovery) or asked("/readyz") > 2)
    proxy.heal()

    eventually(lambda: asked(discovery))
    cluster.set_policy("later", templateAnnotations={"a": "b"})
    assert cluster.defaults() == GUARDED | {"a": "b"}
