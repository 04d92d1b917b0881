"""Letting kubectl make the connection, so that every kubeconfig means what it means to kubectl."""

import argparse
import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, PIPE

from guard_defaults.api.errors import CannotRunError
from guard_defaults.cli import connection_flags
from guard_defaults.cluster import credentials, kubeconfig
from guard_defaults.cluster.client import Cluster

# The read ends when our end of the pipe closes, which it does however we end, SIGKILL included.
_WATCHDOG = 'read -r pid; read -r _; rm -rf "$1"; kill -9 "$pid"'
# The proxy logs each request that fails, which we report ourselves, and each that we cut short.
_PROXY_LOG = re.compile(
    rb"([EW]\d{4} [\d:.]+ +\d+ (proxy_server|upgradeaware)\.go:\d+\]|[\d/]+ [\d:]+ http\w*:) .*\n"
)
# A socket's whole path may have about 100 bytes.
_LONGEST_TMPDIR = 60


async def source(arguments: argparse.Namespace) -> credentials.Source | None:
    """A proxy that lasts until the command ends, or None without kubectl or a kubeconfig."""
    if os.name != "posix" or not shutil.which("kubectl"):
        return None
    if not kubeconfig.files(arguments.kubeconfig):
        return None
    where = kubeconfig.location(arguments.kubeconfig)
    env = os.environ | {"KUBECONFIG": where}
    try:
        view = ["kubectl", "config", "view", "--output=json"]
        shown = subprocess.run(view, env=env, stdin=DEVNULL, capture_output=True, text=True)
        if shown.returncode:
            raise ValueError(shown.stderr.removeprefix("error: "))
        choice = kubeconfig.choose(json.loads(shown.stdout), arguments.context)
    except (OSError, ValueError) as error:
        raise CannotRunError(f"kubectl cannot use the kubeconfig {where}: {error}") from error
    if not choice:
        return None
    # The context is named, so that it is the one that we show even if the file changes now.
    flags = [f"--context={choice.context}", *connection_flags.impersonation(arguments)]
    proxy = credentials.Socket(arguments.cleanup.enter_context(_proxy(flags, env)), choice)
    if choice.user.get("exec"):
        # Signing in takes as long as the person does, so this request has no timeout.
        async with Cluster(source=proxy) as cluster:
            (await cluster.send("GET", "/version")).close()
    return proxy


@contextlib.contextmanager
def _proxy(flags: list[str], env: dict[str, str]) -> Iterator[Path]:
    """kubectl keeps our standard input and process group, so an exec plugin can ask the user."""
    short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMPDIR
    # Only we can enter the folder, and whoever reaches the socket has the user's rights.
    folder = tempfile.mkdtemp(prefix="guard-defaults-", dir=None if short else "/tmp")
    socket = Path(folder, "api")
    # Without the server's path, a gateway such as Rancher would answer for another cluster.
    command = ["kubectl", "proxy", f"--unix-socket={socket}", "--append-server-path", *flags]
    watching = ["/bin/sh", "-c", _WATCHDOG, "sh", folder]
    tools = {"PATH": os.pathsep.join([os.defpath, env.get("PATH", "")])}
    with subprocess.Popen(
        watching, 0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env=tools, start_new_session=True
    ) as watchdog:
        kubectl = subprocess.Popen(command, env=env, stdout=PIPE, stderr=PIPE)
        assert watchdog.stdin and kubectl.stdout  # noqa: PT018
        watchdog.stdin.write(b"%d\n" % kubectl.pid)
        relay = threading.Thread(target=_relay, args=[kubectl.stderr], daemon=True)
        relay.start()
        try:
            # It prints one line once it listens.
            if not kubectl.stdout.readline():
                raise CannotRunError("kubectl could not connect")
            yield socket
        finally:
            watchdog.communicate()
            kubectl.wait()
            kubectl.stdout.close()
            # A browser that a plugin started may hold the pipe open for good.
            relay.join(0.2)


def _relay(stream: io.BufferedReader) -> None:
    """Not by lines, since a prompt ends without one."""
    with stream:
        while chunk := os.read(stream.fileno(), 2**16):
            sys.stderr.write(_PROXY_LOG.sub(b"", chunk).decode(errors="replace"))
            sys.stderr.flush()
