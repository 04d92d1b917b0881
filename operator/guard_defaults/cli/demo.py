"""`guard-defaults demo`: a policy and a Service, on a real API server."""

import argparse
import json
import shlex
import signal
import sys
import textwrap
import time
from functools import partial

from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import APP
from guard_defaults.api.qpoptions import GUARD_ACTIVATE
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


def main(arguments: argparse.Namespace) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _stop)
    _say("Starting etcd, kube-apiserver and the operator on 127.0.0.1.")
    _say("No pods run here: there is no kubelet, and of Knative only its CRDs.")
    with ControlPlane() as sandbox:
        sandbox.kubectl("create", "namespace", APP)
        operator = Operator(sandbox, ["--native-policies=true"])
        sandbox.install_knative()
        operator.wait_until_ready()
        _tour(sandbox, operator)
        _outage(sandbox, operator)
        if arguments.keep:
            operator.start()
            operator.wait_until_ready()
            _say(
                "\nThe operator is back. The sandbox stays up until Ctrl-C. In another terminal:\n"
            )
            _say(f"export KUBECONFIG={sandbox.kubeconfig}")
            _say(f'export PATH="{sandbox.bin}:$PATH"')
            _wait_for_interrupt()
    return 0


def _tour(sandbox: ControlPlane, operator: Operator) -> None:
    show = partial(_show, sandbox)
    show("apply", "-f", "-", stdin=POLICY)
    show("wait", "--for=condition=Ready", "gd/cluster")
    show("apply", "-f", "-", stdin=SERVICE)

    _say("\nThe annotations that its template got:")
    path = "jsonpath={.spec.template.metadata.annotations}"
    for key, value in json.loads(sandbox.kubectl("get", "ksvc", "hello", "-o", path)).items():
        _say(f"  {key}: {value}")

    matched = "get", "gd", "cluster", "-o", "jsonpath={.status.coverage.matched}"
    operator.process.wait_until(lambda: sandbox.kubectl(*matched) == "1")
    show("get", "gd")
    note = (
        "PREREQUISITES is Unknown because the sandbox has no Knative ConfigMaps to check. "
        "On a cluster it tells whether Guard would really run."
    )
    _say(f"\n{textwrap.fill(note, 80)}")


def _outage(sandbox: ControlPlane, operator: Operator) -> None:
    show = partial(_show, sandbox)
    _say("\nNow enforce it, and see what an outage of the operator blocks.")
    show(
        "patch", "gd", "cluster", "--type=merge", "-p", '{"spec":{"mode":"Enforce","strict":true}}'
    )
    show("wait", "--for=condition=OutageSafe", "gd/cluster")
    operator.process.kill()
    _say("\nThe operator is killed. A new image still ships:")
    show("apply", "-f", "-", stdin=SERVICE.replace("hello:1", "hello:2"))
    _say("\nAn opt-out is still refused, by the API server itself:")
    opt_out = (
        "template:\n    metadata:\n      annotations:\n        " + f"{GUARD_ACTIVATE}: disable"
    )
    manifest = SERVICE.replace("template:", opt_out).replace("name: hello", "name: sneaky")
    show("apply", "-f", "-", stdin=manifest, fails=True)


def _show(sandbox: ControlPlane, *command: str, stdin: str = "", fails: bool = False) -> None:
    _say(f"\n$ kubectl {shlex.join(command)}" + (f" <<EOF\n{stdin}EOF" if stdin else ""))
    result = sandbox.run_kubectl(*command, stdin=stdin)
    if bool(result.returncode) != fails:
        raise CannotRunError(f"kubectl {command[0]} did not end as it should: {result.stderr}")
    _say((result.stderr if fails else result.stdout).rstrip())


def _wait_for_interrupt() -> None:
    try:
        while True:
            time.sleep(3600)
    except KeyboardInterrupt:
        _say("\nStopping the sandbox.")


def _stop(*_: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _say(text: str) -> None:
    print(text)
    sys.stdout.flush()
