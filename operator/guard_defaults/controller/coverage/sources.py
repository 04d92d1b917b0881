"""The objects that the leader counts: what they are now, what changed, and what cannot be read."""

import contextlib
from functools import partial
from typing import Any

from guard_defaults.api.names import Object
from guard_defaults.cluster import resources
from guard_defaults.cluster.catalog import Catalog
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.loops import together
from guard_defaults.cluster.mirror import Mirror, key_of
from guard_defaults.policy import compact
from guard_defaults.policy.compact import Template, Unreadable
from guard_defaults.policy.estate import Estate
from guard_defaults.policy.verdict import Verdict, false, unknown


class Sources:
    def __init__(self, cluster: Cluster, catalog: Catalog) -> None:
        self.services = first = Mirror(cluster, resources.SERVICES, compact.template_of)
        self._own: list[Mirror[Any]] = [
            first,
            Mirror(cluster, resources.CONFIGURATIONS, self._configuration_of, beside=first),
            Mirror(cluster, resources.ROUTES, compact.route_of, beside=first),
            Mirror(cluster, resources.REVISIONS, compact.revision_of, beside=first),
        ]
        self._of_namespaces: list[Mirror[Any]] = [catalog.namespaces, catalog.tokenless]
        self._needed, self._for_protection = self._own[:2], [*self._own[2:], catalog.tokenless]
        self.estate = Estate(*(mirror.items for mirror in self._own))
        self.signals = [mirror.changed for mirror in (*self._own, *self._of_namespaces)]
        self._keys: set[str] | None = None
        """None until the first count, which reads everything anyway."""
        self._namespaces: set[str] = set()

    @property
    def listed(self) -> bool:
        """Whether there is enough to count, and no first list is still under way."""
        tried = all(each.loaded or each.failure for each in self._for_protection)
        return tried and all(each.loaded for each in self._needed)

    @property
    def blind(self) -> frozenset[str]:
        """The kinds that cannot be read, of those that only the protection needs."""
        return frozenset(each.resource.kind for each in self._for_protection if _fails(each))

    @property
    def trouble(self) -> Verdict | None:
        failing = [each for each in (*self._needed, *self._for_protection) if _fails(each)]
        if not failing:
            behind = any(each.loaded and not each.fresh for each in self._own)
            return unknown("Counting", "the cluster is being listed again") if behind else None
        effect = "the counts are stale" if failing[0] in self._needed else "unguarded is left out"
        if refused := ", ".join(each.resource.plural for each in failing if each.refused):
            return false("Forbidden", f"{effect}: grant the operator list and watch on {refused}")
        plural, cause = failing[0].resource.plural, failing[0].failure
        return false("CannotRead", f"{effect}: cannot read {plural}: {cause}")

    def take_changes(self) -> tuple[set[str], set[str]]:
        """The keys, and the whole namespaces, whose workloads may have changed since last time."""
        changes = self._keys or set(), self._namespaces
        self._keys, self._namespaces = set(), set()
        return changes

    async def run(self) -> None:
        with contextlib.ExitStack() as stack:
            for mirror in self._own:
                stack.enter_context(mirror.tells(partial(self._note, mirror.resource.kind)))
            for mirror in self._of_namespaces:
                stack.enter_context(mirror.tells(self._note_namespace))
            await together(*(mirror.run(contained=True) for mirror in self._own))

    def _configuration_of(self, obj: Object) -> Template | Unreadable:
        """Most Configurations repeat a Service, whose annotations are then kept only once."""
        kept, service = compact.template_of(obj), self.services.items.get(key_of(obj))
        if isinstance(kept, Template) and isinstance(service, Template):
            return kept._replace(users=service.users) if kept.users == service.users else kept
        return kept

    def _note(self, kind: str, key: str, old: compact.Kept | None) -> None:
        self.estate.note(kind, key, old)
        if self._keys is not None:
            self._keys |= self.estate.affected(key, old)

    def _note_namespace(self, key: str, _old: object) -> None:
        self._namespaces.add(key.partition("/")[0])


def _fails(mirror: Mirror[Any]) -> bool:
    return mirror.refused or (mirror.failure is not None and not mirror.fresh)
