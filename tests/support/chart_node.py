"""A node for a release's pods, so that `helm --wait` and a rolling update run as on a cluster.

with Release(sandbox) as release, Node(release):
    release.install("--wait")
"""

import threading
from datetime import UTC, datetime

from tests.support.api import attempt
from tests.support.chart import Pod, start_controllers


class Node:
    """Kubernetes' own controllers make the Deployment's pods, and a thread is their kubelet.

    `images` gives the environment that stands for each image tag. Any other tag is this checkout.
    """

    def __init__(self, release, *other_controllers, images=None):
        self.is_down = False
        """While this is true, no pod runs."""
        self._release = release
        self._controllers = "deployment-controller", "replicaset-controller", *other_controllers
        self._images = images or {}
        self._api = release.sandbox.client()
        self._running = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._manager = start_controllers(self._release.sandbox, *self._controllers)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._manager.kill()
        self._release.kill_pods()
        for kind in ("ReplicaSet", "Pod"):
            for obj in self._stored(kind):
                attempt(self._api.delete, obj)

    def _stored(self, kind):
        version = {"apiVersion": "v1" if kind == "Pod" else "apps/v1", "kind": kind}
        return [obj | version for obj in self._api.list(kind, self._release.namespace)]

    def _run(self):
        while not self._stop.wait(0.2):
            stored = {obj["metadata"]["uid"]: obj for obj in self._stored("Pod")}
            wanted = set() if self.is_down else stored.keys()
            for uid in self._running.keys() - wanted:
                self._running.pop(uid).process.popen.terminate()
            for uid, obj in stored.items():
                if uid in wanted and uid not in self._running:
                    self._running[uid] = self._start(obj)
                self._report(obj, self._release.serves(self._running.get(uid)))

    def _start(self, obj):
        (container,) = obj["spec"]["containers"]
        env = self._images.get(container["image"].rpartition(":")[2])
        workload = {"metadata": obj["metadata"], "spec": {"template": obj}}
        return self._release.add(Pod(self._release.sandbox, workload, env))

    def _report(self, obj, is_ready):
        reported = {each["type"]: each["status"] for each in obj["status"].get("conditions", ())}
        if reported.get("Ready") != str(is_ready):
            now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}
            status = {"phase": "Running", "conditions": [ready]}
            # The pod may have been deleted since the list.
            attempt(self._api.patch, obj, {"status": status}, "/status")
