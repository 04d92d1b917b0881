"""One replica: what every replica runs, and what only the leader does."""

import asyncio
import socket
from collections.abc import Coroutine, Sequence
from typing import Any

from guard_defaults.admission.chain import Chain
from guard_defaults.admission.loading import Named
from guard_defaults.admission.review import Phase
from guard_defaults.admission.server import Server
from guard_defaults.api.names import WEBHOOK_CONFIGURATION, Object
from guard_defaults.cluster import resources
from guard_defaults.cluster.catalog import Catalog
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.loops import repeat
from guard_defaults.cluster.mirror import Mirror, whole
from guard_defaults.controller.certificates import issuer
from guard_defaults.controller.certificates.keeper import Keeper
from guard_defaults.controller.coverage.counter import Coverage
from guard_defaults.controller.registration.probe import Probe
from guard_defaults.controller.registration.reconciler import Registration
from guard_defaults.controller.runtime import definition
from guard_defaults.controller.runtime.options import Options
from guard_defaults.controller.status.knative import Knative
from guard_defaults.controller.status.reconciler import Reporter


class Replica:
    def __init__(
        self, cluster: Cluster, options: Options, links: Sequence[Named], listener: socket.socket
    ) -> None:
        self._cluster = cluster
        self._options = options
        self._secret = Mirror(
            cluster, resources.SECRETS, whole, name=options.secret, namespace=options.namespace
        )
        self._configurations: dict[Phase, Mirror[Object]] = {
            "mutate": Mirror(cluster, resources.MUTATING, whole, name=WEBHOOK_CONFIGURATION),
            "validate": Mirror(cluster, resources.VALIDATING, whole, name=WEBHOOK_CONFIGURATION),
        }
        self._catalog = catalog = Catalog(cluster, options.excluded)
        self._keeper = Keeper(options.host, self._secret, [*self._configurations.values()])
        hooks = [link.hook for link in links if link.hook]
        self._registration = Registration(
            cluster, options, hooks, catalog, self._keeper, self._configurations
        )
        self.chain = Chain(links, catalog.resolve, options.controller, options.hook_timeout)
        self.server = Server(listener, self._keeper.context, catalog.caught_up)

    @property
    def can_serve(self) -> bool:
        catalog = self._catalog
        return catalog.fresh and catalog.stored.served and self._keeper.pair is not None

    @property
    def can_lead(self) -> bool:
        mirrors = self._secret, *self._configurations.values()
        return self._catalog.fresh and all(mirror.fresh for mirror in mirrors)

    def why_unready(self) -> str | None:
        if self.server.draining:
            return "shutting down"
        if not self._catalog.fresh:
            return "the policies and namespaces are not loaded, or are out of date"
        if self._keeper.pair is None:
            return f"Secret {self._options.secret} {self._keeper.problem or 'is not loaded'}"
        if not self._keeper.trusted:
            return "the webhook configurations do not trust this replica's certificate"
        return None if self.server.serving else "starting"

    async def follow(self) -> None:
        catalog, mirrors = self._catalog, self._configurations.values()
        await _together(
            *(
                mirror.run()
                for mirror in (catalog.stored, catalog.namespaces, self._secret, *mirrors)
            ),
            catalog.run(),
            catalog.tokenless.run(),
            self._keeper.run(),
            self._registration.follow(),
        )

    async def lead(self) -> None:
        cluster, options, catalog = self._cluster, self._options, self._catalog
        probe = Probe(cluster, options, self._registration)
        knative = Knative(cluster, options.knative_namespace)
        coverage = Coverage(cluster, catalog, options, knative)
        reporter = Reporter(cluster, knative, catalog, probe, coverage)
        await _together(
            repeat("issuing the certificate", self._issue, self._secret.changed, every=1),
            repeat("applying the CRD", lambda: definition.reconcile(cluster), every=15),
            self._registration.run(),
            probe.run(),
            coverage.run(),
            knative.run(),
            reporter.run(),
        )

    async def _issue(self) -> None:
        if not self._options.tls_secret:
            await issuer.reconcile(self._cluster, self._options, self._secret.only)


async def _together(*loops: Coroutine[Any, Any, object]) -> None:
    async with asyncio.TaskGroup() as tasks:
        for loop in loops:
            tasks.create_task(loop)
