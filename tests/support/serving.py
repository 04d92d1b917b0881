"""A model of Knative's controller, which writes through the API server as Knative's own account.

A Service gets a Configuration and a Route. A Configuration gets a Revision for each generation, and
a Revision gets a Deployment. The model also plays Kubernetes' Deployment controller and garbage
collector for what it made, so there are no Pod objects. A test that runs Kubernetes' own Deployment
and ReplicaSet controllers says `real_pods=True`, and the model plays the kubelet instead.
"""

import contextlib
import threading
import time

import requests

from tests.support import pods
from tests.support.api import Refused, ref
from tests.support.namespace_cache import NamespaceCache
from tests.support.objects import CONTROLLER, LAST_MODIFIER, conditions, owned
from tests.support.pods import SERVING, Pods
from tests.support.waiting import eventually

_ROUTES, _ROUTING_STATE = f"{SERVING}/routes", f"{SERVING}/routingState"
_GENERATION = f"{SERVING}/configurationGeneration"
_NOT_PASSED_ON = "kubectl.kubernetes.io/last-applied-configuration"
_RETRY_SECONDS = 0.5


class Serving:
    """Reconciles one namespace in a thread, for as long as its `with` block lasts.

    A test may change the public attributes at any time.
    """

    def __init__(self, sandbox, namespace, real_pods=False):
        self.pods = lambda revision: Pods.RUN
        """What becomes of the pods that are made from a Revision, as it is stored now."""
        self.idle = set()
        """The Revisions that are scaled to zero. So is each Ready one that no Route leads to."""
        self._namespace, self._real_pods = namespace, real_pods
        # A client is for one thread at a time: the first is used under the lock.
        self._controller, self._user = sandbox.client(CONTROLLER), sandbox.client()
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._cache = NamespaceCache(sandbox.kubeconfig, namespace, self._stop, real_pods)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._writes = 0
        # The UID of each object that the model made.
        self._made = set()
        # By name: when the API server last refused to create a Revision, and its words.
        self._refusals = {}

    def __enter__(self):
        if self._real_pods:
            self._user.apply(ref("ServiceAccount", "default", self._namespace))
        self._cache.list_again(self._controller)
        self._cache.start()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def deploy(self, obj):
        """Apply a Service, Configuration or Route, and return it once it is settled."""
        self._user.apply(obj)
        return self.settled(obj["metadata"]["name"], obj["kind"])

    def settled(self, name, kind="Service"):
        """The object, once its status is about its present spec."""

        def check():
            self.catch_up()
            obj = self._user.get(self._cache.ref(kind, name))
            assert conditions(obj)
            assert obj["status"]["observedGeneration"] == obj["metadata"]["generation"]
            assert not self._real_pods or conditions(obj)["Ready"]["status"] != "Unknown"
            return obj

        return eventually(check)

    def catch_up(self):
        """Act on all that has been written so far, until nothing is left to do."""
        with self._lock:
            self._cache.list_again(self._controller)
            while self._reconcile():
                pass

    @contextlib.contextmanager
    def paused(self):
        """Within this block Knative's controller does nothing. Do not call `settled` in it."""
        with self._lock:
            yield

    def revisions(self):
        return [obj["metadata"]["name"] for obj in self._user.list("Revision", self._namespace)]

    def revision(self, name):
        return self._user.get(self._cache.ref("Revision", name))

    def deployment(self, revision_name):
        return self._user.get(self._cache.ref("Deployment", f"{revision_name}-deployment"))

    def _run(self):
        while not self._stop.is_set():
            # A pass with no news makes no request. It notices a change of the public attributes.
            self._cache.wait(0.2)
            with self._lock, contextlib.suppress(requests.ConnectionError):
                self._cache.take_news()
                self._reconcile()

    def _reconcile(self):
        """One pass over every object. Returns whether it wrote anything."""
        before = self._writes
        self._for_each("Service", self._make_configuration_and_route)
        self._for_each("Configuration", self._make_revision)
        self._for_each("Revision", self._run_pods, self._routes_by_revision())
        if self._real_pods:
            self._for_each("Pod", self._start_pod)
        self._for_each("Configuration", self._report_on_configuration)
        self._for_each("Route", self._route_traffic)
        self._for_each("Revision", self._label, self._routes_by_revision())
        self._for_each("Service", self._report_on_service)
        for kind in ("Configuration", "Route", "Revision", "Deployment"):
            self._for_each(kind, self._collect)
        return self._writes != before

    def _for_each(self, kind, step, *arguments):
        for obj in self._cache.all(kind):
            # Whatever the API server refuses is tried again in a later pass.
            with contextlib.suppress(Refused):
                step(obj, *arguments)

    def _make_configuration_and_route(self, service):
        name, metadata = service["metadata"]["name"], service["metadata"]
        labels = metadata.get("labels", {}) | {f"{SERVING}/service": name}
        annotations = dict(metadata.get("annotations", {}))
        annotations.pop(_NOT_PASSED_ON, None)
        self._keep(
            "Configuration",
            service,
            {
                "labels": labels | {f"{SERVING}/serviceUID": metadata["uid"]},
                "annotations": annotations | {_ROUTES: name},
            },
            {"template": service["spec"]["template"]},
        )
        latest = {"configurationName": name, "latestRevision": True}
        traffic = [
            target if target.get("revisionName") else target | latest
            for target in service["spec"].get("traffic") or [{"percent": 100}]
        ]
        self._keep(
            "Route", service, {"labels": labels, "annotations": annotations}, {"traffic": traffic}
        )

    def _make_revision(self, configuration):
        metadata, template = configuration["metadata"], configuration["spec"]["template"]
        name = _revision_name(configuration)
        refused_at, _ = self._refusals.get(name, (0, ""))
        if self._latest_revision(configuration) or time.monotonic() < refused_at + _RETRY_SECONDS:
            return
        written = template.get("metadata") or {}
        inherited = f"{SERVING}/service", f"{SERVING}/serviceUID"
        labels = (written.get("labels") or {}) | {
            **{key: value for key, value in metadata.get("labels", {}).items() if key in inherited},
            f"{SERVING}/configuration": metadata["name"],
            f"{SERVING}/configurationUID": metadata["uid"],
            _GENERATION: str(metadata["generation"]),
            _ROUTING_STATE: "pending",
        }
        annotations = dict(written.get("annotations") or {})
        if modifier := metadata.get("annotations", {}).get(LAST_MODIFIER):
            annotations[f"{SERVING}/creator"] = modifier
        if routes := metadata.get("annotations", {}).get(_ROUTES):
            annotations[_ROUTES], labels[_ROUTING_STATE] = routes, "active"
        try:
            given = {"labels": labels, "annotations": annotations}
            self._create("Revision", name, configuration, given, template["spec"])
        except Refused as refusal:
            self._refusals[name] = time.monotonic(), refusal.message

    def _latest_revision(self, configuration):
        """The Revision that has the template's name, or else the Configuration's generation."""
        if name := (configuration["spec"]["template"].get("metadata") or {}).get("name"):
            return self._cache.get("Revision", name)
        generation = configuration["metadata"]["generation"]
        return self._revisions_by_generation(configuration).get(generation)

    def _revisions_by_generation(self, configuration):
        return {
            int(labels[_GENERATION]): revision
            for revision in self._cache.all("Revision")
            if _GENERATION in (labels := revision["metadata"].get("labels", {}))
            and labels.get(f"{SERVING}/configuration") == configuration["metadata"]["name"]
        }

    def _run_pods(self, revision, routed):
        name = revision["metadata"]["name"]
        is_idle = name in self.idle or (_is_ready(revision) and name not in routed)
        stored = self._cache.get("Deployment", f"{name}-deployment")
        metadata, spec = pods.deployment_for(revision, 0 if is_idle else 1, stored)
        deployment = self._keep("Deployment", revision, metadata, spec, f"{name}-deployment")
        fate = self.pods(revision)
        if not self._real_pods:
            deployment = self._report(deployment, pods.deployment_status(deployment, fate))
        self._report(revision, pods.revision_status(revision, deployment, fate))

    def _start_pod(self, pod):
        """A pod stands for its Revision as that was when the pod was made."""
        name = pod["metadata"].get("labels", {}).get(f"{SERVING}/revision")
        as_revision = {"metadata": {"annotations": {}} | pod["metadata"] | {"name": name}}
        if name and not _is_ready(pod) and self.pods(as_revision) is Pods.RUN:
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            self._wrote(self._controller.patch(pod, {"status": status}, "/status"))

    def _report_on_configuration(self, configuration):
        status = dict(configuration.get("status", {}))
        if latest := self._latest_revision(configuration):
            name = status["latestCreatedRevisionName"] = latest["metadata"]["name"]
            ready = conditions(latest).get("Ready", {"status": "Unknown"})
            state, message = ready["status"], ready.get("message")
            older = sorted(self._revisions_by_generation(configuration).items(), reverse=True)
            if _is_ready(latest):
                status["latestReadyRevisionName"] = name
            elif not self._cache.get("Revision", status.get("latestReadyRevisionName")):
                for _, revision in older:
                    if _is_ready(revision):
                        status["latestReadyRevisionName"] = revision["metadata"]["name"]
                        break
        else:
            _, refusal = self._refusals.get(_revision_name(configuration), (0, ""))
            state, message = "False", f"Revision creation failed with message: {refusal}."
        why = {"reason": "RevisionFailed", "message": message} if state == "False" else {}
        status["conditions"] = [{"type": "Ready", "status": state, **why}]
        self._report(configuration, status)

    def _route_traffic(self, route):
        if not (targets := route.get("spec", {}).get("traffic")):
            return
        traffic = []
        for target in targets:
            name = target.get("revisionName") or self._status_of(target, "latestReadyRevisionName")
            revision = self._cache.get("Revision", name)
            if not (revision and _is_ready(revision)):
                # While any target is not Ready, the traffic stays where it is.
                state = "False" if revision else "Unknown"
                failed = [{"type": "Ready", "status": state, "reason": "RevisionMissing"}]
                self._report(route, route.get("status", {}) | {"conditions": failed})
                return
            kept = {key: target[key] for key in ("percent", "tag") if key in target}
            found = {"revisionName": name, "latestRevision": not target.get("revisionName")}
            traffic.append({"percent": 0} | kept | found)
        self._report(
            route, {"conditions": [{"type": "Ready", "status": "True"}], "traffic": traffic}
        )

    def _status_of(self, target, field):
        """A field of the status of the Configuration that a traffic target follows."""
        configuration = self._cache.get("Configuration", target.get("configurationName")) or {}
        return configuration.get("status", {}).get(field)

    def _routes_by_revision(self):
        """The names of the Routes that lead to each Revision, or will once it is Ready."""
        routes = {}
        for route in self._cache.all("Route"):
            for target in _traffic(route, "spec") + _traffic(route, "status"):
                followed = self._cache.get("Configuration", target.get("configurationName"))
                name = _revision_name(followed) if followed else target.get("revisionName")
                routes.setdefault(name, set()).add(route["metadata"]["name"])
        return routes

    def _label(self, revision, routed):
        metadata = revision["metadata"]
        routes = ",".join(sorted(routed.get(metadata["name"], ()))) or None
        if routes != metadata.get("annotations", {}).get(_ROUTES):
            labels = {_ROUTING_STATE: "active" if routes else "reserve"}
            patch = {"metadata": {"labels": labels, "annotations": {_ROUTES: routes}}}
            self._wrote(self._controller.patch(revision, patch))

    def _report_on_service(self, service):
        name = service["metadata"]["name"]
        parts = [self._cache.get(kind, name) for kind in ("Configuration", "Route")]
        if not all(part and _is_observed(part) for part in parts):
            return
        configuration, route = parts
        if not _same_template(configuration["spec"]["template"], service["spec"]["template"]):
            return
        configured, routed = (conditions(part)["Ready"] for part in parts)
        ready = routed if configured["status"] == "True" else configured
        found = [configured | {"type": "ConfigurationsReady"}, ready]
        found += [routed | {"type": "RoutesReady"}]
        self._report(service, configuration["status"] | route["status"] | {"conditions": found})

    def _collect(self, obj):
        """Delete an object that the model made, once its owner is gone."""
        owners = obj["metadata"].get("ownerReferences", [])
        if owners and obj["metadata"]["uid"] in self._made:
            owner = self._cache.get(owners[0]["kind"], owners[0]["name"])
            if not owner or owner["metadata"]["uid"] != owners[0]["uid"]:
                self._cache.drop(obj)
                self._controller.delete(obj)
                self._writes += 1

    def _keep(self, kind, owner, metadata, spec, name=None):
        """Create the owner's object of this kind, or put right what differs in it."""
        name = name or owner["metadata"]["name"]
        stored = self._cache.get(kind, name)
        if not stored:
            return self._create(kind, name, owner, metadata, spec)
        owners = [each["uid"] for each in stored["metadata"].get("ownerReferences", [])]
        if owner["metadata"]["uid"] not in owners:
            raise Refused(409, f"There is an existing {kind} {name} that we do not own.")
        same_metadata = all(stored["metadata"].get(k, {}) == v for k, v in metadata.items())
        if same_metadata and _same_spec(kind, stored["spec"], spec):
            return stored
        wanted = stored | {"metadata": stored["metadata"] | metadata, "spec": spec}
        return self._wrote(self._controller.replace(wanted), stored)

    def _create(self, kind, name, owner, metadata, spec):
        obj = self._cache.ref(kind, name) | {"spec": spec}
        obj["metadata"] |= metadata
        obj = owned(obj, owner["kind"], owner["metadata"]["name"], owner["metadata"]["uid"])
        created = self._wrote(self._controller.create(obj))
        self._made.add(created["metadata"]["uid"])
        return created

    def _report(self, obj, status):
        status = status | {"observedGeneration": obj["metadata"]["generation"]}
        if status == obj.get("status"):
            return obj
        return self._wrote(self._controller.replace(obj | {"status": status}, "/status"), obj)

    def _wrote(self, stored, before=None):
        """Note the result of a write. One that the API server made nothing of does not count."""
        self._writes += stored != before
        return self._cache.put(stored)


def _revision_name(configuration):
    """The name of the Revision for the Configuration's present generation."""
    metadata, template = configuration["metadata"], configuration["spec"]["template"]
    given = (template.get("metadata") or {}).get("name")
    return given or f"{metadata['name']}-{metadata['generation']:05}"


def _same_spec(kind, stored, wanted):
    if kind == "Deployment":
        # The API server fills in much of a Deployment's spec.
        same_pods = _same_metadata(stored["template"], wanted["template"])
        return same_pods and stored["replicas"] == wanted["replicas"]
    if kind == "Configuration":
        return _same_template(stored["template"], wanted["template"])
    return stored == wanted


def _same_template(one, other):
    return one["spec"] == other["spec"] and _same_metadata(one, other)


def _same_metadata(one, other):
    """Go's types do not tell what is empty from what is absent."""
    first, second = (
        {k: v for k, v in (each.get("metadata") or {}).items() if v} for each in (one, other)
    )
    return first == second


def _traffic(route, part):
    return route.get(part, {}).get("traffic") or []


def _is_observed(obj):
    return obj.get("status", {}).get("observedGeneration") == obj["metadata"]["generation"]


def _is_ready(obj):
    return conditions(obj).get("Ready", {}).get("status") == "True"
