"""Starting on an empty cluster, and failing to."""

import base64
import socket

import pytest

from guard_defaults.api import names
from guard_defaults.crd import definition as crd
from guard_defaults.sandbox.processes import free_port
from tests.support.api import ref
from tests.support.objects import CONFIGURATION_NAME, GUARDED, conditions
from tests.support.sandbox import Sandbox
from tests.support.waiting import eventually

DEFINITION = ref("CustomResourceDefinition", names.CRD)


def failure(sandbox, *flags, env=None):
    ports = f"--webhook-port={free_port()}", f"--health-port={free_port()}"
    own = "--namespace=guard-defaults", "--bind=127.0.0.1"
    result = sandbox.cli("run", *own, *ports, *flags, env=env)
    assert result.returncode == 2, result.stderr
    (line,) = result.stderr.splitlines()
    return line


def test_a_missing_kubeconfig_is_one_line(empty):
    assert "no kubeconfig at /nowhere" in failure(empty, env={"KUBECONFIG": "/nowhere"})


def test_a_wrong_token_is_one_line(empty):
    kubeconfig = empty.write_kubeconfig("stranger", {"token": "wrong"})
    assert "refused our credentials" in failure(empty, f"--kubeconfig={kubeconfig}")


@pytest.mark.parametrize("flag", ["--webhook-port", "--health-port"])
def test_a_taken_port_is_one_line(empty, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = failure(empty, f"{flag}={port}")
    assert f"cannot listen on 127.0.0.1:{port}: Address already in use" in line
    assert flag in line


def test_missing_rbac_is_one_line(empty):
    empty.api.create(ref("ServiceAccount", "powerless", "default"))
    token = empty.kubectl("create", "token", "powerless")
    kubeconfig = empty.write_kubeconfig("powerless", {"token": token})
    line = failure(empty, f"--kubeconfig={kubeconfig}")
    assert "missing RBAC permissions" in line
    assert "list,watch guarddefaults.guard.security.knative.dev" in line


def test_a_missing_namespace_is_one_line(empty):
    assert 'namespace "absent" does not exist' in failure(empty, "--namespace=absent")


@pytest.fixture
def untouched():
    """A control plane of the test's own, on which no operator has run."""
    with Sandbox() as sandbox:
        yield sandbox


def test_it_installs_itself_and_serves_knative_when_that_comes_later(untouched):
    operator = untouched.operator()
    api = untouched.api
    secret = api.get(ref("Secret", "guard-defaults-tls", "guard-defaults"))
    kinds = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
    configurations = [api.get(ref(kind, CONFIGURATION_NAME)) for kind in kinds]
    lease = api.get(ref("Lease", "guard-defaults", "guard-defaults"))
    for obj in (api.get(DEFINITION), secret, lease, *configurations):
        assert obj["metadata"]["labels"]["app.kubernetes.io/name"] == "guard-defaults"
    for webhook in (webhook for stored in configurations for webhook in stored["webhooks"]):
        bundle = base64.b64decode(webhook["clientConfig"]["caBundle"])
        assert bundle == base64.b64decode(secret["data"]["ca.crt"])
    assert CONFIGURATION_NAME > "webhook.serving.knative.dev"

    def message():
        return conditions(api.get(ref("GuardDefaults", "cluster")))["WebhooksReady"]["message"]

    untouched.set_policy(guard={"enabled": True})
    eventually(lambda: "Knative Serving is not installed" in message())
    untouched.install_knative()
    assert untouched.defaults() == GUARDED
    eventually(lambda: "not installed" not in message())
    assert operator.process.stop() == 0


@pytest.mark.parametrize(("step", "replaced"), [(-1, True), (1, False)], ids=["older", "newer"])
def test_it_upgrades_an_older_crd_and_leaves_a_newer_one(empty, step, replaced):
    other = crd.definition()
    other["metadata"]["annotations"][names.SCHEMA_REVISION] = str(crd.REVISION + step)
    other["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "another version's"
    empty.api.apply(other, manager="helm")

    empty.operator().process.stop()

    schema = empty.api.get(DEFINITION)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert (schema == crd.schema()) == replaced
