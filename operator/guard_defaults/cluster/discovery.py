"""API discovery: which groups, versions and kinds the cluster serves."""

import asyncio
import contextlib
from collections.abc import Set
from http import HTTPStatus

from guard_defaults.api.names import Object
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.policy.requirements import GroupVersion, Served

# An aggregated API whose server is down may never answer, and must not hold up the others.
_REQUIRED_API_TIMEOUT = 2.0


async def api_groups(cluster: Cluster) -> dict[str, list[str]]:
    """The versions of each API group, with the preferred one first. The core group is ""."""
    groups = {"": ["v1"]}
    for group in (await cluster.get("/apis"))["groups"]:
        versions = [entry["version"] for entry in group.get("versions") or ()]
        preferred = (group.get("preferredVersion") or {}).get("version")
        groups[group["name"]] = sorted(versions, key=lambda version: version != preferred)
    return groups


async def api_resources(cluster: Cluster, group: str, version: str) -> list[Object]:
    """The APIResources of a group version, without subresources. Raises 404 if it is not served."""
    document = await cluster.get(f"/apis/{group}/{version}" if group else f"/api/{version}")
    return [entry for entry in document.get("resources") or () if "/" not in entry["name"]]


async def serves(cluster: Cluster, resource: Resource) -> bool:
    """Whether discovery lists the resource. Raises ApiError if discovery cannot be read."""
    try:
        entries = await api_resources(cluster, resource.group, resource.version)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return any(entry["name"] == resource.plural for entry in entries)


async def wait_for(cluster: Cluster, resource: Resource) -> None:
    """Wait until discovery lists a new CRD, which is a moment after the CRD is created."""
    while True:
        with contextlib.suppress(ApiError):
            versions = (await api_groups(cluster)).get(resource.group, ())
            if resource.version in versions and await serves(cluster, resource):
                return
        await asyncio.sleep(0.1)


class Discovery:
    """Tracks the kinds in the group versions that policies name in `requiredAPIs`."""

    def __init__(self, cluster: Cluster) -> None:
        self.served: Served = {}
        """The kinds of each registered group version; None if it has never answered."""
        self.unreachable: Set[GroupVersion] = set()
        """The group versions that are registered and did not answer. They keep their kinds."""
        self.asked: Set[GroupVersion] = set()
        """The group versions that the last refresh was about."""
        self._cluster = cluster
        self._loss_seen_before = False

    async def refresh(self, wanted: Set[GroupVersion]) -> None:
        await self._look(wanted)
        if self._loss_seen_before:
            await self._look(wanted)

    async def _look(self, wanted: Set[GroupVersion]) -> None:
        groups = await api_groups(self._cluster) if wanted else {}
        registered = sorted(api for api in wanted if api[1] in groups.get(api[0], ()))
        answers = await asyncio.gather(*map(self._kinds, registered))
        served = dict(zip(registered, answers, strict=True))
        unreachable = {api for api, kinds in served.items() if kinds is None}
        served |= {api: self.served.get(api) for api in unreachable}

        # An API server that is starting lists only some of its APIs. So a loss counts only when it
        # is seen twice, with the server ready in between.
        lost = {api: self.served[api] for api in wanted if self._has_lost(api, served)}
        if lost and not self._loss_seen_before:
            served |= lost
            self._loss_seen_before = await self._cluster.is_ready()
        else:
            self._loss_seen_before = False
        self.served, self.unreachable, self.asked = served, unreachable, wanted

    def _has_lost(self, api: GroupVersion, served_now: Served) -> bool:
        """Whether the group version, or one of its kinds, has gone since the last refresh."""
        if api not in self.served:
            return False
        kinds_before = self.served[api] or frozenset()
        return api not in served_now or not kinds_before <= (served_now[api] or frozenset())

    async def _kinds(self, api: GroupVersion) -> frozenset[str] | None:
        try:
            async with asyncio.timeout(_REQUIRED_API_TIMEOUT):
                entries = await api_resources(self._cluster, *api)
        except (ApiError, TimeoutError):
            return None
        return frozenset(entry["kind"] for entry in entries)
