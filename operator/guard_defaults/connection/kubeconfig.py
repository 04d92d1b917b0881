"""Reading kubeconfig files by kubectl's rules, to find the cluster and the user that they mean.

The `kubernetes` library has a reader too, but it takes the last `current-context` where kubectl
takes the first, fails on an empty file, and quotes tokens in its errors.
"""

import base64
import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from guard_defaults.api.names import Object

_POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class KubeconfigError(Exception):
    """A fault in a kubeconfig or in signing in. Its text holds no credential, so it is shown.

    The text follows "cannot use the kubeconfig PATH: ", so "it" in a message is the kubeconfig.
    """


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


def search_path(flag: str | None) -> str:
    """The files to read, in the form of KUBECONFIG. `flag` is the value of --kubeconfig."""
    # Unlike Path.home(), this does not raise for a container's user who has no home.
    default = os.path.expanduser("~/.kube/config")  # noqa: PTH111
    return flag or os.environ.get("KUBECONFIG") or default


def existing_files(flag: str | None) -> list[Path]:
    names = search_path(flag).split(os.pathsep)
    # Unlike Path.is_file(), this does not raise for a folder that we may not enter.
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def default_namespace() -> str:
    """The namespace for a context that names none. In a pod, that is the pod's own."""
    with contextlib.suppress(OSError):
        if in_pod():
            return os.environ.get("POD_NAMESPACE") or _POD_NAMESPACE_FILE.read_text().strip()
    return "default"


def read_context(files: list[Path], name: str | None) -> Context | None:
    """The named context, or else the current one. None if there is no current one either.

    Where several files set `current-context` or have an entry of one name, the first file wins.
    """
    configs = {file: _read(file) for file in files}
    current_contexts = (config.get("current-context") for config in configs.values())
    name = name or next(filter(None, current_contexts), None)
    if not name:
        return None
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


def read_pem(entry: Object, name: str) -> bytes | None:
    """A certificate or key: the base64 in the field `NAME-data`, or else the file in `NAME`."""
    if data := entry.get(f"{name}-data"):
        try:
            return base64.b64decode(data)
        except ValueError:
            raise KubeconfigError(f"its {name}-data is not base64") from None
    return Path(entry[name]).read_bytes() if entry.get(name) else None


def update_auth_provider(context: Context, settings: Object) -> None:
    """Write these settings into the `auth-provider.config` of the context's user, in its file."""
    assert context.user_file
    config = _read(context.user_file)
    for item in config["users"]:
        if item["name"] == context.user_name:
            item["user"]["auth-provider"]["config"].update(settings)
    context.user_file.write_text(yaml.safe_dump(config))


def _read(file: Path) -> Object:
    try:
        # Like kubectl, read only the first document, so that a closing "---" does no harm.
        config = next(yaml.load_all(file.read_bytes(), yaml.CSafeLoader), None) or {}
    except yaml.YAMLError as error:
        # PyYAML's message quotes the faulty text, which may be a token. Give only its place.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise KubeconfigError(f"{file.name} is not valid YAML{place}") from None
    if not isinstance(config, dict):
        raise KubeconfigError(f"{file.name} is not a mapping with clusters, users and contexts")
    return config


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
