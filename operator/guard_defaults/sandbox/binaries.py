"""Finding etcd, kube-apiserver and kubectl, or downloading them from conda-forge."""

import asyncio
import os
import platform
import sys
from pathlib import Path

from guard_defaults.api.errors import CannotRunError

ASSETS = "KUBEBUILDER_ASSETS"
KUBERNETES = "1.34.3"
ETCD = "3.4.16"

_PROGRAMS = ("etcd", "kube-apiserver", "kubectl")
_ASSETS_ADVICE = f"set {ASSETS} to a folder that holds {', '.join(_PROGRAMS)}"


def control_plane(version: str = KUBERNETES) -> Path:
    """The folder that holds the control plane's programs."""
    if given := os.environ.get(ASSETS):
        folder = Path(given).resolve()
        if missing := [name for name in _PROGRAMS if not os.access(folder / name, os.X_OK)]:
            raise CannotRunError(f"{ASSETS} is {given}, which lacks {', '.join(missing)}")
        return folder
    packages = {"kubernetes-server": version, "kubernetes-client": version, "etcd": ETCD}
    return installed(f"kubernetes-{version}-etcd-{ETCD}", packages)


def installed(name: str, packages: dict[str, str]) -> Path:
    """The `bin` folder of these conda-forge packages, which are downloaded only once."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        here = f"{sys.platform}/{platform.machine()}"
        raise CannotRunError(f"conda-forge has no control plane for {here}; {_ASSETS_ADVICE}")
    import fcntl  # Windows has no such module, and should get the error above.

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "guard-defaults"
    prefix = cache / name
    try:
        cache.mkdir(parents=True, exist_ok=True)
        lock = (cache / "lock").open("w")
    except OSError as error:
        advice = "set XDG_CACHE_HOME to a folder that you can write"
        raise CannotRunError(f"cannot use {cache}: {error.strerror}; {advice}") from error
    # Several test processes may ask at once. The file "complete" marks a finished install.
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            asyncio.run(_install(packages, prefix, cache))
            (prefix / "complete").touch()
    return prefix / "bin"


async def _install(packages: dict[str, str], prefix: Path, cache: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        advice = f"install guard-defaults with its [sandbox] extra, or {_ASSETS_ADVICE}"
        raise CannotRunError(f"the sandbox needs py-rattler: {advice}") from error
    specs = [f"{name} =={version}" for name, version in packages.items()]
    print(f"Downloading {', '.join(specs)} into {prefix}", file=sys.stderr)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
    except Exception as error:  # Rattler's errors share no base class.
        raise CannotRunError(
            f"cannot install from conda-forge: {error}; {_ASSETS_ADVICE}"
        ) from error
