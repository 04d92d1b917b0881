"""Reading what a preview needs from a cluster: the policies, namespaces and stored objects."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from http import HTTPStatus

from guard_defaults.api.names import SERVING, Object
from guard_defaults.api.unstructured import get
from guard_defaults.cli import output
from guard_defaults.cli.files.documents import Document
from guard_defaults.cli.preview.request import kubectl_apply
from guard_defaults.cli.preview.simulation import SimulationInputs
from guard_defaults.cli.preview.subjects import Subject, find_namespaces, find_subjects
from guard_defaults.cli.scope import read_assessor
from guard_defaults.cluster import listers, resources
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.knative import labels_of

_CALLS_AT_ONCE = 8


async def read_inputs(
    cluster: Cluster,
    subjects: Sequence[Subject],
    documents: Sequence[Document],
    namespace_flag: str | None,
) -> SimulationInputs:
    default_namespace = namespace_flag or cluster.namespace
    policies = await listers.policies(cluster)
    # The operator reviews Routes only while some policy has `spec.strict`.
    is_strict = any(stored.policy and stored.policy.strict for stored in policies.values())
    if is_strict:
        subjects = [*subjects, *_other_routes(documents, subjects, namespace_flag)]

    used = {subject.namespace(default_namespace) for subject in subjects}
    in_input = find_namespaces(documents)
    assessor = await read_assessor(cluster, policies, used - in_input.keys())
    labels = dict(assessor.namespaces)
    # A Namespace in the input is applied along with the workloads.
    for name in used & in_input.keys():
        stored_namespace = await cluster.find(resources.NAMESPACES.path(name))
        labels[name] = labels_of(kubectl_apply(in_input[name], stored_namespace))

    stored: list[Object | None] = []
    for start in range(0, len(subjects), _CALLS_AT_ONCE):
        batch = subjects[start : start + _CALLS_AT_ONCE]
        reads = [_read_stored(cluster, subject, default_namespace) for subject in batch]
        stored += await asyncio.gather(*reads)
    return SimulationInputs(
        replace(assessor, namespaces=labels),
        default_namespace,
        list(zip(subjects, stored, strict=True)),
        _Finder(cluster).find,
        keep_defaults=is_strict and await listers.crd_has_field(cluster, "keepDefaults"),
    )


def _other_routes(
    documents: Sequence[Document], subjects: Sequence[Subject], namespace_flag: str | None
) -> Iterable[Subject]:
    """The Routes in the input, but for those that a hook has made subjects already."""
    taken = {subject.document for subject in subjects}
    routes = [route for route in documents if route.kind == "Route" and route not in taken]
    return find_subjects(routes, {(SERVING, "routes")}, namespace_flag)


async def _read_stored(cluster: Cluster, subject: Subject, default_namespace: str) -> Object | None:
    document = subject.document
    name = get(document.object, "metadata", "name")
    if not name:
        return None
    resource = Resource(document.group, subject.version, subject.resource, document.kind)
    stored = await cluster.find(resource.path(name, subject.namespace(default_namespace)))
    if stored or document.group == SERVING:
        return stored
    # A hook's kind may be cluster-scoped.
    return await cluster.find(resource.path(name))


class _Finder:
    """Looks up the objects that a workload refers to, each only once.

    If the user may not read a kind, the preview warns of that and goes on without it.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._cache: dict[tuple[Resource, str, str], Object | None] = {}
        self._forbidden: set[tuple[Resource, str]] = set()

    async def find(self, resource: Resource, namespace: str, name: str) -> Object | None:
        key = resource, namespace, name
        if key not in self._cache and (resource, namespace) not in self._forbidden:
            try:
                self._cache[key] = await self._cluster.named(resource, namespace, name)
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                self._forbidden.add((resource, namespace))
                output.warn(f"you may not read {resource.plural} in {namespace}; none is checked")
        return self._cache.get(key)
