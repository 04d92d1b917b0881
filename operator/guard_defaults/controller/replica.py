"""The life of one replica, which is one pod of the operator: start, readiness and shutdown."""

import argparse
import asyncio
import contextlib
import gc
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator, Sequence
from typing import Self

import kopf

from guard_defaults import __version__
from guard_defaults.admission import hook_loading
from guard_defaults.admission.chain import Chain
from guard_defaults.admission.hook_loading import NamedHook
from guard_defaults.admission.server import Server
from guard_defaults.cluster import discovery, resources
from guard_defaults.cluster.connecting import connect
from guard_defaults.cluster.loops import run_together, wait_until
from guard_defaults.connection.client import Cluster
from guard_defaults.connection.credentials import CredentialLoader
from guard_defaults.controller import leader
from guard_defaults.controller.context import ControllerContext
from guard_defaults.controller.facts import ReplicaFacts
from guard_defaults.controller.options import Options
from guard_defaults.controller.runtime import crd_reconciler, health, logs, preflight
from guard_defaults.controller.runtime.election import Election
from guard_defaults.controller.runtime.kinds import KindCheck

log = logging.getLogger(__name__)


class Replica:
    """Wires the informers, the webhook server and the election together, and runs them."""

    def __init__(
        self,
        cluster: Cluster,
        options: Options,
        links: Sequence[NamedHook],
        listener: socket.socket,
    ) -> None:
        """`links` are the steps of a review, in order. The built-in step has no `hook`."""
        hooks = [link.hook for link in links if link.hook]
        self.context = ControllerContext(cluster, options, hooks)
        self.election = Election(cluster, options, self.context.is_fresh)
        policy_cache = self.context.policy_cache
        self.facts = ReplicaFacts(self.context)
        self.chain = Chain(links, self.facts, options.controller, options.hook_timeout)
        self._server = Server(
            listener,
            self.context.certificate_watcher.tls,
            policy_cache.caught_up,
            self.facts.is_private_path,
        )
        self._cleanup = contextlib.AsyncExitStack()
        self._signals: list[signal.Signals] = []

    @classmethod
    async def start(cls, flags: argparse.Namespace) -> Self:
        """Connect, check rights and ports, and apply the CRD. No review is answered yet.

        Raises CannotRunError or ApiError for a cause that the admin can fix.
        """
        logs.configure(flags.log_level)
        async with contextlib.AsyncExitStack() as stack:
            loader = CredentialLoader(flags.kubeconfig, flags.context)
            cluster = await stack.enter_async_context(connect(loader))
            options = Options.of(flags, cluster.namespace)
            links = hook_loading.load(options.hooks)
            webhook_socket = stack.enter_context(
                preflight.listen(options.bind, options.webhook_port, "--webhook-port")
            )
            health_socket = stack.enter_context(
                preflight.listen(options.bind, options.health_port, "--health-port")
            )
            await preflight.check(cluster, options)
            await crd_reconciler.reconcile(cluster)
            chain = [link.name for link in links]
            log.info("starting", extra={"version": __version__, "chain": chain})
            replica = cls(cluster, options, links, webhook_socket)
            await stack.enter_async_context(health.serving(health_socket, replica.why_unready))
            await discovery.wait_for(cluster, resources.POLICIES)
            replica._cleanup = stack.pop_all()
        return replica

    async def close(self) -> None:
        await self._cleanup.aclose()
        log.info("stopped")

    def why_unready(self) -> str | None:
        """The text of a failing /readyz, or None if the replica is ready."""
        certificates = self.context.certificate_watcher
        if self._server.draining:
            return "shutting down"
        if not self.context.policy_cache.fresh:
            return "the policies, namespaces or ServiceAccounts are not loaded, or are out of date"
        if certificates.pair is None:
            return f"Secret {self.context.options.secret} {certificates.problem or 'is not loaded'}"
        if not certificates.trusted:
            return "the webhook configurations do not trust this replica's certificate"
        return None if self._server.serving else "starting"

    async def serve(self, fn: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        """Kopf's `settings.admission.server`. When this ends, or fails, Kopf stops."""
        yield kopf.WebhookClientConfig()  # Unused, since the leader registers the webhooks.
        # Kopf's own signal handlers would stop its watches and our server before we have drained.
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._signals.append, number)
        async with asyncio.TaskGroup() as tasks:
            informers_task = tasks.create_task(self.context.run())
            server_task = tasks.create_task(self._serve_reviews(fn))
            election_task = tasks.create_task(self.election.run(lambda: leader.lead(self.context)))
            await wait_until(lambda: self._signals)
            await self._drain(election_task)
            server_task.cancel()
            await asyncio.wait([server_task])
            informers_task.cancel()

    def _is_loaded(self) -> bool:
        policy_cache = self.context.policy_cache
        has_certificate = self.context.certificate_watcher.pair is not None
        return policy_cache.fresh and policy_cache.stored.served and has_certificate

    async def _serve_reviews(self, handlers: kopf.WebhookFn) -> None:
        await wait_until(self._is_loaded)
        # Most of what is in memory now stays for good. Hide it from the garbage collector, whose
        # walks over it would pause reviews.
        gc.freeze()
        # Each review leaves reference cycles, so by default it would run every few reviews.
        gc.set_threshold(20_000)
        kinds = KindCheck(
            self.context.cluster, self.context.hooks, self._server.kopf_has_discovered
        )
        await run_together(self._server.run(handlers), kinds.run())

    async def _drain(self, election_task: asyncio.Task[None]) -> None:
        """Hand the Lease on, and keep answering until the Service no longer routes to this pod.

        SIGINT, or a second signal, ends the wait.
        """
        log.info("draining")
        self._server.draining = True
        stop_at = time.monotonic()
        if self._signals[0] == signal.SIGTERM and self._server.serving:
            stop_at += self.context.options.shutdown_delay
        election_task.cancel()
        await asyncio.wait([election_task])
        await self.election.release()
        await wait_until(lambda: time.monotonic() >= stop_at or len(self._signals) > 1)
