"""Which cluster and user a kubeconfig means, by kubectl's rules."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import yaml
from kubernetes.aio.config.kube_config import KubeConfigMerger

from guard_defaults.api.names import Object

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Choice(NamedTuple):
    context: str
    namespace: str
    cluster: Object
    user: Object


def location(given: str | None) -> str:
    """The files, as a value for KUBECONFIG."""
    usual = os.path.expanduser("~/.kube/config")  # noqa: PTH111 (must not raise)
    return given or os.environ.get("KUBECONFIG") or usual


def files(given: str | None) -> list[str]:
    return [file for file in location(given).split(os.pathsep) if os.path.isfile(file)]  # noqa: PTH113


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def default_namespace() -> str:
    """For a context that names none. In a pod, that is the pod's."""
    with contextlib.suppress(OSError):
        if in_pod():
            return os.environ.get("POD_NAMESPACE") or _POD_NAMESPACE.read_text().strip()
    return "default"


def merged(paths: list[str]) -> tuple[Object, Callable[[], None]]:
    """The files as one, and a function that saves a refreshed token to the file that it is from."""
    paths = [path for path in paths if yaml.safe_load(Path(path).read_bytes())]
    if not paths:
        return {}, lambda: None
    merger = KubeConfigMerger(os.pathsep.join(paths))  # type: ignore[no-untyped-call]
    # The library takes the last current-context.
    named = (each.get("current-context") for each in merger.config_files.values())
    config = {"current-context": next(filter(None, named), None)}
    for kind in ("context", "cluster", "user"):
        config[f"{kind}s"] = [
            {"name": node["name"], kind: _anchored(node.value.get(kind) or {}, node.path)}
            for node in merger.config.value[f"{kind}s"]
        ]
    return config, merger.save_changes


def choose(config: Object, context: str | None) -> Choice | None:
    """None if neither the flag nor the files name a context."""

    def entry(kind: str, name: str | None) -> Object:
        for each in config.get(f"{kind}s") or ():
            if each["name"] == name:
                return dict(each[kind])
        raise ValueError(f'it has no {kind} "{name or ""}"')

    if not (name := context or config.get("current-context")):
        return None
    chosen = entry("context", name)
    cluster = entry("cluster", chosen.get("cluster"))
    if not cluster.get("server"):
        raise ValueError(f'its cluster "{chosen["cluster"]}" has no server')
    user = {}
    # As in kubectl, a context may name a user that has no entry, for a server that asks for none.
    with contextlib.suppress(ValueError):
        user = entry("user", chosen.get("user"))
    return Choice(name, chosen.get("namespace") or default_namespace(), cluster, user)


def _anchored(entry: Object, file: str) -> Object:
    """A copy without empty fields, in which paths start from the kubeconfig's own folder."""
    folder = Path(file).absolute().parent
    entry = {k: str(folder / v) if k in _FILES else v for k, v in entry.items() if v}
    if os.sep in (command := entry.get("exec", {}).get("command", "")):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry
