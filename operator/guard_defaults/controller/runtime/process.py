"""The operator's process, from its first check to the last answered review."""

import asyncio
import gc
import logging
import os
import signal
from typing import Any

import kopf

from guard_defaults import __version__
from guard_defaults.admission import handlers, loading
from guard_defaults.cluster import discovery
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.loops import until
from guard_defaults.cluster.resources import POLICIES
from guard_defaults.controller.runtime import definition, health, preflight
from guard_defaults.controller.runtime.election import Election
from guard_defaults.controller.runtime.options import Options
from guard_defaults.controller.runtime.replica import Replica

log = logging.getLogger(__name__)


class _Signals:
    def __init__(self) -> None:
        self.first: signal.Signals | None = None
        self.count = 0

    def install(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._receive, number)

    def _receive(self, number: signal.Signals) -> None:
        self.first = self.first or number
        self.count += 1


async def run(cluster: Cluster, options: Options) -> None:
    links = loading.load(options.hooks)
    with (
        preflight.listen(options.bind, options.webhook_port, "--webhook-port") as webhook_socket,
        preflight.listen(options.bind, options.health_port, "--health-port") as health_socket,
    ):
        await preflight.check(cluster, options)
        await definition.reconcile(cluster)
        log.info("starting", extra={"version": __version__, "chain": [link.name for link in links]})
        replica = Replica(cluster, options, links, webhook_socket)
        async with health.serving(health_socket, replica.why_unready):
            await _serve(cluster, options, replica)
    log.info("stopped")


async def _serve(cluster: Cluster, options: Options, replica: Replica) -> None:
    signals, stop_kopf = _Signals(), asyncio.Event()
    signals.install()
    election = Election(cluster, options, lambda: replica.can_lead)
    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(replica.follow())
        leading = tasks.create_task(election.run(replica.lead))
        answering = tasks.create_task(_answer(cluster, replica, stop_kopf))
        await until(lambda: signals.first or answering.done() or replica.server.serving)
        # Kopf has put in handlers of its own, which would close the server undrained.
        signals.install()
        await until(lambda: signals.first or answering.done())

        # Keep answering until the Service has dropped this pod and the API server has left.
        log.info("draining")
        replica.server.draining = True
        delay = options.shutdown_delay if signals.first == signal.SIGTERM else 0
        drained = asyncio.get_running_loop().time() + delay * replica.server.serving
        leading.cancel()
        await asyncio.wait([leading])
        await election.release()
        await until(lambda: asyncio.get_running_loop().time() >= drained or signals.count > 1)

        stop_kopf.set()
        if not replica.server.serving:
            answering.cancel()
        await until(lambda: not replica.server.serving)
        following.cancel()


async def _answer(cluster: Cluster, replica: Replica, stop: asyncio.Event) -> None:
    """Run Kopf, once there is something to answer with."""
    await until(lambda: replica.can_serve)
    await discovery.wait_for(cluster, POLICIES)

    settings = kopf.OperatorSettings()
    settings.admission.server = replica.server
    settings.posting.enabled = False
    # No handler needs another kind, and Kopf's watch would hold every CRD of the cluster.
    settings.scanning.disabled = True
    registry = kopf.OperatorRegistry()
    handlers.register(registry, replica.chain)

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        config = cluster.configuration
        scheme, _space, token = (await cluster.authorization() or "").partition(" ")
        return kopf.ConnectionInfo(
            server=config.host,
            ca_path=config.ssl_ca_cert,
            insecure=not config.verify_ssl,
            certificate_path=config.cert_file,
            private_key_path=config.key_file,
            scheme=scheme or None,
            token=token or None,
            proxy_url=config.proxy,
            trust_env=True,
        )

    # Without this, Kopf looks up the user's name, which fails for a UID with no passwd entry.
    os.environ.setdefault("POD_ID", "guard-defaults")
    # What is loaded by now stays for good. Collections that walked it would pause reviews.
    gc.freeze()
    await kopf.operator(
        registry=registry, settings=settings, standalone=True, clusterwide=True, stop_flag=stop
    )
