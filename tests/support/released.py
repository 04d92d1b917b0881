"""The earlier releases, from this repository's history."""

import subprocess

from tests.support.objects import ROOT

COMMITS = {"0.1.0": "99d12d6", "0.2.0": "08e85a9", "0.3.0": "98781c4"}


def unpack(version, folder):
    """A release's chart, and the environment in which a pod runs that release's operator."""
    commit, wanted = COMMITS[version], ("operator", "manifests")
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit, *wanted], capture_output=True)
    assert archive.returncode == 0, (
        f"this test upgrades from commit {commit}, which is not here; get it with "
        f"`git fetch --unshallow`, or a full `git clone` ({archive.stderr.decode().strip()})"
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / "manifests" / "chart", {"PYTHONPATH": str(folder / "operator")}
