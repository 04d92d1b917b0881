"""From the flags of `report` and `rollout` to the workloads and policies that they mean."""

import argparse
from collections.abc import Mapping

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.text import quoted
from guard_defaults.cli import connection, output
from guard_defaults.cluster.catalog import Checked
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.inventory import Scope
from guard_defaults.policy.situation import Situation


def scope_of(arguments: argparse.Namespace, cluster: Cluster, everywhere: bool = False) -> Scope:
    if arguments.all_namespaces and arguments.namespace:
        # kubectl lets -A win, but here that would roll out far more than was meant.
        raise CannotRunError("give either -n or -A, not both")
    if arguments.all_namespaces or (everywhere and not arguments.namespace):
        return Scope(None, arguments.selector)
    return Scope(arguments.namespace or cluster.namespace or "default", arguments.selector)


async def situation_in(
    cluster: Cluster, scope: Scope, policies: Mapping[str, Checked]
) -> Situation:
    wanted = [scope.namespace] if scope.namespace else None
    situation = await connection.situation(cluster, policies, wanted)
    if scope.namespace and scope.namespace not in situation.namespaces:
        raise CannotRunError(f"there is no namespace {quoted(scope.namespace)}")
    return situation


def warn_of_idle(situation: Situation) -> None:
    for name, why in situation.idle.items():
        output.warn(f"policy {name} {why}")
