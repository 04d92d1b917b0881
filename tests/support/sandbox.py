"""The product's sandbox, with what tests need on top."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys

from guard_defaults.sandbox import binaries
from guard_defaults.sandbox.control_plane import ControlPlane
from guard_defaults.sandbox.operator import Operator
from hack.chart import HELM
from tests.support.api import Api, ref
from tests.support.objects import conditions, policy, service, values
from tests.support.waiting import eventually

KUBERNETES = os.environ.get("TEST_KUBERNETES", binaries.KUBERNETES)

_numbers = itertools.count(1)


class Sandbox(ControlPlane):
    """A control plane with the operator's namespace, and nothing else yet."""

    def __init__(self, flags=()):
        super().__init__(KUBERNETES, flags)

    def __enter__(self):
        super().__enter__()
        self.api = self.client()
        self.api.create(ref("Namespace", "guard-defaults"))
        return self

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
            found = conditions(stored).get(condition)
            assert found, f"no {condition} yet"
            assert found["observedGeneration"] == stored["metadata"]["generation"], found
            assert found["status"] == status, found
            assert reason in (None, found["reason"]), found
            return stored

        return eventually(check, timeout)

    def delete_policies(self, *names):
        """Delete these policies, or all, and wait until the one replica has noticed."""
        stored = [each["metadata"]["name"] for each in self.api.list("GuardDefaults")]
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
        return self.run(binaries.helm(HELM[major]), *arguments, env=home)


@contextlib.contextmanager
def stopped(operator):
    assert operator.process.stop() == 0
    try:
        yield
    finally:
        operator.start()
        operator.wait_until_ready()


def metric(operator, name, **labels):
    """The sum of a replica's samples of this name that have these labels."""
    total = 0.0
    for line in operator.get("/metrics")[1].splitlines():
        if re.match(rf"{name}[{{ ]", line) and all(f'{k}="{v}"' in line for k, v in labels.items()):
            total += float(line.rpartition(" ")[2])
    return total


def leaders(replicas):
    return [each for each in replicas if metric(each, "guard_defaults_leader")]


def log_of(operator):
    """A replica's log. Every line must be JSON."""
    return [json.loads(line) for line in operator.process.log.read_text().splitlines()]
