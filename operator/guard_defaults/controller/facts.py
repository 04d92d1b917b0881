"""The facts for reviews, from this replica's informers and, rarely, from the API server."""

from collections.abc import Iterable

from guard_defaults.admission.facts import Facts
from guard_defaults.admission.review import Phase
from guard_defaults.api.names import REVISION_DEFAULTS_WEBHOOK, Object
from guard_defaults.api.unstructured import items
from guard_defaults.cluster.resources import ROUTES
from guard_defaults.connection.resource import Resource
from guard_defaults.controller.context import ControllerContext
from guard_defaults.controller.registration import paths
from guard_defaults.policy.policies import Policy, PolicySet
from guard_defaults.policy.selectors import Labels
from guard_defaults.policy.strict_traffic import serving_revisions


class ReplicaFacts(Facts):
    """What this replica knows of the cluster."""

    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._cache = context.policy_cache

    @property
    def policies(self) -> PolicySet:
        return self._cache.snapshot.policies

    @property
    def defaults_revisions(self) -> bool:
        return any(entry["name"] == REVISION_DEFAULTS_WEBHOOK for entry in self._entries("mutate"))

    async def namespace_labels(self, namespace: str) -> Labels | None:
        if namespace in self._context.options.excluded:
            return None
        return await self._cache.namespace_labels(namespace, self.policies)

    async def find(self, resource: Resource, namespace: str, name: str) -> Object | None:
        return await self._context.cluster.named(resource, namespace, name)

    async def reachable_revisions(self, namespace: str) -> set[str]:
        routes = self._context.cluster.items(ROUTES.path(namespace=namespace))
        return {name async for route in routes for name in serving_revisions(route)}

    def is_tokenless(self, account: str) -> bool:
        return self._cache.is_tokenless(account)

    def policy_warnings(self, policy: Policy) -> Iterable[str]:
        return self._cache.exemption_warnings(policy)

    def is_private_path(self, path: str) -> bool:
        """Whether the API server may call this path: it is registered, or is about to be."""
        token = paths.first_token(self._context.secret.only)
        if token and path.endswith(f"/{token}"):
            return True
        entries = *self._entries("mutate"), *self._entries("validate")
        return any(paths.path_of(entry).endswith(path) for entry in entries)

    def _entries(self, phase: Phase) -> list[Object]:
        return items(self._context.configurations[phase].only, "webhooks")
