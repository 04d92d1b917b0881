"""Child processes that do not outlive us."""

import contextlib
import ctypes
import http.client
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from guard_defaults.api.errors import CannotRunError

LOOPBACK = "127.0.0.1"

_PR_SET_PDEATHSIG = 1
_reserved_ports: list[socket.socket] = []


def free_port() -> int:
    """A port that nothing else will be given while we run.

    On Linux, we keep a socket bound to the port without listening on it. The kernel then hands the
    port to nobody who asks for a free one, but a server that sets SO_REUSEADDR can still bind it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    port: int = holder.getsockname()[1]
    if sys.platform == "linux":
        _reserved_ports.append(holder)
    else:
        holder.close()
    return port


def http_get(
    connection: http.client.HTTPConnection, path: str, headers: Mapping[str, str] | None = None
) -> tuple[int, str]:
    """The status and the text of the answer. The status is 0 if nothing answers."""
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()
    return 0, ""


class Process:
    """A child process whose output goes to a log file.

    Linux kills the child when the thread that started it ends, so start it from a lasting one.
    """

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self.popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                # Ctrl-C then reaches only us, and we stop the children in order.
                start_new_session=True,
                preexec_fn=_die_with_parent(),
            )

    def wait_until(self, condition: Callable[[], object], timeout: float = 90) -> None:
        """Wait for the condition. If the process ends first, raise an error with its last lines."""
        deadline = time.monotonic() + timeout
        while not condition():
            ended = self.popen.poll() is not None
            if ended or time.monotonic() > deadline:
                last = self.log.read_text(errors="replace").strip().splitlines()[-3:]
                what = "ended" if ended else f"was not ready in {timeout:g}s"
                raise CannotRunError(f"{self.log.stem} {what}: {' '.join(last)}")
            time.sleep(0.05)

    def stop(self, timeout: float = 30) -> int:
        """Send SIGTERM, and return the exit code."""
        self.popen.terminate()
        try:
            return self.popen.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()


def _die_with_parent() -> Callable[[], None] | None:
    """A function for the child to run, so that it is killed even if we get a SIGKILL."""
    if sys.platform != "linux":
        return None
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def set_death_signal() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # The parent may have died before the call above took effect.
        if os.getppid() != parent:
            os._exit(1)

    return set_death_signal
