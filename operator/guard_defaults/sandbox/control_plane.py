"""etcd and kube-apiserver, on loopback and free ports, in a folder of their own."""

import contextlib
import http.client
import json
import os
import secrets
import ssl
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from guard_defaults.api.errors import CannotRunError
from guard_defaults.controller.certificates import pki
from guard_defaults.sandbox import binaries, knative_crds
from guard_defaults.sandbox.processes import LOOPBACK, Process, free_port, http_get

_CERTIFICATE_SECONDS = 30 * 24 * 3600


class ControlPlane:
    """A control plane that runs for the length of a `with` block. `flags` go to the API server."""

    def __init__(self, version: str = binaries.KUBERNETES, flags: Sequence[str] = ()) -> None:
        self.bin = binaries.control_plane(version)
        self.port = free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.token = secrets.token_hex(16)
        self.flags = flags
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        # If a step fails, leaving this block stops what has been started. If none does, pop_all
        # hands the clean-up on to __exit__.
        with self._stack:
            scratch = tempfile.TemporaryDirectory(prefix="guard-defaults-")
            self.folder = Path(self._stack.enter_context(scratch))
            self.ca_file = self.folder / "ca.crt"
            self._knative_crds = knative_crds.crds(self.folder)
            self._write_keys()
            self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
            self._start_etcd()
            self.start_api_server()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def env(self) -> dict[str, str]:
        """An environment in which kubectl and the like see only this cluster."""
        inherited = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("GUARD_DEFAULTS_", "KUBERNETES_", "HELM_"))
        }
        return inherited | {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.folder / "kube-cache"),
            "KUBERC": "off",
            "NO_PROXY": "127.0.0.0/8,127.0.0.1",
            "no_proxy": "127.0.0.0/8,127.0.0.1",
        }

    def spawn(
        self, name: str, command: Sequence[str | Path], env: dict[str, str] | None = None
    ) -> Process:
        """Start a process that ends with the sandbox. Nothing in it is worth a graceful stop."""
        process = Process(command, self.folder / f"{name}.log", self.env | (env or {}))
        self._stack.callback(process.kill)
        return process

    def run_kubectl(
        self, *arguments: str | Path, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl as the admin, and return the result whether it fails or not."""
        command = [self.bin / "kubectl", *arguments]
        return subprocess.run(
            command, input=stdin, env=self.env, capture_output=True, text=True, timeout=120
        )

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        """kubectl's standard output. Raises CannotRunError if it fails."""
        result = self.run_kubectl(*arguments, stdin=stdin)
        if result.returncode:
            raise CannotRunError(f"kubectl {arguments[0]} failed: {result.stderr}")
        return result.stdout

    def install_knative(self) -> None:
        """Install Knative's CRDs. None of its controllers or webhooks run here."""
        self.kubectl("apply", "--server-side", "-f", self._knative_crds)
        self.wait_for_crds()

    def wait_for_crds(self) -> None:
        """Wait until every CRD is served. `kubectl wait` fails on one that has no status yet."""
        wait = "wait", "--for=condition=Established", "crd", "--all"
        self.api_server.wait_until(lambda: self.run_kubectl(*wait).returncode == 0)

    def write_kubeconfig(self, name: str, user: dict[str, str], url: str | None = None) -> Path:
        cluster = {"server": url or self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
            "current-context": "sandbox",
        }
        file = self.folder / f"{name}.kubeconfig"
        file.write_text(json.dumps(config))
        return file

    def start_api_server(self) -> None:
        """Start kube-apiserver and wait for it. After it is stopped, this starts it again."""
        folder = self.folder
        self.api_server = self.spawn(
            "kube-apiserver",
            [
                self.bin / "kube-apiserver",
                f"--etcd-servers={self._etcd_url}",
                f"--bind-address={LOOPBACK}",
                f"--advertise-address={LOOPBACK}",
                f"--secure-port={self.port}",
                "--endpoint-reconciler-type=none",
                # The API server dials a webhook Service's ClusterIP, which must stay on loopback.
                "--service-cluster-ip-range=127.77.0.0/24",
                f"--tls-cert-file={folder / 'tls.crt'}",
                f"--tls-private-key-file={folder / 'tls.key'}",
                f"--token-auth-file={folder / 'tokens.csv'}",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                f"--service-account-key-file={folder / 'tls.crt'}",
                f"--service-account-signing-key-file={folder / 'tls.key'}",
                *self.flags,
            ],
        )
        self.api_server.wait_until(lambda: self._responds_ok("/readyz"))
        self.api_server.wait_until(lambda: self._responds_ok("/api/v1/namespaces/default"))

    def _start_etcd(self) -> None:
        self._etcd_url = f"http://{LOOPBACK}:{free_port()}"
        peer = f"http://{LOOPBACK}:{free_port()}"
        self.spawn(
            "etcd",
            [
                self.bin / "etcd",
                f"--data-dir={self.folder / 'etcd'}",
                f"--listen-client-urls={self._etcd_url}",
                f"--advertise-client-urls={self._etcd_url}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
                "--unsafe-no-fsync",
            ],
        )

    def _write_keys(self) -> None:
        authority = pki.new_authority(_CERTIFICATE_SECONDS)
        server = pki.new_server(authority, LOOPBACK, _CERTIFICATE_SECONDS)
        self.ca_file.write_bytes(pki.pem_of(authority.chain))
        (self.folder / "tls.crt").write_bytes(pki.pem_of(server.chain))
        (self.folder / "tls.key").write_bytes(server.key_pem)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")

    def _responds_ok(self, path: str) -> bool:
        tls = ssl.create_default_context(cafile=self.ca_file)
        connection = http.client.HTTPSConnection(LOOPBACK, self.port, context=tls, timeout=5)
        status, _ = http_get(connection, path, {"Authorization": f"Bearer {self.token}"})
        return status == http.HTTPStatus.OK
