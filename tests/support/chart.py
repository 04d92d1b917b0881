"""A Helm release on the sandbox, with stand-ins for the kubelet and kube-proxy.

with Release(sandbox, helm=4) as release:
    release.install("--set", "defaults.guard.enabled=true")
    (pod,) = release.start_pods()
"""

import contextlib
import re
import secrets
import shutil
import sysconfig
from pathlib import Path

from guard_defaults.api import names
from guard_defaults.sandbox.operator import Operator
from guard_defaults.sandbox.processes import LOOPBACK, free_port
from hack.chart import CHART, NAME, REPOSITORY, ROOT
from tests.support.api import attempt, ref
from tests.support.chart_render import command_of
from tests.support.forwarder import Forwarder
from tests.support.objects import CONFIGURATION_NAME
from tests.support.waiting import eventually

GARBAGE_COLLECTOR = "garbage-collector-controller"
CRD = ref("CustomResourceDefinition", names.CRD)
CONFIGURATIONS = [
    ref(f"{phase}WebhookConfiguration", CONFIGURATION_NAME) for phase in ("Mutating", "Validating")
]


class Pod(Operator):
    """A Deployment's container, with its args, its env and its ServiceAccount's token.

    Only the address and the ports differ, since the pods all share one host.
    """

    def __init__(self, sandbox, deployment, env=None):
        name = deployment["spec"]["template"]["spec"]["serviceAccountName"]
        accounts = f"/api/v1/namespaces/{deployment['metadata']['namespace']}/serviceaccounts"
        token = sandbox.client().call("POST", f"{accounts}/{name}/token", {})["status"]["token"]
        kubeconfig = sandbox.write_kubeconfig(f"pod-{secrets.token_hex(4)}", {"token": token})
        args, given = command_of(deployment)
        super().__init__(sandbox, args, given | {"KUBECONFIG": str(kubeconfig)} | (env or {}))

    def start(self):
        command = [
            Path(sysconfig.get_path("scripts")) / "guard-defaults",
            *self._flags,
            f"--bind={LOOPBACK}",
            f"--webhook-port={self.webhook_port}",
            f"--health-port={self.health_port}",
        ]
        self.process = self._sandbox.spawn(f"operator-{self.health_port}", command, self._env)


class Release:
    """On leaving, its pods are killed. What is in the API server stays until `uninstall`."""

    def __init__(self, sandbox, helm=4, namespace=NAME):
        self.sandbox = sandbox
        self.namespace = namespace
        self.pods = []
        # Not 443, which only root can listen on.
        self.service_port = free_port()
        self._major = helm
        self._stack = contextlib.ExitStack()
        self._proxy = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_pods()
        self.disconnect()

    def install(self, *flags, chart=CHART):
        """Returns what Helm printed. No pod runs until `start_pods`."""
        return self._helm("install", NAME, chart, "--create-namespace", *self._values, *flags)

    def upgrade(self, *flags, chart=CHART):
        return self._helm("upgrade", NAME, chart, *self._values, *flags)

    def uninstall(self):
        return self._helm("uninstall", NAME)

    def checkout_for_kubectl(self, folder, source=ROOT):
        """A copy of the manifests, edited to run one replica behind this release's port."""
        file = shutil.copytree(source / "manifests", folder / "manifests") / "install.yaml"
        text = re.sub(r"(?<=port: )443|(?<=port=)443", str(self.service_port), file.read_text())
        file.write_text(text.replace("replicas: 2", "replicas: 1"))
        return folder

    def start_pods(self, count=1, env=None):
        """More replicas, once they are ready and behind the Service. `env` stands for the image."""
        deployment = self.sandbox.api.get(ref("Deployment", NAME, self.namespace))
        started = [self.add(Pod(self.sandbox, deployment, env)) for _ in range(count)]
        for pod in started:
            pod.wait_until_ready()
        eventually(lambda: all(map(self.serves, started)))
        return started

    def add(self, pod):
        """Put a pod behind the Service."""
        self.connect()
        self.pods.append(pod)
        return pod

    def serves(self, pod):
        return bool(pod and self._proxy and pod.webhook_port in self._proxy.endpoints)

    def connect(self):
        if self._proxy is None:
            spec = self.sandbox.client().get(ref("Service", NAME, self.namespace, "v1"))["spec"]
            (port,) = (each["port"] for each in spec["ports"] if each["targetPort"] == "webhook")
            self._proxy = self._stack.enter_context(Forwarder(spec["clusterIP"], port))
            self._proxy.replicas = self.pods

    def disconnect(self):
        """Keep the API server from the pods, as a firewall would, until `connect` or a new pod."""
        self._stack.close()
        self._proxy = None

    def kill_pods(self):
        while self.pods:
            self.pods.pop().process.kill()

    @property
    def created(self):
        """What the operator makes for itself, and Helm knows nothing of."""
        own = [ref("Secret", f"{NAME}-tls", self.namespace), ref("Lease", NAME, self.namespace)]
        return CONFIGURATIONS + own

    @property
    def _values(self):
        port = f"webhook.servicePort={self.service_port}"
        return "--set", f"image.repository={REPOSITORY}", "--set", port

    def _helm(self, *arguments):
        result = self.sandbox.helm(self._major, *arguments, "--namespace", self.namespace)
        assert result.returncode == 0, result.stderr
        return result.stdout


def remove_everything(sandbox):
    """Leave nothing of ours in the cluster, not even the CRD."""
    kinds = [
        *("deployments", "services", "poddisruptionbudgets", "serviceaccounts", "secrets"),
        *("clusterroles", "clusterrolebindings", "roles", "rolebindings", "flowschemas", "leases"),
        *("mutatingwebhookconfigurations", "validatingwebhookconfigurations"),
    ]
    ours = f"app.kubernetes.io/name={NAME}"
    sandbox.kubectl("delete", ",".join(kinds), "-A", f"--selector={ours}", "--wait=false")
    for helms_record in sandbox.api.list("Secret", labelSelector=f"owner=helm,name={NAME}"):
        sandbox.api.delete(helms_record | {"apiVersion": "v1", "kind": "Secret"})
    attempt(sandbox.api.delete, CRD)
    eventually(lambda: sandbox.api.find(CRD) is None)
    # The garbage collector sees to these.
    for kind in ("ReplicaSet", "Pod"):
        eventually(lambda kind=kind: not sandbox.api.list(kind, labelSelector=ours))


def collect_garbage(sandbox, *other_controllers):
    """Start Kubernetes' garbage collector, and no other controller unless it is named."""
    return start_controllers(sandbox, GARBAGE_COLLECTOR, *other_controllers)


def start_controllers(sandbox, *controllers):
    command = [
        sandbox.bin / "kube-controller-manager",
        f"--kubeconfig={sandbox.kubeconfig}",
        f"--controllers={','.join(controllers)}",
        "--leader-elect=false",
        f"--bind-address={LOOPBACK}",
        "--secure-port=0",
    ]
    return sandbox.spawn("kube-controller-manager", command)
