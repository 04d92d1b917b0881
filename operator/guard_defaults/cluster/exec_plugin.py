"""Running a kubeconfig's exec plugin where kubectl does not.

The library's runner hides the plugin's prompts, and goes on as anonymous if the plugin fails.
"""

import asyncio
import base64
import json
import os
from pathlib import Path
from subprocess import DEVNULL, PIPE

from guard_defaults.api.names import Object

_EXTENSION = "client.authentication.k8s.io/exec"


async def user_from(plugin: Object, cluster: Object) -> Object:
    """The credentials that the plugin issues, as the fields of a kubeconfig's user."""
    command, mode = plugin["command"], plugin.get("interactiveMode")
    interactive = mode != "Never" and os.isatty(0)
    if mode == "Always" and not interactive:
        raise ValueError(f"the exec plugin {command} needs a terminal (interactiveMode: Always)")
    spec: Object = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _described(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin["apiVersion"], "spec": spec}
    env = os.environ | {each["name"]: each["value"] for each in plugin.get("env") or ()}
    try:
        process = await asyncio.create_subprocess_exec(
            command,
            *plugin.get("args") or (),
            env=env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise ValueError(f"cannot run the exec plugin {command}: {error.strerror} {hint}") from None
    try:
        printed, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise ValueError(f"the exec plugin {command} failed with exit code {process.returncode}")
    try:
        status = json.loads(printed)["status"]
        user = {"token": status["token"]} if status.get("token") else {}
        if not user or status.get("clientCertificateData"):
            user["client-certificate-data"] = _encoded(status["clientCertificateData"].encode())
            user["client-key-data"] = _encoded(status["clientKeyData"].encode())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"the exec plugin {command} printed no token or certificate") from None
    return user


def _described(cluster: Object) -> Object:
    described = dict(cluster)
    if file := described.pop("certificate-authority", None):
        described["certificate-authority-data"] = _encoded(Path(file).read_bytes())
    extensions = {each["name"]: each["extension"] for each in described.pop("extensions", ())}
    return described | {"config": extensions.get(_EXTENSION)}


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
