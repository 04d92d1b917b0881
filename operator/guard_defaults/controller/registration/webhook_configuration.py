"""One of our two webhook configurations, of which the leader owns the entries, label and owner."""

import logging

from guard_defaults.api.names import PAUSED, WEBHOOK_CONFIGURATION, Object
from guard_defaults.api.unstructured import get, items
from guard_defaults.cluster.informer import Informer
from guard_defaults.connection.client import Cluster
from guard_defaults.controller.objects import create_or_update, owned_object
from guard_defaults.controller.options import Options
from guard_defaults.controller.registration import platforms

log = logging.getLogger(__name__)


class WebhookConfiguration:
    """Writes the entries, and remembers that, so as not to fight a platform that alters them."""

    def __init__(self, cluster: Cluster, options: Options, informer: Informer[Object]) -> None:
        self.title = f"{informer.resource.kind} {WEBHOOK_CONFIGURATION}"
        self._cluster = cluster
        self._options = options
        self._informer = informer
        self._last_write: tuple[list[Object], list[Object]] | None = None
        """The entries that we last asked for, and those that the API server then stored."""

    @property
    def entries(self) -> list[Object]:
        """The entries as they are stored."""
        return items(self._informer.only, "webhooks")

    @property
    def is_paused(self) -> bool:
        return bool(get(self._informer.only, "metadata", "annotations", PAUSED) == "true")

    def is_exactly(self, wanted: list[Object]) -> bool:
        """Whether it has these entries, apart from a platform's namespace exclusions."""
        return self.entries == platforms.keep_added_terms(wanted, self.entries)

    def is_current(self, wanted: list[Object]) -> bool:
        """Whether writing `wanted` would be pointless.

        A platform may alter what we write. If the object is unchanged since we last wrote the same
        entries, writing them again would only loop.
        """
        is_repeat = self._informer.only is not None and self._last_write == (wanted, self.entries)
        return is_repeat or self.is_exactly(wanted)

    async def write(self, wanted: list[Object]) -> bool:
        """Create or repair the configuration, and return whether that took a write.

        It fails with a conflict if the object has changed since the call began. The caller decided
        on the object as it was then, and an admin may have paused it since.
        """
        # The informer moves on during any await, so everything is read from it before the first.
        stored, resource, content = self._informer.only, self._informer.resource, {}
        if not self.is_current(wanted):
            content["webhooks"] = platforms.keep_added_terms(wanted, self.entries)
        obj = await owned_object(self._cluster, self._options, resource, WEBHOOK_CONFIGURATION)
        path = resource.path(WEBHOOK_CONFIGURATION)
        result = await create_or_update(self._cluster, path, stored, obj | content)
        self._last_write = wanted, items(result, "webhooks")
        if result is stored:
            return False
        # Without this, the object would look edited or deleted until the watch caught up.
        self._informer.put(result)
        log.info("wrote %s", self.title)
        return True
