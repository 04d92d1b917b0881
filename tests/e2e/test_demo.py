"""`guard-defaults demo`, as a newcomer runs it."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import eventually

DEMO = [sys.executable, "-m", "guard_defaults", "demo"]


@pytest.fixture
def env(tmp_path):
    """The stand-in CRDs, its own temporary folder, and a kubeconfig that must not change."""
    (tmp_path / "tmp").mkdir()
    (tmp_path / "kubeconfig").write_text("the user's own")
    mine = {"TMPDIR": str(tmp_path / "tmp"), "KUBECONFIG": str(tmp_path / "kubeconfig")}
    yield os.environ | mine | {"KNATIVE_CRDS": ""}
    assert (tmp_path / "kubeconfig").read_text() == "the user's own"


def processes():
    """Each one's id, state and parent. From /proc, since a slim machine has no `ps`."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # It has ended meanwhile.
            yield folder.name, *(folder / "stat").read_text().rpartition(")")[2].split()[:2]


def children(process):
    return {pid for pid, _, parent in processes() if parent == str(process.pid)}


def running(pids):
    return pids & {pid for pid, state, _ in processes() if state != "Z"}


def test_the_demo_shows_the_defaults_and_keeps_the_sandbox_until_ctrl_c(env):
    with subprocess.Popen([*DEMO, "--keep"], env=env, stdout=subprocess.PIPE, text=True) as demo:
        lines = []
        for line in demo.stdout:
            lines.append(line.strip())
            if line.startswith("export PATH"):
                break
        started = children(demo)
        try:
            shell = "\n".join([*lines[-2:], "kubectl get ksvc -o name"])
            played = subprocess.run(["sh", "-c", shell], env=env, capture_output=True, text=True)
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 0

    assert "qpoption.knative.dev/guard-activate: enable" in lines
    text = " ".join(" ".join(lines).split())
    assert "No pods run here" in text
    assert "cluster Default True" in text
    # The last two lines hold paths of this machine.
    assert [line for line in lines[:-2] if len(line) > 100] == []
    outage = text[text.index("The operator is killed") :]
    shipped, _, refused = outage.partition("An opt-out")
    assert "service.serving.knative.dev/hello configured" in shipped
    assert "if-guard-defaults-is-down" in refused
    assert played.stdout == "service.serving.knative.dev/hello\n"
    assert len(started) == 3
    assert not running(started)
    assert not list(Path(env["TMPDIR"]).iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_demo_that_is_stopped_while_it_starts_leaves_no_process(env, number):
    with subprocess.Popen(DEMO, env=env, stdout=subprocess.DEVNULL) as demo:
        eventually(lambda: len(children(demo)) >= 2)
        started = children(demo)
        demo.send_signal(number)
    assert eventually(lambda: not running(started))


@pytest.mark.parametrize("variable", ["KUBEBUILDER_ASSETS", "KNATIVE_CRDS"])
def test_a_wrong_folder_is_one_line_that_names_the_variable(env, variable):
    result = subprocess.run(DEMO, env=env | {variable: "/nowhere"}, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith(f"guard-defaults: {variable} is /nowhere")
