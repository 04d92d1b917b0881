"""A pool of connections to one server: TLS as a kubeconfig asks for it, through any proxy."""

import socket
import ssl
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from multidict import CIMultiDict

from guard_defaults.connection.addresses import Address
from guard_defaults.connection.errors import KubeconfigError

_SOCKS_PORT = 1080
# A peer that is gone is noticed after 10 s of silence and 3 probes, 5 s apart.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


@dataclass(frozen=True)
class Endpoint:
    """All that is fixed when a connection opens. If any of it changes, new ones are needed."""

    server: Address
    proxy: Address | None = None
    ca: bytes | None = None
    """The authorities to trust, as PEM. None stands for those that the operating system trusts."""
    insecure: bool = False
    tls_server_name: str | None = None
    client_certificate: bytes | None = field(default=None, repr=False)
    """The certificate and then its key, as PEM."""


class Transport(RESTClientObject):
    """The `kubernetes` library's HTTP client, with what it lacks of kubectl's TLS and proxies."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._socks_errors: tuple[type[Exception], ...] = ()
        try:
            super().__init__(_configuration(endpoint))
        except (ssl.SSLError, ValueError):
            raise KubeconfigError("its certificate-authority holds no PEM certificate") from None
        if endpoint.ca is None and not endpoint.insecure:
            # On macOS and Windows, Python alone does not see the authorities that kubectl trusts.
            import truststore

            self.ssl_context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # As in kubectl, the authority to trust may be an intermediate one.
        self.ssl_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if endpoint.client_certificate:
            _load_client_certificate(self.ssl_context, endpoint.client_certificate)

    async def send(
        self,
        method: str,
        url: str,
        headers: Iterable[tuple[str, str]],
        body: object,
        timeout: float | None = None,
    ) -> aiohttp.ClientResponse:
        """The response, with its body still unread. A header may be given several times."""
        all_headers = CIMultiDict(headers)
        # Plain HTTP is not tunnelled, so the proxy finds its password in the request itself.
        if self.proxy_headers and not self.endpoint.server.is_https:
            all_headers.update(self.proxy_headers)
        try:
            limit = aiohttp.ClientTimeout(timeout)
            sent = await self.request(method, url, all_headers, body, None, limit)  # type: ignore[no-untyped-call]
        except aiohttp.ClientHttpProxyError as error:
            raise ConnectionError(f"the proxy {self.proxy} answered {error.status}") from None
        except self._socks_errors as error:
            raise ConnectionError(f"the SOCKS proxy failed: {error}") from None
        response: aiohttp.ClientResponse = sent.response
        return response

    def _create_connector(self) -> aiohttp.TCPConnector:
        """The library calls this before the first request. aiohttp itself knows no SOCKS."""
        proxy = self.endpoint.proxy
        if proxy is None or not _is_socks(proxy):
            return super()._create_connector()
        import aiohttp_socks as socks

        self._socks_errors = socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError
        if self.endpoint.tls_server_name:
            _force_server_name(self.ssl_context, self.endpoint.tls_server_name)
        address = urlsplit(proxy.url)
        return socks.ProxyConnector(
            address.hostname or "",
            address.port or _SOCKS_PORT,
            username=proxy.username or None,
            password=proxy.password or None,
            rdns=True,  # As with kubectl, the proxy resolves the server's name.
            ssl=self.ssl_context,
            limit=self.maxsize,
        )


def keep_alive(response: aiohttp.ClientResponse) -> None:
    """Have TCP check a connection that may be silent for long, so that it ends if it is dead."""
    transport = response.connection and response.connection.transport
    if transport and (connection := transport.get_extra_info("socket")):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):  # macOS lacks the first.
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _configuration(endpoint: Endpoint) -> Configuration:
    configuration = Configuration(host=endpoint.server.url)
    configuration.ca_cert_data = endpoint.ca.decode("ascii", "ignore") if endpoint.ca else None
    configuration.verify_ssl = not endpoint.insecure
    configuration.tls_server_name = endpoint.tls_server_name
    # Python 3.13's strict checks refuse some managed clusters' certificates. kubectl does not.
    configuration.disable_strict_ssl_verification = True
    # aiohttp would choose a proxy by rules of its own, and take a password from ~/.netrc.
    configuration.client_session_kwargs = {"trust_env": False}
    configuration.proxy = None
    if endpoint.proxy and not _is_socks(endpoint.proxy):
        configuration.proxy = endpoint.proxy.url
        if authorization := endpoint.proxy.authorization:
            configuration.proxy_headers = {"Proxy-Authorization": authorization}
    return configuration


def _is_socks(proxy: Address) -> bool:
    return proxy.url.startswith("socks")


def _load_client_certificate(context: ssl.SSLContext, pem: bytes) -> None:
    # Python loads a key only from a file. That file lasts just for this call, in a private folder.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "client.pem")
        file.write_bytes(pem)
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(file, password="")
        except ssl.SSLError:
            message = "its client-certificate and client-key are not a matching pair in PEM"
            raise KubeconfigError(message) from None


def _force_server_name(context: ssl.SSLContext, name: str) -> None:
    """aiohttp-socks drops `tls-server-name`, and checks the certificate against the URL's host."""
    wrap_bio = context.wrap_bio

    def wrap_with_name(*arguments: Any, **options: Any) -> ssl.SSLObject:
        options["server_hostname"] = name
        return wrap_bio(*arguments, **options)

    context.wrap_bio = wrap_with_name  # type: ignore[method-assign]
