"""From the flags of `report` and `rollout` to the workloads and policies that they mean."""

import argparse
from collections.abc import Mapping
from itertools import chain

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.text import quoted
from guard_defaults.cli import connection, output
from guard_defaults.cluster import resources, survey
from guard_defaults.cluster.catalog import Checked
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.inventory import Scope
from guard_defaults.policy.situation import Situation


async def scope_of(
    arguments: argparse.Namespace, cluster: Cluster, everywhere: bool = False
) -> Scope:
    *dropped, namespaces = arguments.namespaces or [None]
    if arguments.all_namespaces and namespaces:
        # kubectl lets -A win, but here that would roll out far more than was meant.
        raise CannotRunError("give either -n or -A, not both")
    if any(each != namespaces for each in dropped):
        every = ",".join(dict.fromkeys(chain(*dropped, namespaces)))
        output.warn(f"only the last -n counts ({','.join(namespaces)}); for all, give -n {every}")
    if selector := arguments.namespace_selector:
        if namespaces:
            raise CannotRunError("give either -n or --namespace-selector, not both")
        selected = survey.listed(cluster, resources.NAMESPACES, labels=selector)
        namespaces = tuple([obj["metadata"]["name"] async for obj in selected])
        if not namespaces:
            output.warn(f"no namespace has the labels {selector}")
    elif not (namespaces or arguments.all_namespaces or everywhere):
        namespaces = (cluster.namespace or "default",)
    return Scope(namespaces, arguments.selector, tuple(arguments.names), selector)


async def situation_in(
    cluster: Cluster, scope: Scope, policies: Mapping[str, Checked]
) -> Situation:
    # Whoever may select namespaces may list them, and one list is quicker than a read of each.
    named = None if scope.namespace_labels else scope.namespaces
    situation = await connection.situation(cluster, policies, named)
    if missing := [quoted(name) for name in named or () if name not in situation.namespaces]:
        raise CannotRunError(f"there is no namespace {' or '.join(missing)}")
    return situation


def warn_of_idle(situation: Situation) -> None:
    for name, why in situation.idle.items():
        output.warn(f"policy {name} {why}")
