"""`guard-defaults demo`: a policy and a Service, on a real API server."""

import argparse
import contextlib
import json
import shlex
import signal
from functools import partial

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import APP, RECORD
from guard_defaults.cli import output
from guard_defaults.sandbox.control_plane import ControlPlane
from guard_defaults.sandbox.operator import Operator

POLICY = """\
apiVersion: guard.security.knative.dev/v1alpha1
kind: GuardDefaults
metadata:
  name: cluster
spec:
  mode: Default
  guard:
    enabled: true
    podMonitorInterval: 2s
"""
SERVICE = """\
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: hello
spec:
  template:
    spec:
      containers:
        - image: example.com/hello:1
"""
OPT_OUT = """\
    metadata:
      annotations:
        guard.knative.dev/enabled: "false"
"""

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# Each line is printed at once, even to a pipe, since the next step may take seconds.
_say = partial(print, flush=True)


def main(arguments: argparse.Namespace) -> int:
    for number in _STOP_SIGNALS:
        signal.signal(number, _stop)
    _say("Starting etcd, kube-apiserver and the operator on 127.0.0.1.")
    _say("No pods run here: there is no kubelet, and of Knative only its CRDs.")
    with ControlPlane() as sandbox:
        sandbox.kubectl("create", "namespace", APP)
        operator = Operator(sandbox)
        sandbox.install_knative()
        operator.wait_until_ready()
        _show_defaulting(sandbox, operator)
        _show_outage(sandbox, operator)
        if arguments.keep:
            operator.start()
            operator.wait_until_ready()
            _say("\nThe operator is back, and stays until Ctrl-C. In another terminal:\n")
            _say(f"export KUBECONFIG={sandbox.kubeconfig}")
            _say(f'export PATH="{sandbox.bin}:$PATH"')
            with contextlib.suppress(KeyboardInterrupt):
                signal.pause()
            _say("\nStopping the sandbox.")
    return 0


def _show_defaulting(sandbox: ControlPlane, operator: Operator) -> None:
    show = partial(_show, sandbox)
    show("apply", "-f", "-", stdin=POLICY)
    show("wait", "--for=condition=Ready", "gd/cluster")
    show("apply", "-f", "-", stdin=SERVICE)

    _say("\nThe annotations that its template got:")
    path = "jsonpath={.spec.template.metadata.annotations}"
    for key, value in json.loads(sandbox.kubectl("get", "ksvc", "hello", "-o", path)).items():
        shown = "(JSON that says which policy set each of these)" if key == RECORD else value
        _say(f"  {key}: {shown}")

    matched = "get", "gd", "cluster", "-o", "jsonpath={.status.coverage.matched}"
    operator.process.wait_until(lambda: sandbox.kubectl(*matched) == "1")
    show("get", "gd")
    _say("\nREASON says that the sandbox has no Knative ConfigMaps to check. On a cluster it")
    _say("tells what would keep Guard from running, and the numbers count Services to mend.")


def _show_outage(sandbox: ControlPlane, operator: Operator) -> None:
    show = partial(_show, sandbox)
    _say("\nNow enforce it, and see what an outage of the operator blocks.")
    show("patch", "gd", "cluster", "--type=merge", "-p", '{"spec":{"mode":"Enforce"}}')
    show("wait", "--for=condition=Ready", "gd/cluster")
    operator.process.kill()
    _say("\nThe operator is killed. A fix to a Service that already has its values still ships:")
    show("apply", "-f", "-", stdin=SERVICE.replace("hello:1", "hello:2"))
    _say("\nAn opt-out needs a decision, so it fails until the operator is back:")
    opted_out = SERVICE.replace("  template:\n", f"  template:\n{OPT_OUT}")
    show("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=opted_out, fails=True)


def _show(sandbox: ControlPlane, *command: str, stdin: str = "", fails: bool = False) -> None:
    """Print a kubectl command, run it, and print its answer. `fails` says that it should fail."""
    _say(f"\n$ kubectl {shlex.join(command)}" + (f" <<EOF\n{stdin}EOF" if stdin else ""))
    result = sandbox.run_kubectl(*command, stdin=stdin)
    if bool(result.returncode) != fails:
        raise CannotRunError(f"kubectl {command[0]} did not end as it should: {result.stderr}")
    if fails:
        output.paragraph(" ".join(result.stderr.split()), hanging="  ")
    else:
        _say(result.stdout.rstrip())


def _stop(*_: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
