"""The leader's view of how Knative and Guard are set up."""

from typing import NoReturn

from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.loops import Signal, repeat
from guard_defaults.controller.status import prerequisites
from guard_defaults.policy.setup import Setup

_EVERY_SECONDS = 5


class Knative:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self.setup: Setup | None = None
        """None until it has been read."""
        self.changed = Signal()
        self._cluster = cluster
        self._namespace = namespace

    async def run(self) -> NoReturn:
        await repeat("reading Knative's set-up", self._read, every=_EVERY_SECONDS, contained=True)

    async def _read(self) -> None:
        setup = await prerequisites.read(self._cluster, self._namespace, self.setup)
        if setup != self.setup:
            self.setup = setup
            self.changed.notify()
