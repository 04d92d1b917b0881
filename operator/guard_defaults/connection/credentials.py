"""Which server to call and as whom: by a kubeconfig as kubectl reads it, or else as the pod.

tests/e2e/test_connecting.py compares it with the real kubectl, case by case.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config.config_exception import ConfigException
from kubernetes.aio.config.incluster_config import load_incluster_config

from guard_defaults.connection import addresses, exec_plugin, kubeconfig, oidc
from guard_defaults.connection.errors import ApiError, KubeconfigError
from guard_defaults.connection.kubeconfig import Context, Kubeconfig
from guard_defaults.connection.resource import Object
from guard_defaults.connection.transport import Endpoint

# The kubelet rotates a pod's token in its file. client-go reads such a file again each minute.
_TOKEN_FILE_SECONDS = 60


@dataclass(frozen=True)
class Credentials:
    """All that a request needs to reach one cluster as one user."""

    endpoint: Endpoint
    namespace: str
    """The context's namespace, or the pod's."""
    context: str | None
    """The context's name. None for the pod's ServiceAccount."""
    headers: Sequence[tuple[str, str]] = field(repr=False)
    """Authorization, and those that impersonate."""
    renew_at: float
    """The `time.monotonic()` from which these should be loaded again."""


@dataclass(frozen=True)
class _Identity:
    """How a user authenticates, and for how many seconds until that must be loaded again."""

    authorization: str | None = field(default=None, repr=False)
    client_certificate: bytes | None = field(default=None, repr=False)
    lifetime: float = math.inf


class CredentialLoader:
    """Loads credentials, and renews them later for the same context and the same server."""

    def __init__(
        self,
        file: str | None = None,
        context: str | None = None,
        as_user: str | None = None,
        as_groups: Sequence[str] | None = None,
    ) -> None:
        """The arguments are the values of --kubeconfig, --context, --as and --as-group."""
        self._kubeconfig = Kubeconfig(file)
        self._file = file
        self._context = context
        flags = {"as": as_user, "as-groups": as_groups}
        self._impersonation = {name: value for name, value in flags.items() if value}
        self._loaded: Credentials | None = None

    async def current(self) -> Credentials:
        """The credentials that were last loaded, so that an exec plugin prompts only once."""
        return self._loaded or await self.load()

    async def load(self) -> Credentials:
        """Read the files again, and run any exec plugin. Raises ApiError."""
        path = self._kubeconfig.search_path
        may_use_pod = kubeconfig.in_pod() and not self._file and not self._context
        if not self._kubeconfig.files and not may_use_pod:
            raise ApiError(0, f"no kubeconfig at {path}; set KUBECONFIG or pass --kubeconfig")
        origin = f"the kubeconfig {path}"
        try:
            if context := self._kubeconfig.context(self._context):
                loaded = await self._from_context(context)
            elif may_use_pod:
                origin = "the pod's ServiceAccount"
                loaded = await self._from_pod()
            else:
                raise KubeconfigError("it sets no current-context; pass --context")
        except (KubeconfigError, ConfigException, OSError) as error:
            raise ApiError(0, f"cannot use {origin}: {error}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            # Python's own message for a value of the wrong type may quote that value.
            problem = "a field is missing or has the wrong type; `kubectl version` may name it"
            raise ApiError(0, f"cannot use {origin}: {problem}") from None
        # Someone may switch the current context while we run. We stay with this one.
        self._loaded, self._context = loaded, loaded.context
        return loaded

    async def _from_context(self, context: Context) -> Credentials:
        endpoint = _endpoint(context.cluster)
        self._require_same_server(endpoint)
        headers = _impersonation_headers(context.user | self._impersonation)
        identity = _Identity()
        # Like kubectl, send no credential in the clear, not even to this machine.
        if endpoint.server.is_https:
            identity = await _identity(self._kubeconfig, context)
            if authorization := identity.authorization or endpoint.server.authorization:
                headers.append(("Authorization", authorization))
        if not all(value.isprintable() for _, value in headers):
            raise KubeconfigError("its token, or a name to impersonate, has a control character")
        endpoint = replace(endpoint, client_certificate=identity.client_certificate)
        renew_at = time.monotonic() + identity.lifetime
        return Credentials(endpoint, context.namespace, context.name, headers, renew_at)

    async def _from_pod(self) -> Credentials:
        pod = Configuration()
        load_incluster_config(pod, try_refresh_token=False)  # type: ignore[no-untyped-call]
        server = addresses.parse(pod.host, "KUBERNETES_SERVICE_HOST", default_scheme="https")
        ca = Path(str(pod.ssl_ca_cert)).read_bytes()
        endpoint = Endpoint(server, addresses.proxy_for(server), ca)
        self._require_same_server(endpoint)
        headers = _impersonation_headers(self._impersonation)
        headers.append(("Authorization", pod.api_key["BearerToken"].strip()))
        renew_at = time.monotonic() + _TOKEN_FILE_SECONDS
        return Credentials(endpoint, kubeconfig.default_namespace(), None, headers, renew_at)

    def _require_same_server(self, endpoint: Endpoint) -> None:
        if self._loaded and (first := self._loaded.endpoint.server.url) != endpoint.server.url:
            raise KubeconfigError(f"its server has changed from {first} to {endpoint.server.url}")


def _endpoint(cluster: Object) -> Endpoint:
    ca = kubeconfig.read_pem(cluster, "certificate-authority")
    insecure = cluster.get("insecure-skip-tls-verify") is True
    server = addresses.parse(cluster["server"].rstrip("/"), "its server", default_scheme="http")
    proxy = addresses.proxy_for(server, cluster.get("proxy-url"))
    return Endpoint(server, proxy, ca, insecure, cluster.get("tls-server-name"))


async def _identity(config: Kubeconfig, context: Context) -> _Identity:
    """Where a user has several kinds of credentials, the same one wins as in kubectl."""
    user = context.user
    certificate = kubeconfig.read_pem(user, "client-certificate")
    key = kubeconfig.read_pem(user, "client-key")
    if certificate and not key:
        raise KubeconfigError("its user has a client-certificate but no client-key")
    pair = certificate + b"\n" + key if certificate and key else None

    if "tokenFile" in user and (Path(user["tokenFile"]).exists() or "token" not in user):
        return _Identity(_bearer(Path(user["tokenFile"]).read_text()), pair, _TOKEN_FILE_SECONDS)
    if "token" in user:
        return _Identity(_bearer(str(user["token"])), pair)
    if "username" in user:
        return _Identity(addresses.basic_auth(user["username"], user.get("password", "")), pair)
    if "auth-provider" in user:
        if (name := user["auth-provider"].get("name")) != "oidc":
            raise KubeconfigError(f'its auth-provider "{name}" needs replacing by an exec plugin')
        return _Identity(_bearer(await oidc.id_token(config, context)), pair)
    if "exec" in user and not pair:
        issued = await exec_plugin.run(user["exec"], context.cluster)
        lifetime = issued.expires.timestamp() - time.time() if issued.expires else math.inf
        authorization = _bearer(issued.token) if issued.token else None
        return _Identity(authorization, issued.client_certificate, lifetime)
    return _Identity(client_certificate=pair)


def _bearer(token: str) -> str:
    return f"Bearer {token.strip()}"


def _impersonation_headers(user: Object) -> list[tuple[str, str]]:
    """The headers for a user's `as`, `as-uid`, `as-groups` and `as-user-extra`."""
    headers = [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    if "as-uid" in user:
        headers.append(("Impersonate-Uid", str(user["as-uid"])))
    for key, values in user.get("as-user-extra", {}).items():
        # A key such as example.com/team has characters that a header's name may not have.
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if "as" in user:
        return [("Impersonate-User", user["as"]), *headers]
    if headers:
        raise KubeconfigError('its user has as-uid, as-groups or as-user-extra, but no "as"')
    return []
