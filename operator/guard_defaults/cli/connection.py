"""Running a command against a cluster. Only commands that need one pay for importing the client."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import TypeVar

from guard_defaults.api import names
from guard_defaults.api.errors import CannotRunError
from guard_defaults.cli import kubectl, output
from guard_defaults.cluster import credentials, survey
from guard_defaults.cluster.catalog import Checked, active
from guard_defaults.cluster.client import ApiError, Cluster
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.situation import USUALLY_EXCLUDED, Situation

_T = TypeVar("_T")

_UNREGISTERED = f"the operator's webhook ({names.WEBHOOK_CONFIGURATION}) is not registered"


def run(arguments: argparse.Namespace, work: Callable[[Cluster], Awaitable[_T]]) -> _T:
    """All calls within one command reach the same cluster, even if the kubeconfig changes."""

    async def connected() -> _T:
        if "credentials" not in arguments:
            arguments.credentials = await _source(arguments)
        async with Cluster(source=arguments.credentials) as cluster:
            return await work(cluster)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise CannotRunError(str(error)) from error


async def _source(arguments: argparse.Namespace) -> credentials.Source:
    if arguments.as_groups and not arguments.as_user:
        raise CannotRunError("--as-group needs --as")
    if proxy := await kubectl.source(arguments):
        return proxy
    if arguments.as_user:
        raise CannotRunError("--as needs a kubeconfig, and kubectl on PATH")
    return credentials.Source(arguments.kubeconfig, arguments.context)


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
