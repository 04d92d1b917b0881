"""The objects of one namespace, kept current by watches, for the model of Knative's controller."""

import contextlib
import json
import queue
import threading

import pykube
import requests

from tests.support.api import ref

_VERSIONS = {
    "Service": "serving.knative.dev/v1",
    "Configuration": "serving.knative.dev/v1",
    "Route": "serving.knative.dev/v1",
    "Revision": "serving.knative.dev/v1",
    "Deployment": "apps/v1",
}
_WATCH_SECONDS = 10


class NamespaceCache:
    """Only `wait` may be called by several threads at once."""

    def __init__(self, kubeconfig, namespace, stop, with_pods):
        self._kubeconfig, self._namespace, self._stop = kubeconfig, namespace, stop
        self._versions = _VERSIONS | ({"Pod": "v1"} if with_pods else {})
        self._objects = {kind: {} for kind in self._versions}
        self._listed_at = dict.fromkeys(self._versions, 0)
        self._events = queue.SimpleQueue()
        self._news = threading.Event()

    def start(self):
        for kind in self._versions:
            threading.Thread(target=self._watch, args=[kind], daemon=True).start()

    def ref(self, kind, name):
        return ref(kind, name, self._namespace, self._versions[kind])

    def get(self, kind, name):
        return self._objects[kind].get(name)

    def all(self, kind):
        return list(self._objects[kind].values())

    def put(self, obj):
        known = self.get(obj["kind"], obj["metadata"]["name"])
        if not known or _version(known) < _version(obj):
            self._objects[obj["kind"]][obj["metadata"]["name"]] = obj
        return obj

    def drop(self, obj):
        known = self.get(obj["kind"], obj["metadata"]["name"])
        if known and _version(known) <= _version(obj):
            del self._objects[obj["kind"]][obj["metadata"]["name"]]

    def wait(self, seconds):
        """Wait until a watch has news, or for this long."""
        self._news.wait(seconds)
        self._news.clear()

    def take_news(self):
        while not self._events.empty():
            kind, change, obj = self._events.get()
            if _version(obj) > self._listed_at[kind]:
                (self.drop if change == "DELETED" else self.put)(obj)

    def list_again(self, api):
        for kind in self._versions:
            listing = api.call("GET", self._path(kind))
            self._listed_at[kind] = _version(listing)
            typed = {"apiVersion": self._versions[kind], "kind": kind}
            self._objects[kind] = {obj["metadata"]["name"]: obj | typed for obj in listing["items"]}

    def _path(self, kind):
        root = "api" if kind == "Pod" else "apis"
        return f"/{root}/{self._versions[kind]}/namespaces/{self._namespace}/{kind.lower()}s"

    def _watch(self, kind):
        client = pykube.HTTPClient(pykube.KubeConfig.from_file(self._kubeconfig))
        client.session.trust_env = False
        # A watch with no version starts with all that exists.
        version = None
        with client.session as session:
            while not self._stop.is_set():
                query = {"watch": "1", "timeoutSeconds": _WATCH_SECONDS, "resourceVersion": version}
                # A test may stop the API server for a while.
                with (
                    contextlib.suppress(requests.RequestException),
                    session.get(client.url + self._path(kind), params=query, stream=True) as stream,
                ):
                    for line in stream.iter_lines(chunk_size=None) if stream.ok else ():
                        event = json.loads(line)
                        version = event["object"]["metadata"].get("resourceVersion")
                        if event["type"] != "ERROR":
                            self._events.put((kind, event["type"], event["object"]))
                            self._news.set()
                self._stop.wait(0.1)


def _version(obj):
    return int(obj["metadata"]["resourceVersion"])
