"""Which Revisions carry a workload's traffic."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from guard_defaults.api.names import Object
from guard_defaults.cluster import resources
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.inventory import Scope, listed_in
from guard_defaults.policy import workloads
from guard_defaults.policy.workloads import PodTemplate, get

_Key = tuple[str, str]


class Target(NamedTuple):
    revision: str
    percent: int
    """0 for a Revision that is reached only by its tag."""
    pod: PodTemplate | None
    """None if the Revision is gone."""


async def targets(cluster: Cluster, scope: Scope, objects: Sequence[Object]) -> list[list[Target]]:
    """For each workload. Each kind is listed once, however many workloads there are."""
    routed: dict[_Key, int] = {}
    if any(obj["kind"] == "Configuration" for obj in objects):
        async for route in listed_in(cluster, resources.ROUTES, scope):
            for key, percent in _shares(route).items():
                routed[key] = max(percent, routed.get(key, 0))
    shares = [_shares(obj) for obj in objects]
    wanted = set(routed).union(*shares)

    pods: dict[_Key, PodTemplate] = {}
    by_configuration: defaultdict[tuple[str, str | None], dict[_Key, int]] = defaultdict(dict)
    if wanted:
        async for revision in listed_in(cluster, resources.REVISIONS, scope):
            key = revision["metadata"]["namespace"], revision["metadata"]["name"]
            if key in wanted:
                pods[key] = workloads.pod_template_of(revision)
            if key in routed:
                by_configuration[key[0], workloads.configuration_of(revision)][key] = routed[key]

    found = []
    for obj, share in zip(objects, shares, strict=True):
        if obj["kind"] == "Configuration":
            share = by_configuration[obj["metadata"]["namespace"], obj["metadata"]["name"]]
        found.append([Target(key[1], percent, pods.get(key)) for key, percent in share.items()])
    return found


def _shares(obj: Object) -> dict[_Key, int]:
    shares: defaultdict[_Key, int] = defaultdict(int)
    for target in get(obj, "status", "traffic") or ():
        if target.get("revisionName") and (target.get("percent") or target.get("tag")):
            shares[obj["metadata"]["namespace"], target["revisionName"]] += target.get("percent", 0)
    return shares
