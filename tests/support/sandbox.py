"""The product's sandbox, with what tests need on top."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys

from guard_defaults.sandbox import binaries
from guard_defaults.sandbox.control_plane import ControlPlane
from guard_defaults.sandbox.operator import Operator
from hack.chart import helm_program
from tests.support.api import Api, ref
from tests.support.objects import conditions, policy, service, values
from tests.support.waiting import eventually

KUBERNETES = os.environ.get("TEST_KUBERNETES", binaries.KUBERNETES)

_numbers = itertools.count(1)


class Sandbox(ControlPlane):
    """A control plane with the operator's namespace, and nothing else yet."""

    def __init__(self, flags=()):
        super().__init__(KUBERNETES, flags)
        self.etcd = None

    def __enter__(self):
        super().__enter__()
        self.api = self.client()
        self.api.create(ref("Namespace", "guard-defaults"))
        return self

    def spawn(self, name, command, env=None):
        process = super().spawn(name, command, env)
        if name == "etcd":
            self.etcd, self._etcd_command = process, command
        return process

    def back_up_etcd(self):
        """A snapshot's file, for `restore_etcd`."""
        file = self.folder / f"snapshot-{next(_numbers)}"
        self._etcdctl(f"--endpoints={self._etcd_url}", "snapshot", "save", file)
        return file

    def restore_etcd(self, snapshot):
        """Restore as Kubernetes' manual does, without etcd's option to raise the revision."""
        self.api_server.kill()
        self.etcd.kill()
        shutil.rmtree(self.folder / "etcd")
        shared = "--data-dir=", "--initial-"
        flags = [flag for flag in map(str, self._etcd_command) if flag.startswith(shared)]
        self._etcdctl("snapshot", "restore", snapshot, *flags)
        self.spawn("etcd", self._etcd_command)
        self.start_api_server()

    def _etcdctl(self, *arguments):
        result = self.run(self.bin / "etcdctl", *arguments)
        assert result.returncode == 0, result.stderr

    def client(self, user=None):
        """A new client with full rights, as this user or as `admin`."""
        return Api(self.kubeconfig, user)

    def operator(self, *flags, env=None):
        """A replica that is ready."""
        operator = Operator(self, flags, env)
        operator.wait_until_ready()
        return operator

    def namespace(self, labels=None):
        name = f"team-{next(_numbers)}"
        namespace = ref("Namespace", name)
        namespace["metadata"]["labels"] = labels or {}
        self.api.create(namespace)
        return name

    def set_policy(self, name="cluster", **spec):
        """Create or replace a policy, and wait until it is Ready."""
        self.api.apply(policy(name, **spec))
        return self.wait_for(name, "Ready", "True")

    def wait_for(self, name, condition, status, reason=None, timeout=60):
        """The policy, once this condition is so for its current generation."""

        def check():
            stored = self.api.get(ref("GuardDefaults", name))
            actual = conditions(stored).get(condition)
            assert actual, f"no {condition} yet"
            assert actual["observedGeneration"] == stored["metadata"]["generation"], actual
            assert actual["status"] == status, actual
            assert reason in (None, actual["reason"]), actual
            return stored

        return eventually(check, timeout)

    def delete_policies(self, *names):
        """Delete these policies, or all, and wait until the one replica has noticed."""
        stored = [obj["metadata"]["name"] for obj in self.api.list("GuardDefaults")]
        for name in names or stored:
            self.api.delete(ref("GuardDefaults", name))
        if stored:
            # Events come in order, so once a later policy is Ready, the deletes are in effect.
            nothing = {"matchLabels": {"matches": "nothing"}}
            self.api.delete(self.set_policy("barrier", mode="Exempt", objectSelector=nothing))

    def defaults(self, namespace="default", **fields):
        """The annotations that a new Service would get now."""
        return values(self.api.create(service("dry-run", namespace, **fields), dryRun="All"))

    def run(self, *command, stdin="", env=None, **options):
        return subprocess.run(
            command,
            input=stdin,
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )

    def cli(self, *arguments, **options):
        return self.run(sys.executable, "-m", "guard_defaults", *arguments, **options)

    def helm(self, major, *arguments):
        home = {f"HELM_{x}_HOME": str(self.folder / "helm") for x in ("CACHE", "CONFIG", "DATA")}
        return self.run(helm_program(major), *arguments, env=home)


@contextlib.contextmanager
def running(sandbox, *flags, env=None):
    """A ready replica, which is stopped at the end of the block."""
    operator = sandbox.operator(*flags, env=env)
    try:
        yield operator
    finally:
        operator.process.stop()


@contextlib.contextmanager
def stopped(operator):
    """Within this block the replica is stopped. Afterwards it is ready again."""
    assert operator.process.stop() == 0
    try:
        yield
    finally:
        operator.start()
        operator.wait_until_ready()


@contextlib.contextmanager
def hung(replicas):
    """Within this block the replicas are frozen, with their connections open."""
    for replica in replicas:
        replica.process.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for replica in replicas:
            replica.process.popen.send_signal(signal.SIGCONT)


def restart(operator):
    with stopped(operator):
        pass


def metric(operator, name, **labels):
    """The sum of a replica's samples of this name that have these labels."""
    total = 0.0
    for line in operator.get("/metrics")[1].splitlines():
        if re.match(rf"{name}[{{ ]", line) and all(f'{k}="{v}"' in line for k, v in labels.items()):
            total += float(line.rpartition(" ")[2])
    return total


def leaders(replicas):
    return [replica for replica in replicas if metric(replica, "guard_defaults_leader")]


def log_of(operator):
    """A replica's log. Every line must be JSON."""
    return [json.loads(line) for line in operator.process.log.read_text().splitlines()]
