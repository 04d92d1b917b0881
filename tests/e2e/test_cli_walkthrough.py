"""The walk-through's commands give the output that it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import guard_service, knative
from tests.support.api import ref
from tests.support.objects import ACTIVATE, ROOT, service
from tests.support.serving import Serving
from tests.support.team import DIGEST
from tests.support.waiting import eventually

PAGE = ROOT / "docs/walkthrough.md"
STEP = re.compile(r"^\$ (.*<<EOF\n(?s:.*?)\nEOF|.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
# The sandbox's port differs from run to run, so the page shows this line in its place.
CONTEXT = "Context production, server https://kubernetes.example.com:6443"


def test_the_walk_through_runs_as_written(cluster, tmp_path):
    cluster.api.create(ref("Namespace", "shop"))
    guard_service.set_up_knative(cluster.api)
    path = os.pathsep.join(map(str, [Path(sys.executable).parent, cluster.bin, os.environ["PATH"]]))
    steps = STEP.findall(PAGE.read_text())
    assert len(steps) == PAGE.read_text().count("\n$ ") > 0

    with knative.webhook(cluster), Serving(cluster, "shop") as serving:
        resolved = {"name": "user-container", "imageDigest": DIGEST}
        serving.revision_status = {"containerStatuses": [resolved]}
        serving.deploy(service("api", "shop", image=DIGEST))
        serving.deploy(service("web", "shop", image="example.com/web:1"))
        serving.deploy(service("legacy", "shop", image=DIGEST, annotations={ACTIVATE: "disable"}))
        for command, shown in steps:
            ran = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command],
                cwd=tmp_path,
                env=cluster.env | {"PATH": path},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=120,
            )
            printed = re.sub(r"(?m)^Context .*", CONTEXT, ran.stdout)
            assert (printed, ran.returncode) == (shown, "# exits 1" in command), command
            if command.startswith("kubectl delete gd cluster"):
                eventually(lambda: not cluster.defaults("shop"))
