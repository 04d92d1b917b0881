"""Asking the API server which of the rights that a rollout needs the user lacks."""

import asyncio

from guard_defaults.cluster import resources
from guard_defaults.cluster.listers import Scope
from guard_defaults.connection.client import Cluster
from guard_defaults.connection.resource import Resource

Right = tuple[str, Resource]

TO_PLAN: list[Right] = [
    ("list", resources.SERVICES),
    ("list", resources.CONFIGURATIONS),
    ("list", resources.ROUTES),
    ("list", resources.REVISIONS),
    ("get", resources.REVISIONS),
    ("list", resources.DEPLOYMENTS),
]
TO_WRITE: list[Right] = [("patch", resources.REVISIONS)]
# Enforce refuses to take its values off a Revision, unless the user could change the policy anyway.
TO_RESTORE_UNDER_ENFORCE: list[Right] = [("update", resources.POLICIES)]


async def lacking(cluster: Cluster, rights: list[Right], scope: Scope) -> list[str]:
    """Those of the rights that the user does not have throughout the scope, in words."""

    async def check(verb: str, resource: Resource) -> str | None:
        words = f"{verb} {resource.plural}.{resource.group}"
        if await cluster.may(verb, resource):
            return None
        if scope.namespaces is None:
            return f"{words} cluster-wide"
        denied = [each for each in scope.namespaces if not await cluster.may(verb, resource, each)]
        return f"{words} in {' and '.join(denied)}" if denied else None

    return [words for words in await asyncio.gather(*(check(*each) for each in rights)) if words]


def in_words(lacking: list[str]) -> str:
    how = "an admin grants them with a Role or a ClusterRole (docs/rollout.md#rights)"
    return f"rollout needs rights that you lack: {', '.join(lacking)}; {how}"
