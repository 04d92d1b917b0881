"""`guard-defaults run`: start Kopf with the handlers in guard_defaults/handlers.py."""

import argparse

import kopf
import uvloop

from guard_defaults import handlers  # noqa: F401 (importing it registers them)
from guard_defaults.api.errors import CannotRunError
from guard_defaults.connection.client import ApiError
from guard_defaults.controller.runtime import logs


def main(arguments: argparse.Namespace) -> int:
    try:
        uvloop.run(kopf.operator(clusterwide=True, memo=kopf.Memo(flags=arguments)))
    except Exception as error:
        # Kopf wraps what the startup handler raised, but not the error of a task that it started.
        for cause in (error, error.__cause__):
            if isinstance(cause, CannotRunError | ApiError):
                raise CannotRunError(str(cause)) from error
        logs.crashed(error)
        return 1
    return 0
