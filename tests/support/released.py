"""The last release, from this repository's history."""

import subprocess

from tests.support.objects import ROOT

COMMIT = "99d12d6"


def unpack(folder):
    """Its chart, and the environment in which a pod runs its operator."""
    wanted = "operator", "manifests/chart"
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT, *wanted], capture_output=True)
    assert archive.returncode == 0, (
        f"this test upgrades from commit {COMMIT}, which is not here; get it with "
        f"`git fetch --unshallow`, or a full `git clone` ({archive.stderr.decode().strip()})"
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / "manifests" / "chart", {"PYTHONPATH": str(folder / "operator")}
