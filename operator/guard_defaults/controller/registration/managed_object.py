"""A cluster-scoped object of which the leader owns one field, the labels and the owner."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from typing import Any

from guard_defaults.api.names import Object
from guard_defaults.cluster.informer import Informer, without_managed_fields
from guard_defaults.cluster.loops import wait_until
from guard_defaults.connection.client import Cluster
from guard_defaults.controller.objects import create_or_update, owned_object
from guard_defaults.controller.options import Options
from guard_defaults.controller.registration import platforms
from guard_defaults.controller.registration.layer_steps import ObjectState

_INFORMER_LAG_SECONDS = 2

log = logging.getLogger(__name__)


class ManagedObject:
    """A webhook configuration (whose field is `webhooks`), or a policy or binding (`spec`).

    It remembers its last write. That tells someone else's edit from content that is merely
    outdated, and keeps the leader from fighting a platform that alters what is written.
    """

    def __init__(
        self,
        cluster: Cluster,
        options: Options,
        informer: Informer[Object],
        name: str,
        field: str,
        extra_labels: Mapping[str, str] | None = None,
    ) -> None:
        self.informer = informer
        self.title = f"{informer.resource.kind} {name}"
        self.path = informer.resource.path(name)
        self._cluster = cluster
        self._options = options
        self._name = name
        self._field = field
        self._extra_labels = extra_labels or {}
        self._last_wanted: Any = None
        self._last_written: Object | None = None
        """The object as the API server stored it for `_last_wanted`."""

    @property
    def stored(self) -> Object | None:
        return self.informer.only

    def is_exactly(self, wanted: Any) -> bool:
        """Whether the field has the wanted value, apart from a platform's namespace exclusions."""
        return bool(
            self._stored_field() == platforms.keep_added_terms(wanted, self._stored_field())
        )

    def is_current(self, wanted: Any) -> bool:
        """Whether writing `wanted` would be pointless.

        A platform may alter what we write. If the object is unchanged since we last wrote the same
        value, writing it again would only loop.
        """
        is_repeat = wanted == self._last_wanted and self._is_unchanged_since_write()
        return is_repeat or self.is_exactly(wanted)

    def observe(self, wanted: Any) -> ObjectState:
        """Compare the object with `wanted`, which is None if it should not exist.

        An object that is found current is remembered as if we had written it, so that a new leader
        notices a later edit too.
        """
        stored = self.stored
        if wanted is None:
            self._last_wanted = self._last_written = None
            return ObjectState.OUTDATED if stored else ObjectState.ABSENT
        if stored is None:
            return ObjectState.DELETED if self._last_written else ObjectState.ABSENT
        if self.is_current(wanted):
            self._last_wanted, self._last_written = wanted, stored
            return ObjectState.CURRENT
        is_edited = self._last_written and not self._is_unchanged_since_write()
        return ObjectState.EDITED if is_edited else ObjectState.OUTDATED

    async def write(self, wanted: Any) -> bool:
        """Create or repair the object, and return whether that took a write.

        It fails with a conflict if the object has changed since the call began. The caller decided
        on the object as it was then, and an admin may have paused it since.
        """
        # The informer moves on during any await, so everything is read from it before the first.
        stored, content = self.stored, {}
        if not self.is_current(wanted):
            content[self._field] = platforms.keep_added_terms(wanted, self._stored_field())
        obj = await owned_object(self._cluster, self._options, self.informer.resource, self._name)
        obj["metadata"]["labels"] |= self._extra_labels
        result = await create_or_update(self._cluster, self.path, stored, obj | content)
        self._last_wanted, self._last_written = wanted, without_managed_fields(result)
        if result is stored:
            return False
        # Without this, the object would look edited or deleted until the watch caught up.
        self.informer.put(result)
        log.info("wrote %s", self.title)
        return True

    async def delete(self) -> None:
        await self._cluster.delete(self.path)
        self._last_wanted = self._last_written = None
        log.info("deleted %s", self.title)
        # While the informer still has the object, the next step would delete it again.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(wait_until(lambda: self.stored is None), _INFORMER_LAG_SECONDS)

    def _stored_field(self) -> Any:
        return (self.stored or {}).get(self._field)

    def _is_unchanged_since_write(self) -> bool:
        written = self._last_written
        return written is not None and self._stored_field() == written.get(self._field)
