"""Connecting through the `kubernetes` library: by a kubeconfig, or else as the pod.

What the library would pass over in silence is refused, since we would act as someone else.
"""

import contextlib
import ipaddress
import urllib.request
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config.incluster_config import load_incluster_config
from kubernetes.aio.config.kube_config import KubeConfigLoader

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object
from guard_defaults.cluster import exec_plugin, kubeconfig
from guard_defaults.cluster.kubeconfig import Choice

NEEDS_KUBECTL = "works only in preview, report and rollout, with a kubeconfig and kubectl on PATH"

_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
_OWN_CREDENTIALS = {"token", "tokenFile", "username", "client-key", "client-key-data"}


class Credentials(NamedTuple):
    configuration: Configuration
    server: str
    namespace: str
    """The context's namespace, or the pod's."""
    context: str | None
    """None for the pod's ServiceAccount."""
    certificate: bytes | None = None
    """The client certificate as it was read, to tell when it has been renewed."""


class Source:
    """Credentials that can be loaded again, and are always for the same context and server."""

    def __init__(self, file: str | None = None, context: str | None = None) -> None:
        self.file = file
        self.context = context
        self._server: str | None = None

    async def load(self) -> Credentials:
        files, where = kubeconfig.files(self.file), kubeconfig.location(self.file)
        as_pod = kubeconfig.in_pod() and not self.file and not self.context
        if not files and not as_pod:
            raise CannotRunError(f"no kubeconfig at {where}; set KUBECONFIG or pass --kubeconfig")
        configuration = Configuration()
        # Python 3.13's strict checks refuse some managed clusters' certificates. kubectl does not.
        configuration.disable_strict_ssl_verification = True
        source = f"the kubeconfig {where}"
        try:
            config, save = kubeconfig.merged(files)
            if choice := kubeconfig.choose(config, self.context):
                # kubectl saves a refreshed OIDC token, since its provider may revoke the old one.
                saving = choice.user.get("auth-provider", {}).get("name") == "oidc"
                loader = KubeConfigLoader(  # type: ignore[no-untyped-call]
                    await _for_library(choice), config_persister=lambda _: saving and save()
                )
                await loader.load_and_set(configuration)  # type: ignore[no-untyped-call]
            elif as_pod:
                source = "the pod's ServiceAccount"
                load_incluster_config(configuration)  # type: ignore[no-untyped-call]
            else:
                raise ValueError("it sets no current-context; pass --context")
            server = configuration.host
            if self._server not in (None, server):
                raise ValueError(f"its server has changed from {self._server} to {server}")
            configuration.proxy = proxy_for(server, configuration.proxy)
            file = configuration.cert_file
            certificate = Path(file).read_bytes() if file else None
        except Exception as error:  # The library lets any error of a bad file through.
            raise CannotRunError(f"cannot use {source}: {error}") from error
        # aiohttp would choose a proxy by other rules, and take a password from ~/.netrc.
        configuration.client_session_kwargs = {"trust_env": False}
        self._server, self.context = server, choice.context if choice else None
        namespace = choice.namespace if choice else kubeconfig.default_namespace()
        return Credentials(configuration, server, namespace, self.context, certificate)


class Socket(Source):
    """A Unix socket, behind which another process adds the credentials."""

    def __init__(self, path: Path, choice: Choice) -> None:
        self._path = path
        self._choice = choice

    async def load(self) -> Credentials:
        configuration, choice = Configuration(host="http://localhost"), self._choice
        configuration.client_session_kwargs = {
            "trust_env": False,
            # With no connection kept open, there is nothing for anyone to close.
            "connector": aiohttp.UnixConnector(str(self._path), force_close=True),
        }
        server = choice.cluster["server"].rstrip("/")
        return Credentials(configuration, server, choice.namespace, choice.context)


def proxy_for(server: str, named: str | None) -> str | None:
    """The kubeconfig's proxy, or else the environment's by Go's rules."""
    url, variables = urlsplit(server), urllib.request.getproxies_environment()
    proxy = named or (None if _is_direct(url.netloc, variables) else variables.get(url.scheme))
    if proxy and proxy.startswith("socks"):
        field = "proxy-url" if named else f"{url.scheme.upper()}_PROXY"
        raise ValueError(f"a SOCKS proxy in {field} {NEEDS_KUBECTL}")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_direct(netloc: str, variables: dict[str, str]) -> bool:
    host = urlsplit(f"//{netloc}").hostname or ""
    for entry in ("127.0.0.0/8", "::1", *variables.get("no", "").split(",")):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    by_name = {"no": variables.get("no", "").replace("*.", ".")}
    return host == "localhost" or urllib.request.proxy_bypass_environment(netloc, by_name)  # type: ignore[attr-defined]


async def _for_library(choice: Choice) -> Object:
    """A kubeconfig of one context, which the library reads as kubectl reads the user's."""
    user = dict(choice.user)
    if ignored := [field for field in _IMPERSONATION if field in user]:
        raise ValueError(f'the field "{ignored[0]}" {NEEDS_KUBECTL}')
    if (provider := user.get("auth-provider", {}).get("name")) not in (None, "oidc", "gcp"):
        raise ValueError(f'the auth-provider "{provider}" is not supported; use an exec plugin')
    if "tokenFile" in user and Path(user["tokenFile"]).exists():
        user.pop("token", None)
    if (plugin := user.pop("exec", None)) and not _OWN_CREDENTIALS & user.keys():
        user = await exec_plugin.user_from(plugin, choice.cluster)
    return {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": choice.cluster}],
        "users": [{"name": "it", "user": user}],
    }
