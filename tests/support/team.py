"""A namespace with Services, as the tests of `report` and `rollout` use it."""

import json
import os
import subprocess
import sys

from hack.chart import render
from tests.support.api import ref
from tests.support.command import run
from tests.support.objects import ACTIVATE, RECORD, service
from tests.support.pods import Pods
from tests.support.waiting import eventually

DIGEST = f"example.com/app@sha256:{'a' * 64}"


class Team:
    """Deploys Services in one namespace, and runs the commands there."""

    def __init__(self, cluster, namespace, serving):
        self.cluster, self.namespace, self.serving = cluster, namespace, serving

    def deploy(self, *names, **fields):
        for name in names:
            self.serving.deploy(service(name, self.namespace, **{"image": DIGEST} | fields))

    def get(self, name):
        return self.cluster.api.get(ref("Service", name, self.namespace))

    def patch(self, name, patch):
        self.cluster.api.patch(self.get(name), patch)
        self.serving.settled(name)

    def pin(self, name, percent):
        """Give the Service's first Revision this share of the traffic, and the latest the rest."""
        old = {"revisionName": f"{name}-00001", "latestRevision": False, "percent": percent}
        new = {"latestRevision": True, "percent": 100 - percent}
        self.patch(name, {"spec": {"traffic": [old, new]}})

    def traffic(self, name):
        targets = self.serving.settled(name)["status"]["traffic"]
        return {target["revisionName"]: target["percent"] for target in targets}

    def member(self, rules):
        """A user who has these rights in the namespace, and the chart's view role."""
        api, user = self.cluster.api, f"member-of-{self.namespace}"
        view = render()["ClusterRole/guard-defaults-view"]
        own = ref("ClusterRole", user) | {"rules": rules}
        for role, kind, namespace in [
            (view, "ClusterRoleBinding", None),
            (own, "RoleBinding", self.namespace),
        ]:
            name = api.apply(role)["metadata"]["name"]
            binding = ref(kind, user, namespace, role["apiVersion"])
            binding["roleRef"] = {"kind": "ClusterRole", "name": name}
            api.create(binding | {"subjects": [{"kind": "User", "name": user}]})
        can = "auth", "can-i", "list", "ksvc", "-n", self.namespace, "--as", user
        eventually(lambda: self.cluster.run_kubectl(*can).returncode == 0)
        return user

    def pods_with_guard(self, fate, *revisions):
        """Say what becomes of the pods that activate Guard: those of these Revisions, or all."""

        def pods(revision):
            metadata = revision["metadata"]
            is_meant = not revisions or metadata["name"] in revisions
            return fate if is_meant and ACTIVATE in metadata.get("annotations", {}) else Pods.RUN

        self.serving.pods = pods

    def values(self, revision):
        """The Revision's annotations, without the record and Knative's own."""
        annotations = self.serving.revision(revision)["metadata"].get("annotations", {})
        others = RECORD, "serving.knative.dev/"
        return {key: value for key, value in annotations.items() if not key.startswith(others)}

    def run(self, *arguments, stdin=b""):
        return run(*arguments, "-n", self.namespace, stdin=stdin, cluster=self.cluster)

    def rollout(self, *flags):
        """The exit code, and each Revision's result followed by its reasons."""
        ran = self.run("rollout", "--yes", "-o", "json", *flags)
        assert ran.code != 2, ran.err
        return ran.code, results_in(ran.out)

    def start(self, *flags, stdin=None, stdout=subprocess.PIPE):
        """Start a rollout in a process of its own, which can get a signal or a terminal."""
        command = [sys.executable, "-m", "guard_defaults", "rollout", "-n", self.namespace, *flags]
        pipes = {"stdin": stdin, "stdout": stdout, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            command, env=self.cluster.env | {"TERM": "xterm"}, text=True, **pipes
        )

    def answer(self, answer, meanwhile=lambda: None):
        """Run a rollout on a terminal, and do something while it waits for the answer."""
        ours, theirs = os.openpty()
        with self.start("-o", "json", stdin=theirs) as process:
            try:
                while process.stderr.read(1) not in ("?", ""):
                    pass
                meanwhile()
            finally:
                os.write(ours, f"{answer}\n".encode())
            out, _ = process.communicate(timeout=60)
        os.close(ours)
        os.close(theirs)
        return results_in(out)


def results_in(text):
    items = json.loads(text)["items"]
    return {item["revision"]: " ".join([item["result"], *item["reasons"]]) for item in items}
