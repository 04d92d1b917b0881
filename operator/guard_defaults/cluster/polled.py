"""A copy of a kind that Kopf watches.

Kopf's events tell when to look, but not that none was lost. So a LIST is what proves the copy.
"""

import time
from http import HTTPStatus
from typing import NoReturn

from guard_defaults.api.names import Object
from guard_defaults.cluster.client import ApiError, Cluster
from guard_defaults.cluster.loops import Signal, repeat
from guard_defaults.cluster.mirror import Copy, whole
from guard_defaults.cluster.resources import Resource

_EVERY_SECONDS = 5


class Polled(Copy[Object]):
    """`items` holds a cluster-scoped kind's objects by name."""

    def __init__(self, cluster: Cluster, resource: Resource, name: str | None = None) -> None:
        super().__init__(cluster, resource, name)
        # Small pages keep a list of many policies from pausing reviews.
        self._query["limit"] = "50"
        self._woken = Signal()

    def saw(self, change: str | None, obj: Object) -> None:
        """Take an event from Kopf. A new status is stored as it is, and needs no list."""
        if not (change == "MODIFIED" and "status" in obj and self.put(obj)):
            self._woken.notify()

    def put(self, obj: Object) -> bool:
        """Store a later status, such as the answer to our own write. False if more has changed."""
        known = self.items.get(obj["metadata"]["name"])
        if not known or identity_of(known) != identity_of(obj):
            return False
        self.items[obj["metadata"]["name"]] = self._kept(obj)
        self.changed.notify()
        return True

    async def run(self) -> NoReturn:
        name = f"listing {self.resource.plural}"
        await repeat(name, self._list, self._woken, every=_EVERY_SECONDS)

    def _kept(self, obj: Object) -> Object:
        known = self.items.get(obj["metadata"]["name"])
        same = known and known["metadata"]["resourceVersion"] == obj["metadata"]["resourceVersion"]
        return known if known and same else whole(obj)

    async def _list(self) -> None:
        started, served = time.monotonic(), True
        try:
            listed = self._cluster.items(self.resource.path(), self._query)
            items = {obj["metadata"]["name"]: self._kept(obj) async for obj in listed}
        except ApiError as error:
            self.live = False
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            items, served = {}, False
        self._confirmed, self.live = started, True
        if (items, served, True) != (self.items, self.served, self.loaded):
            self.items, self.served, self.loaded = items, served, True
            self.changed.notify()


def identity_of(obj: Object) -> tuple[str | None, int | None]:
    return obj["metadata"].get("uid"), obj["metadata"].get("generation")
