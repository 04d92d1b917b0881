"""`guard-defaults run`: the operator."""

import argparse
import dataclasses

import uvloop

from guard_defaults.api.errors import CannotRunError
from guard_defaults.cluster.client import ApiError, Cluster
from guard_defaults.controller.runtime import logs, process
from guard_defaults.controller.runtime.options import Options


def main(arguments: argparse.Namespace) -> int:
    logs.configure(arguments.log_level)
    try:
        uvloop.run(_run(arguments))
    except ExceptionGroup as failures:
        logs.crashed(failures)
        return 1
    return 0


def options_of(arguments: argparse.Namespace, namespace: str) -> Options:
    given = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)}
    return dataclasses.replace(Options(**given), namespace=arguments.namespace or namespace)


async def _run(arguments: argparse.Namespace) -> None:
    async with Cluster(arguments.kubeconfig, arguments.context) as cluster:
        try:
            await process.run(cluster, options_of(arguments, cluster.namespace))
        except ApiError as error:
            raise CannotRunError(str(error)) from error
