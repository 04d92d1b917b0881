"""The informer: a local copy of one kind's objects, kept by a list and then by watches.

Unlike client-go's informer it knows how old its copy is. It asks the API server to end each watch
after a set time, and a watch that ends on time proves that no event is stuck on the way. Bookmarks
could not prove that: the API server sends none while a kind's resourceVersion stands still.

An API server that throttles us lets no new watch open, but goes on serving those that are. So an
informer that reviews depend on also holds a *spare* watch open. For as long as the spare lasts and
new watches are answered with 429, the spare alone keeps the copy current.

Kopf's indexes cannot do this job: they keep an object that was deleted while the watch was down,
and do not tell when they are complete or stale.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from http import HTTPStatus
from typing import Any, Generic, TypeVar

from guard_defaults.api.names import Object
from guard_defaults.cluster import discovery
from guard_defaults.cluster.loops import (
    NEVER,
    Clock,
    Trigger,
    reconcile_loop,
    run_together,
    wait_until,
    yielding,
)
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.connection.resource import Resource

STALE_SECONDS = 35
"""How old the copy of an informer that is `for_reviews` may be."""
_REVIEW_WATCH_SECONDS = 15
_OTHER_WATCH_SECONDS = 45
_SPARE_WATCH_SECONDS = 7 * 24 * 3600
# The first watch after a break is short, so that its end soon proves that the copy has caught up.
_CATCH_UP_SECONDS = 1
# A busy replica learns that a watch has opened up to this long after it did.
_RESPONSE_DELAY_SECONDS = 1
_RETRY_SECONDS = 0.5
_FORBIDDEN_RETRY_SECONDS = 2
# Too short for the client to wait out the `Retry-After: 5` of an API server that is starting.
_RESTORE_CHECK_TIMEOUT = 5

T = TypeVar("T")


class Informer(Generic[T]):
    """Holds what `transform` makes of each object. An object for which it gives None is left out.

    `name` and `namespace` narrow what is watched. Informers that are `beside` one another list in
    turn, so that only one page is in memory, and share the key strings that they have in common.
    One that is `for_reviews` proves its copy current more often, and holds a spare watch.
    """

    def __init__(
        self,
        cluster: Cluster,
        resource: Resource,
        transform: Callable[[Object], T | None],
        *,
        name: str | None = None,
        namespace: str | None = None,
        beside: "Informer[Any] | None" = None,
        for_reviews: bool = False,
        clock: Clock = time.monotonic,
    ) -> None:
        self.resource = resource
        self.items: dict[str, T] = {}
        """The objects, by `name` or `namespace/name`."""
        self.changed = Trigger()
        self.synced = False
        """Whether the first list is complete, or has found that the kind is not served."""
        self.served = False
        """Whether the cluster has this kind. If it has not, `items` is empty."""
        self.live = False
        """False from a failed request until the copy has caught up again."""
        self.failure: ApiError | None = None
        """The last failed request, until a watch works again."""
        self._cluster = cluster
        self._transform = transform
        self._clock = clock
        self._namespace = namespace
        self._path = resource.path(namespace=namespace)
        self._query = _by_name(name) if name else {}
        self._beside = beside
        self._list_lock: asyncio.Lock = beside._list_lock if beside else asyncio.Lock()
        self._listeners: list[Callable[[str, T | None], None]] = []
        self._for_reviews = for_reviews
        self._watch_seconds = _REVIEW_WATCH_SECONDS if for_reviews else _OTHER_WATCH_SECONDS
        self._confirmed_at = self._failed_at = NEVER
        self._spare_version: str | None = None
        """The resourceVersion that the spare watch has reached. None while none is open."""
        self._changed_version = ""
        """The resourceVersion of the last change, whichever watch brought it."""
        self._version: str | None = None
        """The resourceVersion that the next watch starts from. None means that a list is due."""
        self._last_change: tuple[str, str | None] | None = None
        """The key that changed last, and its resourceVersion, or None if it was deleted."""
        self._own_writes: dict[str, str] = {}
        """The resourceVersions that `put` has stored and the watch has yet to reach, by key."""

    @property
    def fresh(self) -> bool:
        """Whether the copy is known to have been current a short while ago."""
        limit = STALE_SECONDS if self._for_reviews else 2 * _OTHER_WATCH_SECONDS
        known_at = self._failed_at if self._relies_on_spare() else self._confirmed_at
        return self._clock() - known_at < limit

    @property
    def forbidden(self) -> bool:
        """Whether the last list or watch got a 403, as when RBAC forbids it."""
        return self.failure is not None and self.failure.status == HTTPStatus.FORBIDDEN

    @property
    def only(self) -> T | None:
        """For an informer that was given a `name`: that object, or None if it does not exist."""
        return next(iter(self.items.values()), None)

    @contextlib.contextmanager
    def subscribed(self, listener: Callable[[str, T | None], None]) -> Iterator[None]:
        """Call the listener after each change, with the key and its earlier value."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def put(self, obj: Object) -> None:
        """Store the response to our own write, unless the watch has already got that far."""
        key, version = key_of(obj), _version_of(obj)
        if self._version and _is_newer(version, self._own_writes.get(key, self._version)):
            self._own_writes[key] = version
            self._store(key, self._transform(obj))

    async def run(self, contained: bool = False) -> None:
        """Keep the copy current. If `contained`, a bug is logged and retried, and not raised."""
        steps = {f"watching {self.resource.plural}": self._step}
        if self._for_reviews:
            steps[f"the spare watch of {self.resource.plural}"] = self._hold_spare
        loop = partial(reconcile_loop, every=0, retry=_RETRY_SECONDS, contained=contained)
        await run_together(*(loop(name, step) for name, step in steps.items()))

    async def _step(self) -> None:
        try:
            if self._version is None:
                await self._list_if_served()
            elif self._relies_on_spare() or (self.live and self._was_just_watching()):
                await self._keep_watching()
            else:
                await self._resume_after_outage()
        except ApiError as error:
            self.live = False
            if error.status == HTTPStatus.NOT_FOUND:
                self._version = self.failure = None
                await self._finish_list(list(self.items), served=False)
            elif error.status == HTTPStatus.GONE:
                self._version = None
                await asyncio.sleep(0.1)
            else:
                await self._back_off(error)
                raise

    async def _back_off(self, error: ApiError) -> None:
        """Store the failure, and slow down only after a second consecutive 403.

        An API server that is starting answers 503 with `Retry-After: 5`, and may answer 403 once.
        We retry those quickly, since it sends admission reviews as soon as it is up, and they wait
        for this informer.
        """
        was_forbidden, self.failure, self._failed_at = self.forbidden, error, self._clock()
        self.live = self._relies_on_spare()
        if error.status == HTTPStatus.SERVICE_UNAVAILABLE:
            error.retry_after = 0
        if was_forbidden and self.forbidden:
            await asyncio.sleep(_FORBIDDEN_RETRY_SECONDS)

    async def _list_if_served(self) -> None:
        """A kind that was missing is looked for in discovery, which costs the server no LIST."""
        if self.synced and not self.served:
            await asyncio.sleep(self._watch_seconds / 5)
            if not await discovery.serves(self._cluster, self.resource):
                self._confirm(self._clock())
                return
        async with self._list_lock:
            await self._list()

    async def _list(self) -> None:
        """Update `items` in place, so that a second list takes little more memory than a first."""
        self._own_writes.clear()
        unseen = self.items.copy()
        shared_keys: dict[str, str] = {}
        if self._beside and not self.items:
            shared_keys = {key: key for key in self._beside.items}
        newest_key, newest_version = "", ""
        async for page in self._cluster.pages(self._path, self._query):
            async for obj in yielding(page.pop("items", None) or ()):
                key = key_of(obj)
                unseen.pop(key, None)
                if _is_newer(version := _version_of(obj), newest_version):
                    newest_key, newest_version = key, version
                self._store(shared_keys.get(key, key), self._transform(obj))
        await self._finish_list(unseen, served=True)
        self._version, self._changed_version = _version_of(page), newest_version
        self._last_change = (newest_key, newest_version) if newest_key else None

    async def _finish_list(self, deleted_keys: Iterable[str], served: bool) -> None:
        async for key in yielding(deleted_keys):
            self._store(key, None)
        self._confirmed_at, self.live = self._clock(), True
        if not self.synced or served != self.served:
            self.synced, self.served = True, served
            self.changed.notify()

    async def _keep_watching(self) -> None:
        """Run one watch. If its connection breaks, go on at once from where it stopped."""
        if self.failure is None:
            try:
                await self._watch(self._watch_seconds)
                return
            except ApiError as error:
                if error.status or not self._was_just_watching():
                    raise
        await self._watch(_CATCH_UP_SECONDS)

    async def _resume_after_outage(self) -> None:
        if await self._was_restored():
            self._version = None
            return
        try:
            await self._watch(_CATCH_UP_SECONDS)
        except ApiError:
            # The API server answers but watches do not work, so only a list keeps the copy fresh.
            if not self._was_just_watching():
                self._version = None
            raise

    async def _was_restored(self) -> bool:
        """Whether etcd may have been restored from a backup while we were cut off.

        A watch cannot tell: from a resourceVersion that etcd has not reached, it stays silent and
        reports no error. So read the one object that changed last. Neither that object nor the
        collection may be older than we know it.
        """
        key, known_version = self._last_change or ("", None)
        namespace, _, name = key.rpartition("/")
        path = self.resource.path(namespace=namespace or self._namespace)
        query = (_by_name(name) if name else self._query) | {"limit": "1"}
        page = await self._cluster.get(path, query, timeout=_RESTORE_CHECK_TIMEOUT)
        resume_from = self._version or ""
        if _is_newer(resume_from, _version_of(page)):
            return True
        stored_version = next(map(_version_of, page.get("items") or ()), None)
        changed_since = stored_version is not None and _is_newer(stored_version, resume_from)
        return stored_version != known_version and not changed_since

    async def _watch(self, seconds: int) -> None:
        """Apply events until the API server ends the watch on time, or raise ApiError."""
        ends_at = self._clock() + seconds

        def opened() -> None:
            # The time that a request spends in a busy API server's queue does not count.
            nonlocal ends_at
            ends_at = max(ends_at, self._clock() - _RESPONSE_DELAY_SECONDS + seconds)

        async for event in self._events(seconds, opened):
            self._take(event)
            # If this process is frozen, what it reads afterwards is only as new as the watch's end.
            self._confirm(min(self._clock(), ends_at))
        if self._clock() < ends_at - seconds / 10:
            raise ApiError(0, "the watch ended early")
        self._confirm(min(self._clock(), ends_at))

    async def _hold_spare(self) -> None:
        """Run one long watch beside the short ones. It may stall, so it confirms nothing."""
        await wait_until(lambda: self.live and self._version)
        start = self._version

        def opened() -> None:
            self._spare_version = start

        try:
            async for event in self._events(_SPARE_WATCH_SECONDS, opened):
                self._take(event)
                self._spare_version = _version_of(event["object"])
            raise ApiError(0, "the watch ended")
        finally:
            self._spare_version = None
            self.live = self.live and self.failure is None

    def _relies_on_spare(self) -> bool:
        """Whether we are throttled, and have a spare watch that is open and has missed nothing."""
        if self._spare_version is None or _is_newer(self._changed_version, self._spare_version):
            return False
        return self.failure is not None and self.failure.is_throttled

    def _events(self, seconds: int, on_open: Callable[[], None]) -> AsyncIterator[Object]:
        query = self._query | {"resourceVersion": self._version or ""}
        return self._cluster.watch(self._path, query, seconds, on_open)

    def _take(self, event: Object) -> None:
        """Apply the event, unless the other watch has already brought it."""
        if self._version is None:
            # Skipping the event would leave a gap, should the list turn out to be older.
            raise ApiError(HTTPStatus.GONE, "a list is under way")
        version = _version_of(event["object"])
        if _is_newer(version, self._version):
            # If a transform or a listener raises, list next. A watch would repeat this event.
            self._version = None
            if event["type"] != "BOOKMARK":
                self._apply(event["object"], version, deleted=event["type"] == "DELETED")
            self._version = version

    def _apply(self, obj: Object, version: str, deleted: bool) -> None:
        key = key_of(obj)
        self._last_change = key, None if deleted else version
        self._changed_version = version
        if _is_newer(self._own_writes.get(key, ""), version):
            return
        self._own_writes.pop(key, None)
        self._store(key, None if deleted else self._transform(obj))

    def _store(self, key: str, value: T | None) -> None:
        old = self.items.get(key)
        if old == value:
            return
        if value is None:
            del self.items[key]
        else:
            self.items[key] = value
        for listener in self._listeners:
            listener(key, old)
        if self.synced:
            self.changed.notify()

    def _confirm(self, at: float) -> None:
        self._confirmed_at, self.live, self.failure = at, True, None

    def _was_just_watching(self) -> bool:
        """Whether the copy was confirmed within one watch's length, as it is while watches work."""
        return self._clock() - self._confirmed_at < self._watch_seconds + 1


def without_managed_fields(obj: Object) -> Object:
    """The transform for an informer that keeps whole objects."""
    obj["metadata"].pop("managedFields", None)
    return obj


def key_of(obj: Object) -> str:
    metadata = obj["metadata"]
    name: str = metadata["name"]
    return f"{metadata['namespace']}/{name}" if metadata.get("namespace") else name


def _version_of(obj: Object) -> str:
    return obj["metadata"].get("resourceVersion") or ""


def _is_newer(version: str, other: str) -> bool:
    """Order two resourceVersions of one kind, which are decimal numbers of any length."""
    return (len(version), version) > (len(other), other)


def _by_name(name: str) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={name}"}
