"""Running a command against a cluster. Only commands that need one pay for importing the client."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import TypeVar

from guard_defaults.api import names
from guard_defaults.api.errors import CannotRunError
from guard_defaults.cli import output
from guard_defaults.cluster import survey
from guard_defaults.cluster.catalog import Checked, active
from guard_defaults.cluster.client import ApiError, Cluster
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.situation import USUALLY_EXCLUDED, Situation

_T = TypeVar("_T")

_UNREGISTERED = f"the operator's webhook ({names.WEBHOOK_CONFIGURATION}) is not registered"


def run(arguments: argparse.Namespace, work: Callable[[Cluster], Awaitable[_T]]) -> _T:
    async def connected() -> _T:
        async with Cluster(arguments.kubeconfig, arguments.context) as cluster:
            return await work(cluster)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise CannotRunError(str(error)) from error


async def situation(
    cluster: Cluster, policies: Mapping[str, Checked], namespaces: Iterable[str] | None
) -> Situation:
    """How things stand for these namespaces, or for all."""
    try:
        reviewed = await survey.reviewed(cluster)
        doubt = None if reviewed else f"{_UNREGISTERED}, so for now no deploy gets any default"
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        reviewed, doubt = None, "you may not read the operator's webhook configuration"
    if doubt:
        output.warn(f"{doubt}; taking {', '.join(USUALLY_EXCLUDED)} as the excluded namespaces")
    labels = await survey.namespaces(cluster, namespaces)
    return await with_policies(cluster, Situation(PolicySet([]), labels, reviewed), policies)


async def with_policies(
    cluster: Cluster, known: Situation, policies: Mapping[str, Checked]
) -> Situation:
    served = await survey.served(cluster, policies.values())
    idle = {}
    for name, each in policies.items():
        if each.report.errors:
            idle[name] = f"is invalid: {each.report.errors[0]}"
        elif each.expired:
            idle[name] = "has expired"
        elif unmet := each.unmet(served):
            idle[name] = f"is inactive until the cluster serves {' and '.join(unmet)}"
    return replace(known, policies=PolicySet(active(policies.values(), served)), idle=idle)
