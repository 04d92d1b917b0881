"""Finding the cluster as kubectl does: a kubeconfig, or else the pod's ServiceAccount."""

import os
from pathlib import Path
from typing import NamedTuple

from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config.incluster_config import load_incluster_config
from kubernetes.aio.config.kube_config import load_kube_config

from guard_defaults.api.errors import CannotRunError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Credentials(NamedTuple):
    configuration: Configuration
    namespace: str
    """The context's namespace, or the pod's."""
    context: str | None
    """None for the pod's ServiceAccount."""


async def load(kubeconfig: str | None, context: str | None) -> Credentials:
    configuration = Configuration()
    # Python 3.13's strict checks refuse some managed clusters' certificates, which kubectl accepts.
    configuration.disable_strict_ssl_verification = True
    named = kubeconfig or os.environ.get("KUBECONFIG")
    in_pod = not named and "KUBERNETES_SERVICE_HOST" in os.environ
    files = named or os.path.expanduser("~/.kube/config")  # noqa: PTH111 (must not raise)
    if not in_pod and not any(Path(file).is_file() for file in files.split(os.pathsep)):
        raise CannotRunError(f"no kubeconfig at {files}; set KUBECONFIG or pass --kubeconfig")
    try:
        if in_pod:
            load_incluster_config(configuration)  # type: ignore[no-untyped-call]
            return Credentials(configuration, _POD_NAMESPACE.read_text().strip(), None)
        loader = await load_kube_config(  # type: ignore[no-untyped-call]
            files, context, configuration, persist_config=False
        )
    except Exception as error:  # The loader lets any error of a bad file through.
        source = "the pod's ServiceAccount" if in_pod else f"the kubeconfig {files}"
        raise CannotRunError(f"cannot use {source}: {error}") from error
    chosen = loader.current_context
    return Credentials(configuration, chosen["context"].get("namespace", "default"), chosen["name"])
