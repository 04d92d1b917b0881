"""Reading how Knative and Security-Guard are installed, by a few GETs of named objects."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

from guard_defaults.api.names import Object
from guard_defaults.cluster import discovery, resources
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.coverage.installation import (
    GUARD_SERVICE,
    GUARD_WEBHOOK,
    CannotRead,
    Installation,
)

T = TypeVar("T")


async def read_objects(cluster: Cluster, namespace: str) -> Installation:
    """`namespace` is Knative's. What is absent is None, and what RBAC forbids is a CannotRead."""

    async def read(path: str, extract: Callable[[Object], T]) -> T | CannotRead | None:
        obj = await _unless_forbidden(cluster.find(path))
        return obj if obj is None or isinstance(obj, CannotRead) else extract(obj)

    return Installation(
        namespace,
        features=await read(resources.CONFIG_MAPS.path("config-features", namespace), _data),
        deployment=await read(resources.CONFIG_MAPS.path("config-deployment", namespace), _data),
        guard_service=await read(resources.CORE_SERVICES.path(GUARD_SERVICE, namespace), _spec),
        has_guard_webhook=await read(resources.MUTATING.path(GUARD_WEBHOOK), bool) is True,
        has_guardian_crd=await _unless_forbidden(discovery.serves(cluster, resources.GUARDIANS)),
        has_endpoint=await read(
            resources.ENDPOINTS.path(GUARD_SERVICE, namespace), _has_ready_address
        ),
    )


async def _unless_forbidden(request: Awaitable[T]) -> T | CannotRead:
    try:
        return await request
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return CannotRead(str(error))


def _data(config_map: Object) -> dict[str, str]:
    return config_map.get("data") or {}


def _spec(service: Object) -> Object:
    return service.get("spec") or {}


def _has_ready_address(endpoints: Object) -> bool:
    return any(subset.get("addresses") for subset in endpoints.get("subsets") or ())
