"""A node for a release's pods, so that `helm --wait` and a rolling update run as on a cluster.

start_controllers(sandbox, *DEPLOYMENT_CONTROLLERS)
with Release(sandbox) as release, Node(release):
    release.install("--wait")
"""

import threading
from datetime import UTC, datetime

from tests.support.api import attempt, ref
from tests.support.chart import Pod

DEPLOYMENT_CONTROLLERS = "deployment-controller", "replicaset-controller"


class Node:
    """A thread that is the kubelet of the pods which Kubernetes' own controllers make.

    `images` gives the environment that stands for each image tag. Any other tag is this checkout.
    """

    def __init__(self, release, images=None):
        self.is_down = False
        """While this is true, no pod runs."""
        self._release = release
        self._images = images or {}
        self._api = release.sandbox.client()
        self._running = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._release.kill_pods()

    def _run(self):
        while not self._stop.wait(0.2):
            listed = self._api.list("Pod", self._release.namespace)
            stored = {obj["metadata"]["uid"]: obj for obj in listed}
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
            pod = ref("Pod", obj["metadata"]["name"], self._release.namespace)
            # The pod may have been deleted since the list.
            attempt(self._api.patch, pod, {"status": status}, "/status")
