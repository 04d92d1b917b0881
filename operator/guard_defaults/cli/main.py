"""The entry point: parse the command line, run one command, and report a failure in one line."""

import contextlib
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.text import printable
from guard_defaults.cli.parser import build

COULD_NOT_RUN = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        import_module("guard_defaults.cli.completion").for_shell()
    arguments = build().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with contextlib.ExitStack() as arguments.cleanup:
            code: int = import_module(f"guard_defaults.cli.{arguments.module}").main(arguments)
        sys.stdout.flush()
    except CannotRunError as error:
        print(f"guard-defaults: {printable(' '.join(str(error).split()))}", file=sys.stderr)
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output at exit, which would fail on the closed pipe again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return COULD_NOT_RUN
    return code
