"""Reading what a preview needs from a cluster: the policies, namespaces and stored objects."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from http import HTTPStatus

from guard_defaults.api.names import SERVING, Object
from guard_defaults.api.unstructured import get
from guard_defaults.cli import output
from guard_defaults.cli.files.documents import Document
from guard_defaults.cli.preview.facts import PreviewFacts
from guard_defaults.cli.preview.subjects import Subject, namespace_labels
from guard_defaults.cli.scope import read_assessor
from guard_defaults.cluster import listers
from guard_defaults.cluster.resources import ROUTES
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.policy.strict_traffic import serving_revisions


async def read_facts(
    cluster: Cluster, namespace: str, subjects: Sequence[Subject], documents: Sequence[Document]
) -> PreviewFacts:
    used = {subject.namespace(namespace) for subject in subjects}
    assessor = await read_assessor(cluster, await listers.policies(cluster), used)
    labels = dict(assessor.namespaces)
    for name, in_input in namespace_labels(documents).items():
        labels[name] = {**labels.get(name, {}), **in_input}
    return _StoredFacts(cluster, replace(assessor, namespaces=labels), namespace, documents)


class _StoredFacts(PreviewFacts):
    """A real cluster with the input laid over it. Nothing is sent to it but reads."""

    def __init__(
        self, cluster: Cluster, assessor: Assessor, namespace: str, documents: Sequence[Document]
    ) -> None:
        super().__init__(assessor, namespace, documents)
        self._cluster = cluster
        self._cache: dict[tuple[Resource, str, str], Object | None] = {}
        self._forbidden: set[tuple[Resource, str]] = set()

    async def stored(self, subject: Subject) -> Object | None:
        document, namespace = subject.document, subject.namespace(self.default_namespace)
        name = get(document.object, "metadata", "name")
        if not name:
            return None
        resource = Resource(document.group, subject.version, subject.resource, document.kind)
        stored = await self._cluster.find(resource.path(name, namespace))
        if stored or document.group == SERVING:
            return stored
        # A hook's kind may be cluster-scoped.
        return await self._cluster.find(resource.path(name))

    async def reachable_revisions(self, namespace: str) -> set[str]:
        with self._warning_if_forbidden(ROUTES, namespace):
            routes = listers.list_objects(self._cluster, ROUTES, namespace)
            return {name async for route in routes for name in serving_revisions(route)}
        return set()

    async def _read(self, resource: Resource, namespace: str, name: str) -> Object | None:
        key = resource, namespace, name
        if key not in self._cache and (resource, namespace) not in self._forbidden:
            with self._warning_if_forbidden(resource, namespace):
                self._cache[key] = await self._cluster.named(*key)
        return self._cache.get(key)

    @contextlib.contextmanager
    def _warning_if_forbidden(self, resource: Resource, namespace: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            self._forbidden.add((resource, namespace))
            output.warn(f"you may not read {resource.plural} in {namespace}; none is checked")
