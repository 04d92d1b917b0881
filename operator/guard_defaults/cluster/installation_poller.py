"""The leader's view of Knative's and Guard's installation: the objects, and a TLS handshake.

Guard is Knative's Security-Guard, which runs in each pod and gets its rules from guard-service. It
silently drops them if it cannot verify guard-service's certificate. No object shows that, so the
leader dials guard-service and verifies the certificate as Guard would.
"""

import asyncio
import contextlib
import re
import ssl
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from guard_defaults.cluster.installation import read_objects
from guard_defaults.cluster.loops import Trigger, reconcile_loop
from guard_defaults.connection.client import Cluster
from guard_defaults.coverage.installation import (
    CERTIFIED_NAME,
    DEFAULT_CLUSTER_DOMAIN,
    ROOT_CA,
    CannotRead,
    Handshake,
    Installation,
)
from guard_defaults.coverage.prerequisites import lacks_endpoint

DIAL_SECONDS = 2
# A poll makes six requests.
_POLL_SECONDS = 30

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----", re.A)
_SERVICE_SEARCH_DOMAIN = re.compile(r"^search\s(?:.*?\s)?svc\.(\S+)", re.M)


class InstallationPoller:
    """Reads the installation from time to time. It polls, since a handshake cannot be watched."""

    def __init__(self, cluster: Cluster, namespace: str, *triggers: Trigger) -> None:
        """Each of the triggers starts a poll at once."""
        self.current: Installation | None = None
        """None until the first read."""
        self.no_endpoint_since: datetime | None = None
        """When this poller first saw guard-service without a ready endpoint, if it has none now."""
        self.changed = Trigger()
        self._cluster = cluster
        self._namespace = namespace
        self._triggers = triggers
        self._cluster_domain = cluster_domain(Path("/etc/resolv.conf"))

    async def run(self) -> NoReturn:
        name = "reading Knative's set-up"
        await reconcile_loop(name, self._poll, *self._triggers, every=_POLL_SECONDS, contained=True)

    async def _poll(self) -> None:
        previous = self.current
        installation = await read_objects(self._cluster, self._namespace)
        # An API server that is starting lists only some of its APIs, so skip this poll.
        crd_changed = previous and previous.has_guardian_crd != installation.has_guardian_crd
        if crd_changed and not await self._cluster.is_ready():
            return
        installation = installation._replace(
            handshake=await _handshake(installation, previous), cluster_domain=self._cluster_domain
        )
        if not lacks_endpoint(installation):
            self.no_endpoint_since = None
        elif self.no_endpoint_since is None:
            self.no_endpoint_since = self._cluster.now()
        if installation != previous:
            self.current = installation
            self.changed.notify()


def cluster_domain(resolv_conf: Path) -> str:
    """The cluster's DNS domain. No API gives it, but the kubelet puts it in a pod's search path."""
    with contextlib.suppress(OSError):
        if match := _SERVICE_SEARCH_DOMAIN.search(resolv_conf.read_text(errors="replace")):
            return match[1].removesuffix(".").lower()
    return DEFAULT_CLUSTER_DOMAIN


async def _handshake(
    installation: Installation, previous: Installation | None
) -> Handshake | CannotRead:
    service, config = installation.guard_service, installation.deployment
    if not isinstance(service, Mapping) or not isinstance(config, Mapping):
        return CannotRead("its Service or its CA cannot be read")
    if installation.has_endpoint is not False:
        return await dial(service, config.get(ROOT_CA, ""))
    # Keep the last result while guard-service restarts, or a bad certificate would be forgotten.
    if previous and previous.deployment == config:
        return previous.handshake
    return CannotRead("it had no ready endpoint")


async def dial(service_spec: Mapping[str, Any], root_ca: str) -> Handshake | CannotRead:
    """One handshake with the Service's cluster IP. Nothing is sent over the connection."""
    address = service_spec.get("clusterIP")
    targets = {port["port"]: port.get("targetPort") for port in service_spec.get("ports") or ()}
    if address in (None, "", "None") or not targets:
        return CannotRead("the Service has no cluster IP")
    port = 443 if 443 in targets else next(iter(targets))
    same_listener = frozenset(other for other in targets if targets[other] == targets[port])
    try:
        async with asyncio.timeout(DIAL_SECONDS):
            _, writer = await asyncio.open_connection(
                address, port, ssl=_tls_context(root_ca), server_hostname=CERTIFIED_NAME
            )
    except ssl.SSLCertVerificationError as error:
        return Handshake(same_listener, distrust=error.verify_message.rstrip("."))
    except OSError as error:
        # OpenSSL gives this reason when a plain HTTP server answers its greeting.
        if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
            return Handshake(same_listener, speaks_tls=False)
        return CannotRead(
            f"no TLS handshake with {address} on port {port}; let the operator's pods reach "
            f"guard-service's pods on port {targets[port]}"
        )
    writer.close()
    return Handshake(same_listener)


def _tls_context(root_ca: str) -> ssl.SSLContext:
    """Verifies as Guard does, but without the public CAs, which do not certify guard-service."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Guard is written in Go, which trusts any certificate in its pool, self-signed or not, and
    # ignores the common name.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    # Guard skips what it cannot parse, and verifies nothing if that leaves no certificate.
    for block in _CERTIFICATE.findall(root_ca):
        with contextlib.suppress(ssl.SSLError):
            context.load_verify_locations(cadata=block)
    if not context.cert_store_stats()["x509"]:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
