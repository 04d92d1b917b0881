"""A new user's first hour runs as the manual writes it, and prints what the manual shows.

That is one path: the README's install, and then the walk-through. When the output has changed,
the test writes the pages as they should now read into a folder that its failure names.
"""

import difflib
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from hack.chart import helm_program
from tests.support import chart_docs, guard_service, knative
from tests.support.api import ref
from tests.support.chart import Release, start_controllers
from tests.support.chart_node import DEPLOYMENT_CONTROLLERS, Node
from tests.support.objects import ACTIVATE, ROOT, service
from tests.support.serving import Serving

README, WALKTHROUGH = "README.md", "docs/walkthrough.md"
COMMAND_LINE = "docs/cli.md"
SERVICES = [
    service("api", "shop"),
    service("web", "shop"),
    service("legacy", "shop", annotations={ACTIVATE: "disable"}),
]
# These build the image and install the command line, which the test has already.
BUILD_COMMANDS = ("make ", "pip install ")
# What differs from run to run, and what the pages show in its place.
VARYING = {
    r"Context \S+, server \S+": "Context production, server https://kubernetes.example.com:6443",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ": "2030-03-01T09:30:00Z",
    r"Waiting for the operator to take up policy .*\n": "",
    r"\[y/N\] ": "[y/N] y\n",
}


class Transcript:
    """Runs the manual's commands in a shell, and notes what each one really prints."""

    def __init__(self, env, scratch):
        path = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
        self._env = env | {"PATH": path, "HOME": str(scratch)}
        self._scratch = scratch
        self._printed = defaultdict(list)

    def run(self, page, step, more_flags=""):
        keyboard, terminal = os.openpty()
        os.write(keyboard, b"y\n")
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", step.command + more_flags],
            cwd=ROOT,
            env=self._env,
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        os.close(keyboard)
        os.close(terminal)
        printed = result.stdout
        assert result.returncode == step.exit_status, f"$ {step.command}\n{printed}"
        for pattern, shown in VARYING.items():
            printed = re.sub(pattern, shown, printed)
        if step.output is not None:
            self._printed[page].append((step, printed))

    def assert_that_the_pages_show_it(self):
        diff = []
        for page, results in self._printed.items():
            written = real = (ROOT / page).read_text()
            for step, printed in reversed(results):
                end = step.output_start + len(step.output)
                real = real[: step.output_start] + printed + real[end:]
            corrected = self._scratch / Path(page).name
            corrected.write_text(real)
            lines = written.splitlines(keepends=True), real.splitlines(keepends=True)
            diff += difflib.unified_diff(*lines, page, str(corrected))
        if diff:
            pytest.fail("The manual shows other output:\n" + "".join(diff), pytrace=False)


def steps_of(page, start=""):
    """The page's commands from the text `start` on."""
    text = (ROOT / page).read_text()
    wanted = range(text.index(start), len(text))
    steps = [step for step in chart_docs.steps(text) if step.output_start in wanted]
    assert steps, f"{page} has no commands there"
    return [step for step in steps if not step.command.startswith(BUILD_COMMANDS)]


def test_the_first_hour_runs_as_written(sandbox, tmp_path):
    sandbox.api.create(ref("Namespace", "shop"))
    guard_service.set_up_knative(sandbox.api)
    start_controllers(sandbox, *DEPLOYMENT_CONTROLLERS)
    folders = [sandbox.bin, helm_program(4).parent, os.environ["PATH"]]
    transcript = Transcript(sandbox.env | {"PATH": os.pathsep.join(map(str, folders))}, tmp_path)

    with (
        knative.webhook(sandbox),
        Serving(sandbox, "shop", real_pods=True) as serving,
        Release(sandbox) as release,
        Node(release),
    ):
        for obj in SERVICES:
            serving.deploy(obj)
        # Only root can listen on the chart's default port, 443.
        port = f" --set webhook.servicePort={release.service_port}"
        for page, start in [(README, "## Install"), (WALKTHROUGH, "")]:
            for step in steps_of(page, start):
                transcript.run(page, step, port if step.command.startswith("helm install") else "")
                for obj in SERVICES:
                    serving.settled(obj["metadata"]["name"])
    transcript.assert_that_the_pages_show_it()


def test_the_samples_that_need_no_cluster_show_real_output(tmp_path):
    transcript = Transcript({"PATH": os.environ["PATH"]}, tmp_path)
    samples = [step for step in steps_of(COMMAND_LINE) if step.output is not None]
    assert samples
    for step in samples:
        transcript.run(COMMAND_LINE, step)
    transcript.assert_that_the_pages_show_it()
