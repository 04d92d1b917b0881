"""The operator under `kopf run`, and the faults of Kopf's defaults that no other file shows.

The rest: an answer before the policies are loaded (test_outage), a policy deleted while the watch
was down (test_faults), large reviews and errors in a handler (test_server, test_hooks), kinds that
come later (test_start), repair (test_registration), and certificates and exits (test_replicas).
"""

import base64
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from guard_defaults.sandbox.knative_crds import stand_in
from guard_defaults.sandbox.operator import Operator
from guard_defaults.sandbox.processes import free_port
from tests.support.api import ref
from tests.support.installing import declare
from tests.support.objects import GUARDED, ON, ROOT, conditions, policy, service, values
from tests.support.sandbox import log_of, metric, restart, stopped
from tests.support.waiting import eventually

KOPF_RUN = (
    sys.executable,
    "-m",
    "kopf",
    "run",
    "--standalone",
    "-A",
    "-m",
    "guard_defaults.handlers",
)


class KopfRun(Operator):
    """As a user with no passwd entry, and with pykube-ng installed."""

    def start(self):
        settings = {
            "NAMESPACE": "guard-defaults",
            "BIND": "127.0.0.1",
            "WEBHOOK_PORT": self.webhook_port,
            "HEALTH_PORT": self.health_port,
            "WEBHOOK_URL": f"https://127.0.0.1:{self.webhook_port}",
            "SHUTDOWN_DELAY": "0s",
            "HOOKS": "widgets",
            "KUBECONFIG": self._flags[0],
        }
        env = {f"GUARD_DEFAULTS_{name}": str(value) for name, value in settings.items()}
        env |= self._env | {"KUBECONFIG": "/nonexistent"}
        self.process = self._sandbox.spawn("operator-kopf", KOPF_RUN, env)


@pytest.fixture(scope="module")
def operator(sandbox, proxy, tmp_path_factory):
    # An aggregated API that does not answer, since its Service does not exist.
    broken = {"group": "broken.example.com", "version": "v1", "insecureSkipTLSVerify": True}
    broken |= {"groupPriorityMinimum": 100, "versionPriority": 1}
    broken["service"] = {"namespace": "default", "name": "absent"}
    api_service = ref("APIService", "v1.broken.example.com", None, "apiregistration.k8s.io/v1")
    sandbox.api.create(api_service | {"spec": broken})

    folder = tmp_path_factory.mktemp("site")
    declare(folder, widgets="tests.support.trouble_hooks:widgets")
    (folder / "sitecustomize.py").write_text("import tests.support.sabotage\n")
    env = {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
    operator = KopfRun(sandbox, [proxy.kubeconfig], env)
    operator.wait_until_ready()
    return operator


def test_kopf_run_defaults_a_service_and_leaves_no_mark_of_its_own(cluster, namespace, proxy):
    stored = cluster.set_policy(**ON)
    created = cluster.api.create(service(namespace=namespace))
    assert values(created) == GUARDED
    eventually(lambda: "Ready is True" in cluster.kubectl("describe", "gd", "cluster"))
    # An API server that starts slowly writes an Event about its own Service.
    others = "involvedObject.name!=kubernetes"
    for event in cluster.api.list("Event", "default", fieldSelector=others):
        assert event["metadata"]["labels"] == {"app.kubernetes.io/name": "guard-defaults"}
    for obj in (stored, created):
        assert not cluster.api.get(obj)["metadata"].keys() & {"annotations", "finalizers"}
    assert not [path for _, path in proxy.requests if "peering" in path or "broken" in path]


def test_a_hook_works_on_every_version_of_a_kind_that_comes_later(cluster):
    definition = stand_in("example.com", "v1", "Widget")
    (version,) = definition["spec"]["versions"]
    definition["spec"]["versions"].append(version | {"name": "v1beta1", "storage": False})
    cluster.api.create(definition)
    cluster.wait_for_crds()
    for name in ("v1", "v1beta1"):
        widget = cluster.api.create(
            ref("Widget", name, "default", f"example.com/{name}") | {"spec": {"size": 0}}
        )
        edited = cluster.api.patch(widget, {"spec": {"size": 1}})
        assert edited["spec"]["seen"] == [widget["metadata"]["uid"], "managedFields"]


def test_an_error_in_one_policys_report_stops_no_other_and_no_review(cluster, operator, namespace):
    cluster.api.create(service(namespace=namespace))
    cluster.set_policy("unlucky", templateAnnotations={"a": "b"})
    stale = cluster.wait_for("unlucky", "Counted", "False", "CountFailed")
    assert "stale" in conditions(stale)["Counted"]["message"]
    assert "coverage" not in stale["status"]

    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    cluster.set_policy("lucky", namespaceSelector=here, **ON)
    coverage = cluster.wait_for("lucky", "Counted", "True")["status"]["coverage"]
    assert coverage["matched"] == 1, coverage
    assert cluster.defaults(namespace) == GUARDED | {"a": "b"}
    eventually(lambda: metric(operator, "guard_defaults_policy_condition", condition="Ready"))
    eventually(lambda: metric(operator, "guard_defaults_reporting_errors_total") >= 2)
    errors = {(line.get("policy"), line["error"]) for line in log_of(operator) if "stack" in line}
    assert errors == {("unlucky", "ZeroDivisionError")}


def test_it_stops_cleanly(cluster, operator):
    with stopped(operator):
        assert log_of(operator)[-1]["message"] == "stopped"
        lease = cluster.api.get(ref("Lease", "guard-defaults", "guard-defaults"))
        assert "holderIdentity" not in lease["spec"]


def nested(depth, key):
    """As text, since Python's own JSON stops near this depth."""
    return f'{{"{key}":' * depth + "{}" + "}" * depth


def create_nested(cluster, obj, path):
    """Create the object with 1,100 levels in its managedFields, and in place of any "DEEP"."""
    entry = {"manager": "tenant", "operation": "Update", "apiVersion": obj["apiVersion"]}
    entry |= {"fieldsType": "FieldsV1", "fieldsV1": "FIELDS"}
    text = json.dumps(obj).replace('"DEEP"', nested(1100, "a"))
    cluster.kubectl("create", "--raw", path, "-f", "-", stdin=text)
    patch = json.dumps({"metadata": {"managedFields": [entry]}})
    patch = patch.replace('"FIELDS"', nested(1100, "f:a"))
    cluster.kubectl("patch", obj["kind"], obj["metadata"]["name"], "--type=merge", "-p", patch)
    stored = cluster.kubectl("get", "--raw", f"{path}/{obj['metadata']['name']}")
    assert '{"f:a":' * 1100 in stored


def test_objects_nested_1100_deep_end_no_replica_in_a_watch_or_in_a_list(cluster, operator):
    def assert_working(name):
        """Kopf posts this Event only after it has read all that came before."""
        cluster.set_policy(name, **ON)
        eventually(lambda: "Ready is True" in cluster.kubectl("describe", "gd", name))
        assert cluster.defaults() == GUARDED

    definition = stand_in("deep.example.com", "v1", "Pit")
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["example"] = "DEEP"
    create_nested(cluster, definition, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
    policies = "/apis/guard.security.knative.dev/v1alpha1/guarddefaults"
    create_nested(cluster, policy("deep", **ON), policies)
    try:
        assert_working("after-the-watch")
        restart(operator)
        assert_working("after-the-list")
        assert cluster.kubectl("get", "gd", "deep", "-o", "jsonpath={.status.annotations}")
    finally:
        cluster.kubectl("delete", "gd", "deep")
        cluster.kubectl("delete", "crd", "pits.deep.example.com")


def test_a_start_that_a_proxy_refuses_shows_no_password(sandbox):
    class Refusing(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(407)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        config = json.loads(sandbox.kubeconfig.read_text())
        url = f"http://jane:hunter2@127.0.0.1:{server.server_port}"
        config["clusters"][0]["cluster"]["proxy-url"] = url
        file = sandbox.folder / "refusing-proxy.kubeconfig"
        file.write_text(json.dumps(config))
        env = {"KUBECONFIG": str(file), "GUARD_DEFAULTS_BIND": "127.0.0.1"}
        env |= {f"GUARD_DEFAULTS_{port}_PORT": str(free_port()) for port in ("WEBHOOK", "HEALTH")}
        result = sandbox.run(*KOPF_RUN, "--debug", env=env)
        server.shutdown()
    output = result.stdout + result.stderr
    assert result.returncode != 0
    assert "407" in output
    assert "hunter2" not in output
    assert base64.b64encode(b"jane:hunter2").decode() not in output
