"""Running a kubeconfig's exec plugin as kubectl does.

The `kubernetes` library's own runner hides the plugin's prompts, and goes on as the anonymous user
if the plugin fails. No error here quotes the plugin's arguments, environment or standard output,
since any of them may hold a credential.
"""

import asyncio
import base64
import json
import os
import shutil
from dataclasses import dataclass, field
from datetime import datetime
from subprocess import DEVNULL, PIPE, Popen

from guard_defaults.connection.errors import KubeconfigError
from guard_defaults.connection.kubeconfig import read_pem
from guard_defaults.connection.resource import Object

_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True)
class ExecCredential:
    """What a plugin issued: a token, a client certificate, or both."""

    token: str | None = field(repr=False)
    client_certificate: bytes | None = field(repr=False)
    """The certificate and then its key, as PEM."""
    expires: datetime | None


async def run(plugin: Object, cluster: Object) -> ExecCredential:
    """`plugin` is a kubeconfig user's `exec` field, and `cluster` the context's cluster entry."""
    command, mode = plugin["command"], plugin.get("interactiveMode")
    interactive = mode != "Never" and os.isatty(0)
    if mode == "Always" and not interactive:
        message = f"the exec plugin {command} needs a terminal (interactiveMode: Always)"
        raise KubeconfigError(message)
    try:
        # The plugin shares our standard error, and our terminal if it may, so that it can prompt.
        # asyncio's own subprocesses print a warning if Ctrl-C ends them just as they are cancelled.
        process = Popen(
            # kubectl finds the command by its own PATH, even if the plugin's `env` sets another.
            [shutil.which(command) or command, *(plugin.get("args") or ())],
            env=_environment(plugin, cluster, interactive),
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        message = f"cannot run the exec plugin {command}: {error.strerror} {hint}"
        raise KubeconfigError(message) from None
    finished = asyncio.get_running_loop().run_in_executor(None, process.communicate)
    try:
        # Even if we are cancelled, the thread must run: it collects the process that we kill.
        stdout, _ = await asyncio.shield(finished)
    finally:
        process.kill()
    if code := process.returncode:
        raise KubeconfigError(f"the exec plugin {command} failed with exit code {code}")
    try:
        return _parse(stdout)
    except (ValueError, LookupError, TypeError, AttributeError):
        message = f"the exec plugin {command} printed no token or certificate"
        raise KubeconfigError(message) from None


def _environment(plugin: Object, cluster: Object, interactive: bool) -> dict[str, str]:
    spec: Object = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin["apiVersion"], "spec": spec}
    own = {variable["name"]: variable.get("value") or "" for variable in plugin.get("env") or ()}
    return os.environ | own | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)}


def _cluster_info(cluster: Object) -> Object:
    """The cluster entry as plugins expect it: with the CA inline, and the plugin's own settings."""
    left_out = ("certificate-authority", "extensions")
    info = {key: value for key, value in cluster.items() if key not in left_out}
    if ca := read_pem(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(ca).decode()
    extensions = {item["name"]: item["extension"] for item in cluster.get("extensions", ())}
    return info | {"config": extensions.get(_EXTENSION)}


def _parse(stdout: bytes) -> ExecCredential:
    status = json.loads(stdout)["status"]
    token, certificate = status.get("token") or None, None
    if token is None or status.get("clientCertificateData"):
        certificate = "\n".join([status["clientCertificateData"], status["clientKeyData"]]).encode()
    expiry = status.get("expirationTimestamp")
    return ExecCredential(token, certificate, datetime.fromisoformat(expiry) if expiry else None)
