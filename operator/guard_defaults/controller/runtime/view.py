"""What every replica knows of the cluster, and the leader's reconcilers start from."""

from collections.abc import Sequence

from guard_defaults.admission.review import Phase
from guard_defaults.api.names import WEBHOOK_CONFIGURATION
from guard_defaults.cluster import resources
from guard_defaults.cluster.catalog import Catalog
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.loops import Signal, repeat, together
from guard_defaults.cluster.mirror import Mirror, whole
from guard_defaults.cluster.polled import Polled
from guard_defaults.controller.certificates.keeper import Keeper
from guard_defaults.controller.registration.webhooks import PROBE_WEBHOOK
from guard_defaults.controller.runtime.options import Options
from guard_defaults.hooks import Hook
from guard_defaults.policy.workloads import get


class View:
    def __init__(self, cluster: Cluster, options: Options, hooks: Sequence[Hook]) -> None:
        self.cluster = cluster
        self.options = options
        self.hooks = hooks
        self.catalog = Catalog(cluster, options.excluded)
        self.secret = Mirror(
            cluster, resources.SECRETS, whole, name=options.secret, namespace=options.namespace
        )
        self.configurations: dict[Phase, Polled] = {
            "mutate": Polled(cluster, resources.MUTATING, WEBHOOK_CONFIGURATION),
            "validate": Polled(cluster, resources.VALIDATING, WEBHOOK_CONFIGURATION),
        }
        self.keeper = Keeper(options.host, self.secret, [*self.configurations.values()])
        self.reached = False
        """The API server has reached us once. No restart or outage takes that back."""
        self._first_reached = Signal()

    @property
    def signals(self) -> list[Signal]:
        """Those of all that the registration depends on."""
        configurations = (each.changed for each in self.configurations.values())
        return [*configurations, self.catalog.changed, self.keeper.changed, self._first_reached]

    def is_fresh(self) -> bool:
        configurations = all(each.fresh for each in self.configurations.values())
        return self.catalog.fresh and self.secret.fresh and configurations

    def mark_reached(self) -> None:
        if not self.reached:
            self.reached = True
            self._first_reached.notify()

    async def note_closed(self) -> None:
        """An entry that fails closed shows that some leader was reached."""
        for configuration in self.configurations.values():
            for entry in get(configuration.only, "webhooks") or ():
                if entry["name"] != PROBE_WEBHOOK and entry.get("failurePolicy") == "Fail":
                    self.mark_reached()

    async def run(self) -> None:
        await together(
            self.catalog.run(),
            self.secret.run(),
            *(configuration.run() for configuration in self.configurations.values()),
            self.keeper.run(),
            repeat("reading the webhooks", self.note_closed, *self.signals, every=60),
        )
