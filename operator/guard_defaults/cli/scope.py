"""From a command's flags to the workloads that it is aimed at, and the policies that apply.

An Assessor holds the policies and the namespaces' labels, and works out what a workload's next
deploy would do.
"""

import argparse
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain

from guard_defaults.api import names
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.text import quoted
from guard_defaults.cli import output
from guard_defaults.cluster import listers, resources
from guard_defaults.cluster.listers import Scope
from guard_defaults.connection.client import Cluster
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.validated import ValidatedPolicy, not_in_force, policy_set


async def scope_of(
    arguments: argparse.Namespace, cluster: Cluster, default_to_all: bool = False
) -> Scope:
    """With no flag for namespaces, the scope is the context's, or all with `default_to_all`.

    A workload that is named as NAMESPACE/NAME brings its own namespace, and needs no such flag.
    """
    namespaces, workloads = _named_namespaces(arguments), tuple(arguments.names)
    if selector := arguments.namespace_selector:
        if namespaces:
            raise CannotRunError("give either -n or --namespace-selector, not both")
        selected = listers.list_objects(cluster, resources.NAMESPACES, labels=selector)
        namespaces = tuple([obj["metadata"]["name"] async for obj in selected])
        if not namespaces:
            output.warn(f"no namespace has the labels {selector}")
    elif not namespaces:
        if not (arguments.all_namespaces or default_to_all):
            own = cluster.namespace or "default"
            namespaces = (own,)
            workloads = tuple(name if "/" in name else f"{own}/{name}" for name in workloads)
        if workloads and all("/" in name for name in workloads):
            namespaces = tuple(dict.fromkeys(name.partition("/")[0] for name in workloads))
    return Scope(namespaces, arguments.selector, workloads, selector)


async def assessor_for(
    cluster: Cluster, scope: Scope, policies: Mapping[str, ValidatedPolicy]
) -> Assessor:
    """An Assessor for the scope's workloads. A namespace that does not exist is an error."""
    # Whoever may select namespaces may list them, and one list is quicker than a read of each.
    named = None if scope.namespace_labels else scope.namespaces
    assessor = await read_assessor(cluster, policies, named)
    if missing := [quoted(name) for name in named or () if name not in assessor.namespaces]:
        raise CannotRunError(f"there is no namespace {' or '.join(missing)}")
    return assessor


async def read_assessor(
    cluster: Cluster, policies: Mapping[str, ValidatedPolicy], namespaces: Iterable[str] | None
) -> Assessor:
    """An Assessor for workloads in these namespaces, or with None in any."""
    selector, problem = None, "you may not read the operator's webhook configuration"
    with listers.ignoring_forbidden():
        selector = await listers.webhook_namespace_selector(cluster)
        problem = (
            f"the operator's webhook ({names.WEBHOOK_CONFIGURATION}) is paused or not registered, "
            "so for now no deploy gets any default"
        )
    if selector is None:
        assumed = ", ".join(sorted(names.default_exclusions()))
        output.warn(f"{problem}; taking {assumed} as the excluded namespaces")
    labels = await listers.namespace_labels(cluster, namespaces)
    return await with_policies(cluster, Assessor(PolicySet([]), labels, selector), policies)


async def with_policies(
    cluster: Cluster, assessor: Assessor, policies: Mapping[str, ValidatedPolicy]
) -> Assessor:
    """A copy of the Assessor that judges by those of these policies that are in force."""
    served = await listers.served_apis(cluster, policies.values())
    # The operator ends an exemption by the API server's clock, so this must do the same.
    now = cluster.now()
    return replace(
        assessor,
        policies=policy_set(policies.values(), served, now),
        not_in_force=not_in_force(policies.values(), served, now),
    )


def warn_of_policies_not_in_force(assessor: Assessor) -> None:
    for name, cause in assessor.not_in_force.items():
        output.warn(f"policy {name} {cause}")


def _named_namespaces(arguments: argparse.Namespace) -> tuple[str, ...] | None:
    """The namespaces of the last -n, which is the one that counts in kubectl too."""
    if not arguments.namespaces:
        return None
    if arguments.all_namespaces:
        # kubectl lets -A win, but here that would roll out far more than was meant.
        raise CannotRunError("give either -n or -A, not both")
    *earlier, last = arguments.namespaces
    if any(namespaces != last for namespaces in earlier):
        every = ",".join(dict.fromkeys(chain(*earlier, last)))
        output.warn(f"only the last -n counts ({','.join(last)}); for all, give -n {every}")
    return tuple(last)
