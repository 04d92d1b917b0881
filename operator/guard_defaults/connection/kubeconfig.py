"""Reading kubeconfig files by kubectl's rules, to find the cluster and the user that they mean.

The `kubernetes` library has a reader too, but it takes the last `current-context` where kubectl
takes the first, fails on an empty file, and quotes tokens in its errors.
"""

import asyncio
import base64
import contextlib
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from guard_defaults.connection.errors import KubeconfigError
from guard_defaults.connection.resource import Object

_POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_MAX_MEBIBYTES = 32
_MAX_VALUES = 500_000
_LOCK_WAIT_SECONDS = 5


@dataclass(frozen=True)
class Context:
    """A kubeconfig's context, with the `cluster` and `user` entries that it names."""

    name: str
    namespace: str
    cluster: Object = field(repr=False)
    user: Object = field(repr=False)
    user_name: str
    user_file: Path | None
    """The file that holds the user's entry, if there is one."""


class Kubeconfig:
    """The files that --kubeconfig or KUBECONFIG names, read as one.

    A file is read anew each time, since its credentials may have been renewed. A pipe, as from
    `--kubeconfig <(...)`, can be read only once, so what came through it is kept.
    """

    def __init__(self, flag: str | None) -> None:
        # Unlike Path.home(), this does not raise for a container's user who has no home.
        default = os.path.expanduser("~/.kube/config")  # noqa: PTH111
        self.search_path = flag or os.environ.get("KUBECONFIG") or default
        self._piped: dict[Path, Object] = {}

    @property
    def files(self) -> list[Path]:
        """Those that exist, in the order of the search path."""
        files = [Path(name) for name in self.search_path.split(os.pathsep) if name]
        # Unlike Path.exists(), this does not raise for a folder that we may not enter.
        return [file for file in files if file in self._piped or os.path.exists(file)]  # noqa: PTH110

    def context(self, name: str | None) -> Context | None:
        """The named context, or else the current one. None if there is no current one either.

        Where several files set `current-context` or have an entry of one name, the first wins.
        """
        configs = {file: self._read(file) for file in self.files}
        current_contexts = (config.get("current-context") for config in configs.values())
        name = name or next(filter(None, current_contexts), None)
        return _find_context(configs, name) if name else None

    @contextlib.asynccontextmanager
    async def editing_user(self, context: Context) -> AsyncIterator[Object]:
        """Yield the context's user as it is stored now, and save it when the block has ended."""
        file = context.user_file
        assert file
        if file in self._piped:
            yield _user_in(self._piped[file], context.user_name)
            return
        async with _locked(file):
            # A file that cannot be written must fail before the block spends a refresh token.
            file.open("ab").close()
            config = self._read(file)
            yield _user_in(config, context.user_name)
            file.write_text(yaml.safe_dump(config))

    def _read(self, file: Path) -> Object:
        if file.is_file():
            return _parse(file)
        if file not in self._piped:
            self._piped[file] = _parse(file)
        return self._piped[file]


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def default_namespace() -> str:
    """The namespace for a context that names none. In a pod, that is the pod's own."""
    with contextlib.suppress(OSError):
        if in_pod():
            return os.environ.get("POD_NAMESPACE") or _POD_NAMESPACE_FILE.read_text().strip()
    return "default"


def read_pem(entry: Object, name: str) -> bytes | None:
    """A certificate or key: the base64 in the field `NAME-data`, or else the file in `NAME`."""
    if data := entry.get(f"{name}-data"):
        try:
            return base64.b64decode(data)
        except ValueError:
            raise KubeconfigError(f"its {name}-data is not base64") from None
    return Path(entry[name]).read_bytes() if entry.get(name) else None


@contextlib.asynccontextmanager
async def _locked(file: Path) -> AsyncIterator[None]:
    """Hold kubectl's lock on a kubeconfig, which is an empty file beside it."""
    lock, deadline = Path(f"{file}.lock"), time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            lock.touch(exist_ok=False)
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise KubeconfigError(f"it is locked; if no kubectl runs, delete {lock}") from None
            await asyncio.sleep(0.1)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


def _user_in(config: Object, name: str) -> Object:
    users: list[Object] = [item["user"] for item in config["users"] if item.get("name") == name]
    return users[0]


def _parse(file: Path) -> Object:
    with file.open("rb") as stream:
        data = stream.read(_MAX_MEBIBYTES * 2**20)
        if stream.read(1):
            raise KubeconfigError(f"{file.name} is over {_MAX_MEBIBYTES} MiB")
    # Each value takes a line or a comma, and hundreds of bytes of memory however short it is.
    if data.count(b"\n") + data.count(b",") > _MAX_VALUES:
        raise KubeconfigError(f"{file.name} has over {_MAX_VALUES:,} values")
    try:
        # Like kubectl, read only the first document, so that a closing "---" does no harm.
        config = next(yaml.load_all(data, yaml.CSafeLoader), None) or {}
    except yaml.YAMLError as error:
        # PyYAML's message quotes the faulty text, which may be a token. Give only its place.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise KubeconfigError(f"{file.name} is not valid YAML{place}") from None
    if not isinstance(config, dict):
        raise KubeconfigError(f"{file.name} is not a mapping with clusters, users and contexts")
    return config


def _find_context(configs: dict[Path, Object], name: str) -> Context:
    context, context_file = _find_entry(configs, "context", name)
    if context_file is None:
        raise KubeconfigError(f'it has no context "{name}"')
    cluster_name, user_name = context.get("cluster", ""), context.get("user", "")
    cluster, cluster_file = _find_entry(configs, "cluster", cluster_name)
    if cluster_file is None:
        raise KubeconfigError(f'it has no cluster "{cluster_name}"')
    if "server" not in cluster:
        raise KubeconfigError(f'its cluster "{cluster_name}" has no server')
    # As in kubectl, the user may have no entry, for a server that asks for no credentials.
    user, user_file = _find_entry(configs, "user", user_name)
    namespace = context.get("namespace") or default_namespace()
    return Context(str(name), namespace, cluster, user, user_name, user_file)


def _find_entry(configs: dict[Path, Object], kind: str, name: str) -> tuple[Object, Path | None]:
    """The named context, cluster or user without its empty fields, and its file, or ({}, None)."""
    for file, config in configs.items():
        for item in config.get(f"{kind}s") or ():
            if item.get("name") == name:
                entry = {key: value for key, value in (item.get(kind) or {}).items() if value}
                return _with_absolute_paths(entry, file.absolute().parent), file
    return {}, None


def _with_absolute_paths(entry: Object, folder: Path) -> Object:
    """A relative path in a kubeconfig starts from the folder of the file that holds it."""
    entry = entry | {key: str(folder / entry[key]) for key in _PATH_FIELDS if key in entry}
    command = entry.get("exec", {}).get("command", "")
    # A bare name is looked up in PATH instead.
    if os.sep in command:
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry
