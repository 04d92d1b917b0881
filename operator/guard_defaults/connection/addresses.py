"""The URLs of servers and proxies, and the choice of a proxy by the rules that kubectl follows.

A user name and password are split off a URL as soon as it is read. Libraries quote URLs in their
errors, so none of them is ever given a URL that holds a credential.
"""

import base64
import contextlib
import ipaddress
import os
import urllib.request
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from guard_defaults.connection.errors import KubeconfigError

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


@dataclass(frozen=True)
class Address:
    """A URL that is safe to show, and the user name and password that were written in it."""

    url: str
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @property
    def is_https(self) -> bool:
        return self.url.startswith("https:")

    @property
    def authorization(self) -> str | None:
        """The user name and password as the value of a header, if the URL had them."""
        return basic_auth(self.username, self.password) if self.username or self.password else None


def basic_auth(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def parse(text: str, setting: str, default_scheme: str) -> Address:
    """`setting` names the field or variable that holds the text, for an error."""
    try:
        parts = urlsplit(text if "://" in text else f"{default_scheme}://{text}")
        # Reading the port checks that it is a number.
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise _not_a_url(setting)
    host_and_port = parts.netloc.rpartition("@")[2]
    url = parts._replace(netloc=host_and_port).geturl()
    return Address(url, unquote(parts.username or ""), unquote(parts.password or ""))


def proxy_for(server: Address, proxy_url: str | None = None) -> Address | None:
    """The kubeconfig's `proxy-url`, or else the proxy that the environment sets for this server."""
    setting = "proxy-url"
    if not proxy_url and not _bypasses_proxy(server, _variable("NO_PROXY")):
        setting = "HTTPS_PROXY" if server.is_https else "HTTP_PROXY"
        proxy_url = _variable(setting)
    if not proxy_url:
        return None
    proxy = parse(proxy_url, setting, default_scheme="http")
    # With a "/", "?" or "#" in the password, the start of the password would pass for a port.
    if "@" in proxy_url and not proxy.authorization:
        raise _not_a_url(setting)
    if urlsplit(proxy.url).scheme not in _PROXY_SCHEMES:
        raise KubeconfigError(f"{setting} must start with http://, https:// or socks5://")
    return proxy


def _bypasses_proxy(server: Address, no_proxy: str) -> bool:
    """Loopback is never proxied. NO_PROXY lists names, domains, addresses and CIDR ranges."""
    parts = urlsplit(server.url)
    networks = ["127.0.0.0/8", "::1", *no_proxy.split(",")]
    if parts.hostname == "localhost" or _is_in_network(parts.hostname or "", networks):
        return True
    by_name = {"no": no_proxy.replace("*.", ".")}
    return bool(urllib.request.proxy_bypass_environment(parts.netloc, by_name))  # type: ignore[attr-defined]


def _is_in_network(host: str, networks: list[str]) -> bool:
    for network in networks:
        # The host or the entry may be a DNS name, which raises.
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return True
    return False


def _variable(name: str) -> str:
    """Where a variable is set in both cases, kubectl takes the uppercase one."""
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _not_a_url(setting: str) -> KubeconfigError:
    advice = 'in a password, write "/" as %2F, "?" as %3F and "#" as %23'
    return KubeconfigError(f"{setting} is not a URL of the form SCHEME://HOST:PORT; {advice}")
