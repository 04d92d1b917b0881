"""An operator that is connected as an installed one is: by its ServiceAccount."""

from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from guard_defaults.api.names import APP
from guard_defaults.cluster.informer import STALE_SECONDS
from tests.support.api import ref
from tests.support.load import SteadyCreates
from tests.support.objects import GUARDED, ON, conditions, policy
from tests.support.throttling import throttled
from tests.support.waiting import eventually

# Python runs this at its start. Only root could put the files at their real paths.
SITECUSTOMIZE = """
import os
from kubernetes.aio.config import incluster_config

incluster_config.SERVICE_TOKEN_FILENAME = os.path.expanduser("~/token")
incluster_config.SERVICE_CERT_FILENAME = os.path.expanduser("~/ca.crt")
"""


def admins_token(sandbox, account):
    sandbox.kubectl("create", "serviceaccount", account, "-n", APP)
    grant = "--clusterrole=cluster-admin", f"--serviceaccount={APP}:{account}"
    sandbox.kubectl("create", "clusterrolebinding", account, *grant)
    return sandbox.kubectl("create", "token", account, "-n", APP).strip()


@pytest.fixture(scope="module")
def home(sandbox, tmp_path_factory):
    """The folder with the pod's files."""
    folder = tmp_path_factory.mktemp("pod")
    (folder / "token").write_text(admins_token(sandbox, "first"))
    (folder / "ca.crt").write_bytes(sandbox.ca_file.read_bytes())
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    return folder


@pytest.fixture(scope="module")
def operator(sandbox, home):
    server = urlsplit(sandbox.url)
    env = {
        "KUBECONFIG": "",
        "HOME": str(home),
        "PYTHONPATH": str(home),
        "KUBERNETES_SERVICE_HOST": server.hostname,
        "KUBERNETES_SERVICE_PORT": str(server.port),
    }
    return sandbox.operator(env=env)


def test_deploys_go_on_with_the_current_policies_while_it_is_throttled(cluster, operator):
    def time_since_renewal():
        lease = cluster.api.get(ref("Lease", APP, APP))
        return datetime.now(UTC) - datetime.fromisoformat(lease["spec"]["renewTime"])

    cluster.set_policy(mode="Enforce", **ON)
    with throttled(cluster, f"system:serviceaccounts:{APP}", admins_token(cluster, "neighbour")):
        with SteadyCreates(cluster, threads=1) as load:
            eventually(lambda: time_since_renewal() > timedelta(seconds=STALE_SECONDS + 7), 70)
        assert (load.errors, load.undefaulted) == ([], [])
        assert operator.ready

        selector = {"matchLabels": {"new": "yes"}}
        later = policy("later", namespaceSelector=selector, templateAnnotations={"a": "b"})
        cluster.api.create(later)
        namespace = cluster.namespace({"new": "yes"})
        eventually(lambda: cluster.defaults(namespace) == GUARDED | {"a": "b"})
        # No leader can register what this policy needs, so it must not be called Ready.
        assert "Ready" not in conditions(cluster.api.get(later))
    cluster.wait_for("later", "Ready", "True")


def test_it_outlives_its_first_token(cluster, operator, home):
    first = (home / "token").read_text()
    (home / "token").write_text(admins_token(cluster, "second"))
    cluster.kubectl("delete", "serviceaccount", "first", "-n", APP)
    whoami = cluster.bin / "kubectl", "auth", "whoami", f"--token={first}"
    eventually(lambda: "Unauthorized" in cluster.run(*whoami).stderr)
    cluster.set_policy(**ON)
    assert cluster.defaults() == GUARDED
    assert operator.ready
