"""The client for the API server. It works on plain JSON, since typed models drop unknown fields."""

import contextlib
import json
import math
import re
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from typing import Any

from guard_defaults.connection import parsing, transport
from guard_defaults.connection.errors import ApiError
from guard_defaults.connection.resource import Object, Resource
from guard_defaults.connection.session import TIMEOUT, Query, Session

__all__ = ["PAGE_BYTES", "PAGE_SIZE", "TIMEOUT", "ApiError", "Cluster", "Query"]

# As in client-go. etcd walks all the remaining keys for each page, so small pages are slow.
PAGE_SIZE = 500
# Parsed JSON takes up to 40 times its size in memory, and 500 objects can be 750 MiB.
PAGE_BYTES = 2 * 2**20

# A busy API server queues a request for up to 15 s, and only then answers 429.
_WATCH_OPENING_SECONDS = 17
_WATCH_GRACE_SECONDS = 5

_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_MERGE_PATCH = "application/merge-patch+json"
# With the charset, the library sends our bytes as they are. Its own encoder would write surrogate
# pairs, which the API server refuses, since it reads the body of an apply as YAML.
_APPLY = "application/apply-patch+yaml; charset=utf-8"
# JSON leaves these characters as they are, and YAML refuses them or takes them for line breaks.
_NOT_PLAIN_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_OBJECT_NAME = re.compile("[a-z0-9][-.a-z0-9]{0,252}")


class Cluster(Session):
    """Kubernetes' verbs, on API paths. Use it with `async with`. A failed call raises ApiError."""

    async def get(self, path: str, query: Query | None = None, timeout: float = TIMEOUT) -> Object:
        return await self._call("GET", path, query, timeout=timeout)

    async def find(self, path: str) -> Object | None:
        """The object, or None if it or its kind does not exist."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        return None

    async def named(self, resource: Resource, namespace: str, name: str) -> Object | None:
        """Like `find`, for a name that a tenant wrote, which may be any text at all."""
        if not _OBJECT_NAME.fullmatch(name):
            return None
        return await self.find(resource.path(name, namespace))

    async def create(self, path: str, body: Object) -> Object:
        return await self._call("POST", path, self._as_manager(), body)

    async def replace(self, path: str, body: Object, timeout: float = TIMEOUT) -> Object:
        return await self._call("PUT", path, self._as_manager(), body, timeout=timeout)

    async def patch(self, path: str, body: Object, field_manager: str | None = None) -> Object:
        """A JSON merge patch."""
        return await self._call("PATCH", path, self._as_manager(field_manager), body, _MERGE_PATCH)

    async def apply(self, path: str, body: Object) -> Object:
        """Server-side apply. Unlike a POST, it can create an object under RBAC `resourceNames`."""
        text = json.dumps(body, ensure_ascii=False)
        text = _NOT_PLAIN_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        query = self._as_manager() | {"force": "true"}
        return await self._call("PATCH", path, query, text.encode(), _APPLY)

    async def delete(self, path: str) -> None:
        """Delete the object. It is no error if it is already gone."""
        try:
            await self._call("DELETE", path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def warnings_of_dry_run(self, path: str) -> list[str]:
        """Send an empty patch through admission, and return the Warning headers that it drew."""
        query = {"dryRun": "All"}
        async with self.open("PATCH", path, query, {}, _MERGE_PATCH) as response:
            await response.read()
            return response.headers.getall("Warning", [])

    async def may(
        self,
        verb: str,
        resource: Resource,
        namespace: str | None = None,
        name: str = "",
        subresource: str = "",
    ) -> bool:
        """Whether we have this right. With no namespace, whether we have it in all of them."""
        target = {"group": resource.group, "resource": resource.plural, "subresource": subresource}
        attributes = target | {"verb": verb, "name": name, "namespace": namespace or ""}
        review = await self.create(_ACCESS_REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return bool(review["status"]["allowed"])

    async def is_ready(self) -> bool:
        """Whether the API server's own /readyz passes."""
        with contextlib.suppress(ApiError):
            async with self.open("GET", "/readyz"):
                return True
        return False

    async def pages(self, path: str, query: Query | None = None) -> AsyncIterator[Object]:
        """A list, page by page, so that neither memory nor a pause grows with the cluster.

        The API server limits a page by count alone. One that turns out too large is dropped, and
        asked for again with fewer objects.
        """
        query = dict(query or {})
        limit = max_limit = int(query.get("limit", PAGE_SIZE))
        while True:
            query["limit"] = str(limit)
            async with self.open("GET", path, query, timeout=6 * TIMEOUT) as response:
                data = await parsing.read_up_to(response, PAGE_BYTES if limit > 1 else math.inf)
                if data is None:
                    limit = max(1, limit // 4)
                    continue
                page = await parsing.parse_response(data)
            # Size the next page from this one: aim at 80% of the bytes, and grow at most twofold.
            objects_that_fit = int(0.8 * limit * PAGE_BYTES / len(data))
            limit = max(1, min(objects_that_fit, 2 * limit, max_limit))
            query["continue"] = page["metadata"].get("continue", "")
            yield page
            if not query["continue"]:
                return

    async def items(self, path: str, query: Query | None = None) -> AsyncIterator[Object]:
        """The objects of a list, one by one."""
        async for page in self.pages(path, query):
            for item in page.pop("items", None) or ():
                yield item

    async def watch(
        self, path: str, query: Query, seconds: int, on_open: Callable[[], None] = lambda: None
    ) -> AsyncIterator[Object]:
        """Events, until the server ends the watch `seconds` after it has let it open.

        A watch that is still open five seconds later has stalled, and raises ApiError.
        """
        query = {
            **query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        stalled_after = seconds + _WATCH_GRACE_SECONDS
        async with self.open(
            "GET", path, query, timeout=_WATCH_OPENING_SECONDS, read_timeout=stalled_after
        ) as response:
            transport.keep_alive(response)
            on_open()
            async for line in parsing.read_lines(response):
                event = await parsing.parse_response(line)
                if event["type"] == "ERROR":
                    status = event["object"]
                    raise ApiError(status.get("code", 0), status.get("message", "the watch failed"))
                yield event

    def _as_manager(self, name: str | None = None) -> dict[str, str]:
        return {"fieldManager": name or self._user_agent.partition("/")[0]}

    async def _call(self, *arguments: Any, **options: Any) -> Object:
        async with self.open(*arguments, **options) as response:
            return await parsing.parse_response(await response.read())
