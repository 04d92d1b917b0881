"""The entry point: parse the command line, run one command, and report a failure in one line."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.text import printable
from guard_defaults.flags.commands import build_parser

COULD_NOT_RUN = 2
INTERRUPTED = 130
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF, errno.EIO)

# The module in this package whose `main` runs each command. Only the one that is needed is
# imported, since some take most of a second.
_MODULES = {
    "completion": "completion",
    "demo": "demo",
    "import": "importing",
    "preview": "preview.command",
    "report": "report.command",
    "rollout": "rollout.command",
    "run": "run",
    "validate": "validate",
}


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        import_module("guard_defaults.cli.completion").for_shell()
    # Python has None for a stream that was closed, and `print` takes that for standard output.
    sys.stderr = sys.stderr or io.StringIO()
    try:
        return _run(argv)
    except KeyboardInterrupt:
        return INTERRUPTED
    except CannotRunError as error:
        _complain(str(error))
    except MemoryError:
        _complain("out of memory; give less input at a time")
    except BrokenPipeError:
        pass  # The reader, such as `head`, has all that it wants.
    except OSError as error:
        is_output = error.errno in _WRITE_ERRORS and error.filename is None
        _complain(f"cannot write the output: {error.strerror}" if is_output else str(error))
    _drop_unwritable_output()
    return COULD_NOT_RUN


def _run(argv: Sequence[str] | None) -> int:
    if sys.stdout is None:
        raise CannotRunError("cannot write the output: it is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = build_parser().parse_args(argv)
        command = import_module(f"guard_defaults.cli.{_MODULES[arguments.command]}")
        exit_code: int = command.main(arguments)
    finally:
        sys.stdout.flush()
    return exit_code


def _complain(problem: str) -> None:
    with contextlib.suppress(OSError):
        print(f"guard-defaults: {printable(' '.join(problem.split()))}", file=sys.stderr)


def _drop_unwritable_output() -> None:
    """Python flushes both streams at exit, which would fail again and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
