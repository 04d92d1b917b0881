"""The informers that each operator pod (replica) runs, for its server and its reconcilers."""

from collections.abc import Sequence

from guard_defaults.admission.review import Phase
from guard_defaults.api.names import PROBE_WEBHOOK, WEBHOOK_CONFIGURATION, Object
from guard_defaults.api.unstructured import get
from guard_defaults.cluster import resources
from guard_defaults.cluster.informer import Informer, without_managed_fields
from guard_defaults.cluster.loops import Trigger, reconcile_loop, run_together, wait_until
from guard_defaults.cluster.policy_cache import PolicyCache
from guard_defaults.connection.client import Cluster
from guard_defaults.controller.certificates.watcher import CertificateWatcher
from guard_defaults.controller.options import Options
from guard_defaults.hooks import Hook


class ControllerContext:
    """The client, the options, and what this replica knows of the cluster."""

    def __init__(self, cluster: Cluster, options: Options, hooks: Sequence[Hook]) -> None:
        self.cluster = cluster
        self.options = options
        self.hooks = hooks
        self.policy_cache = PolicyCache(cluster, options.excluded)
        self.secret = Informer(
            cluster,
            resources.SECRETS,
            without_managed_fields,
            name=options.secret,
            namespace=options.namespace,
        )
        self.configurations: dict[Phase, Informer[Object]] = {
            "mutate": Informer(
                cluster, resources.MUTATING, without_managed_fields, name=WEBHOOK_CONFIGURATION
            ),
            "validate": Informer(
                cluster, resources.VALIDATING, without_managed_fields, name=WEBHOOK_CONFIGURATION
            ),
        }
        """Our two webhook configurations."""
        self.certificate_watcher = CertificateWatcher(
            options.host, self.secret, [*self.configurations.values()], cluster.now
        )
        self.reached = False
        """Whether the API server has ever called a replica. Until then, the webhooks fail open."""
        self._first_reached = Trigger()
        self._became_fresh = Trigger()

    @property
    def triggers(self) -> list[Trigger]:
        """The triggers of everything that the webhook configurations are computed from."""
        configurations = (informer.changed for informer in self.configurations.values())
        return [
            *configurations,
            self.policy_cache.changed,
            self.certificate_watcher.changed,
            self._first_reached,
            self._became_fresh,
        ]

    def is_fresh(self) -> bool:
        """Whether the informers that the leader's writes are based on are recent enough."""
        informers = self.secret, *self.configurations.values()
        return self.policy_cache.fresh and all(informer.fresh for informer in informers)

    def mark_reached(self) -> None:
        if not self.reached:
            self.reached = True
            self._first_reached.notify()

    async def recover_reached(self) -> None:
        """Recover `reached` from the stored webhook configurations.

        A leader sets `failurePolicy: Fail` only after the API server has called a replica, so a
        restarted replica that finds it set knows of that call. The exception is PROBE_WEBHOOK,
        the entry by which the leader tests the connection, which has `Fail` from the start.
        """
        for configuration in self.configurations.values():
            for entry in get(configuration.only, "webhooks") or ():
                if entry["name"] != PROBE_WEBHOOK and entry.get("failurePolicy") == "Fail":
                    self.mark_reached()

    async def _announce_freshness(self) -> None:
        """A reconciler that skipped a pass on stale informers need not wait for its timer."""
        while True:
            await wait_until(self.is_fresh)
            self._became_fresh.notify()
            await wait_until(lambda: not self.is_fresh())

    async def run(self) -> None:
        await run_together(
            self.policy_cache.run(),
            self.secret.run(),
            *(configuration.run() for configuration in self.configurations.values()),
            self.certificate_watcher.run(),
            self._announce_freshness(),
            reconcile_loop("reading the webhooks", self.recover_reached, *self.triggers, every=60),
        )
