"""Running a command's work against a cluster.

The client takes long to import, so only the commands that need a cluster import this module.
"""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from guard_defaults.api.errors import CannotRunError
from guard_defaults.cli import forbidden
from guard_defaults.cluster.connecting import connect
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.connection.credentials import CredentialLoader

_T = TypeVar("_T")


def run(arguments: argparse.Namespace, work: Callable[[Cluster], Awaitable[_T]]) -> _T:
    """Connect as the flags say, and return the result of `work`.

    A command may call this several times, as `rollout` does before and after it asks. The
    credentials are kept in `arguments`, so each call reaches the same cluster even if someone
    switches the kubeconfig's context meanwhile.
    """
    if arguments.as_groups and not arguments.as_user:
        raise CannotRunError("--as-group needs --as")
    if "credentials" not in arguments:
        arguments.credentials = CredentialLoader(
            arguments.kubeconfig, arguments.context, arguments.as_user, arguments.as_groups
        )

    async def connect_and_work() -> _T:
        async with connect(arguments.credentials) as cluster:
            return await work(cluster)

    try:
        return asyncio.run(connect_and_work())
    except ApiError as error:
        raise CannotRunError(forbidden.explain(error)) from error
