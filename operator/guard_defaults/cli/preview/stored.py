"""The cluster's side of a preview. It only reads."""

import argparse
import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from guard_defaults.api.names import Object
from guard_defaults.cli import connection
from guard_defaults.cli.preview.applying import applied
from guard_defaults.cli.preview.subjects import Subject
from guard_defaults.cluster import resources, survey
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.resources import Resource
from guard_defaults.policy.situation import Situation
from guard_defaults.policy.workloads import get, labels_of

_CALLS_AT_ONCE = 8


class Found(NamedTuple):
    situation: Situation
    namespace: str
    """For the objects that name none."""
    stored: Sequence[Object | None]


def read(
    arguments: argparse.Namespace, subjects: Sequence[Subject], namespaces: Mapping[str, Object]
) -> Found:
    async def work(cluster: Cluster) -> Found:
        default = arguments.namespace or cluster.namespace or "default"
        used = {subject.namespace(default) for subject in subjects}
        policies = await survey.policies(cluster)
        situation = await connection.situation(cluster, policies, used - namespaces.keys())
        # A Namespace in the input is applied along with the workloads.
        labels = dict(situation.namespaces)
        for name in used & namespaces.keys():
            before = await cluster.find(resources.NAMESPACES.path(name))
            labels[name] = labels_of(applied(namespaces[name], before))
        stored: list[Object | None] = []
        for start in range(0, len(subjects), _CALLS_AT_ONCE):
            some = subjects[start : start + _CALLS_AT_ONCE]
            stored += await asyncio.gather(*(_stored(cluster, each, default) for each in some))
        return Found(replace(situation, namespaces=labels), default, stored)

    return connection.run(arguments, work)


async def _stored(cluster: Cluster, subject: Subject, default: str) -> Object | None:
    document = subject.document
    name = get(document.object, "metadata", "name")
    if not name:
        return None
    resource = Resource(document.group, subject.version, subject.resource, document.kind)
    found = await cluster.find(resource.path(name, subject.namespace(default)))
    if found or subject.is_workload:
        return found
    # A hook's kind may be cluster-scoped.
    return await cluster.find(resource.path(name))
