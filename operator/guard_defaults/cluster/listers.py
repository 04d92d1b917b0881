"""One-off reads of a cluster for the command line, which has the user's rights and no informers."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from http import HTTPStatus
from typing import NamedTuple

from guard_defaults.api import names
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import items
from guard_defaults.cluster import resources
from guard_defaults.cluster.discovery import Discovery
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.knative import labels_of
from guard_defaults.policy.requirements import Served
from guard_defaults.policy.selectors import Labels, Selector
from guard_defaults.policy.validated import ValidatedPolicy


class NotServedError(CannotRunError):
    """The cluster does not serve a kind, because its CRD is not installed."""


class Scope(NamedTuple):
    """The workloads that a command was aimed at."""

    namespaces: tuple[str, ...] | None
    """None stands for all, and an empty tuple for none."""
    labels: str | None = None
    """A label selector on the workloads."""
    names: tuple[str, ...] = ()
    """Only these workloads, if there are any: each NAMESPACE/NAME, or a NAME in any namespace."""
    namespace_labels: str | None = None
    """The label selector that chose `namespaces`, if one did."""

    def __str__(self) -> str:
        place = "any namespace"
        if self.namespace_labels:
            place = f"the namespaces that {self.namespace_labels} selects"
        elif self.namespaces:
            place = f"namespace {' or '.join(self.namespaces)}"
        return f"{place} with the labels {self.labels}" if self.labels else place

    def includes_name(self, key: str) -> bool:
        """`key` is a workload's namespace/name."""
        return not self.names or key in self.names or key.rpartition("/")[2] in self.names

    def require_names(self, existing: Iterable[str]) -> None:
        """Raise an error if the user named a workload that is not among these namespace/names."""
        found = {name for key in existing for name in (key, key.rpartition("/")[2])}
        if missing := sorted(set(self.names) - found):
            raise CannotRunError(f"there is no Service {' or '.join(missing)} in {self}")


@contextlib.contextmanager
def ignoring_forbidden() -> Iterator[None]:
    """For a read that the command can do without, if the user lacks the right to it."""
    try:
        yield
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise


async def list_objects(
    cluster: Cluster, resource: Resource, namespace: str | None = None, labels: str | None = None
) -> AsyncIterator[Object]:
    query = {"labelSelector": labels} if labels else None
    try:
        async for obj in cluster.items(resource.path(namespace=namespace), query):
            yield obj
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        product = "Knative Serving" if resource.group == names.SERVING else names.APP
        kind = f"{resource.plural}.{resource.group}"
        raise NotServedError(f"the cluster has no {kind}; is {product} installed?") from error


async def list_in_namespaces(
    cluster: Cluster, resource: Resource, scope: Scope, labels: str | None = None
) -> AsyncIterator[Object]:
    """The objects in the scope's namespaces. This needs no right outside those namespaces."""
    for namespace in (None,) if scope.namespaces is None else scope.namespaces:
        async for obj in list_objects(cluster, resource, namespace, labels):
            yield obj


async def policy_objects(cluster: Cluster) -> list[Object]:
    """Every GuardDefaults as it is stored, with its status."""
    return [obj async for obj in list_objects(cluster, resources.POLICIES)]


def validate_policies(objects: Iterable[Object]) -> dict[str, ValidatedPolicy]:
    return {obj["metadata"]["name"]: ValidatedPolicy.of(obj) for obj in objects}


async def policies(cluster: Cluster) -> dict[str, ValidatedPolicy]:
    """Every GuardDefaults, validated, by name."""
    return validate_policies(await policy_objects(cluster))


async def served_apis(cluster: Cluster, required_by: Iterable[ValidatedPolicy]) -> Served:
    """What the cluster serves of the APIs that these policies require."""
    discovery = Discovery(cluster)
    await discovery.refresh(
        {version for policy in required_by for version in policy.required_versions}
    )
    return discovery.served


async def namespace_labels(cluster: Cluster, wanted: Iterable[str] | None) -> Mapping[str, Labels]:
    """The labels of those of the wanted namespaces that exist, or with None of all."""
    if wanted is None:
        namespaces = [obj async for obj in list_objects(cluster, resources.NAMESPACES)]
    else:
        # A user may get their own namespace without the right to list them all.
        paths = [resources.NAMESPACES.path(name) for name in wanted]
        namespaces = [obj for path in paths if (obj := await cluster.find(path))]
    return {obj["metadata"]["name"]: labels_of(obj) for obj in namespaces}


async def webhook_namespace_selector(cluster: Cluster) -> Selector | None:
    """Selects the namespaces whose writes reach the webhook. None if it is not registered."""
    configuration = await cluster.find(resources.MUTATING.path(names.WEBHOOK_CONFIGURATION))
    for webhook in items(configuration, "webhooks"):
        if webhook["name"].startswith("defaults."):
            return Selector.from_json(webhook.get("namespaceSelector"))
    return None


async def cluster_uid(cluster: Cluster) -> str | None:
    """The UID of kube-system, which is Kubernetes' customary identifier of a cluster."""
    with ignoring_forbidden():
        namespace = await cluster.find(resources.NAMESPACES.path("kube-system"))
        return namespace["metadata"]["uid"] if namespace else None
    return None
