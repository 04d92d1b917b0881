"""The steady work of a cluster's users, its admin and Knative's controller."""

import copy
import itertools
import threading
import time
from collections import Counter, deque
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.support.api import Refused, ref
from tests.support.objects import (
    ACTIVATE,
    CONTROLLER,
    GUARDED,
    RECORD,
    ROLLOUT,
    annotations,
    owned,
    policy,
    revision,
    service,
)

DEPLOY = "deploy"
DEPTH = 1100
TOOL = "tool-"
"""How the name of a Service that a tool owns begins."""
STAMP = "example.com/policy-version"
EXTRA = "example.com/comes-and-goes"

_MOST_WRITES = 500_000
_MOST_SERVICES = 150


class Failure(NamedTuple):
    """A write that a replica would admit, and that was not stored."""

    write: str
    needs_no_replica: bool
    started: float
    ended: float
    message: str


def needs_no_replica(write):
    """Marks a write that must be stored even while no replica answers."""
    write.needs_no_replica = True
    return write


class Worker(threading.Thread):
    """Calls the method that `next_write` gives, until stopped, and counts each outcome."""

    pause = 0.05
    user = None
    may_be_refused = False

    def __init__(self, sandbox, random):
        super().__init__(daemon=True)
        self.api = sandbox.client(self.user)
        self.random = random
        self.outcomes = Counter()
        self.failures = []
        self.stop = threading.Event()

    def run(self):
        while self.outcomes.total() < _MOST_WRITES and not self.stop.wait(self.pause):
            if write := self.next_write():
                self.outcomes[f"{self.attempt(write)}: {write.__name__}"] += 1

    def attempt(self, write):
        started = time.time()
        try:
            write()
        except (Refused, OSError) as error:
            if self.may_be_refused and "denied the request" in str(error):
                return "refused"
            is_vital = getattr(write, "needs_no_replica", False)
            failure = Failure(write.__name__, is_vital, started, time.time(), str(error))
            self.failures.append(failure)
            return "failed"
        return "stored"


class Knative(Worker):
    """Creates a Revision for each template that it is told of, and tries again until it has."""

    pause = 0.01
    user = CONTROLLER

    def __init__(self, sandbox, random):
        super().__init__(sandbox, random)
        self.waiting = deque()
        """The Services whose template has no Revision yet."""
        self._templates, self._latest = {}, {}

    def notice(self, stored):
        uid, template = stored["metadata"]["uid"], stored["spec"]["template"]
        if self._templates.get(uid) != template:
            self._templates[uid] = copy.deepcopy(template)
            self.waiting.append(copy.deepcopy(stored))

    def next_write(self):
        if not self.waiting:
            return None
        is_settled = RECORD in annotations(self.waiting[0])
        return self.settled_revision if is_settled else self.bare_revision

    @needs_no_replica
    def settled_revision(self):
        self._create_revision()

    def bare_revision(self):
        self._create_revision()

    def _create_revision(self):
        stored = self.waiting.popleft()
        name, namespace = stored["metadata"]["name"], stored["metadata"]["namespace"]
        labels = {f"serving.knative.dev/{kind}": name for kind in ("service", "configuration")}
        # A create that failed may have been stored all the same, so each try has its own name.
        numbered = f"{name}-{self.outcomes.total():06}"
        new = revision(numbered, namespace, annotations=annotations(stored), labels=labels)
        try:
            self.api.create(owned(new, "Configuration", name))
        except (Refused, OSError):
            self.waiting.append(stored)
            self.stop.wait(0.1)
            raise
        # Like Knative's garbage collector, keep the number of Revisions bounded.
        earlier, self._latest[namespace, name] = self._latest.get((namespace, name)), new
        if earlier:
            self.api.delete(earlier)


class Tool(Worker):
    """Deploys Services as Terraform and a parent controller do, which want them stored as sent."""

    pause = 0.2

    def __init__(self, sandbox, random, knative):
        super().__init__(sandbox, random)
        self.knative = knative
        self.namespace = sandbox.namespace()

    def next_write(self):
        return self.random.choice([self.deploy_by_terraform, self.deploy_by_parent])

    def deploy_by_terraform(self):
        self.knative.notice(self.api.apply(self._next_version("terraform"), manager="Terraform"))

    def deploy_by_parent(self):
        self.knative.notice(self.api.apply(owned(self._next_version("child"), "Parent")))

    def _next_version(self, kind):
        name = f"{TOOL}{kind}-{self.random.randrange(10)}"
        return service(name, self.namespace, image=f"example.com/app:{self.outcomes.total()}")


class Team(Worker):
    """Creates Services, and writes to them in the ways that users do."""

    def __init__(self, sandbox, random, knative):
        super().__init__(sandbox, random)
        self.knative = knative
        self.namespace = sandbox.namespace()
        self.names = []
        self.deploys = 0
        self.exports = {}
        self.last_answers = {}
        """Each Service as its last write returned it, which spares a GET before the next."""

    def next_write(self):
        has_room = len(self.names) < _MOST_SERVICES
        if not self.names or (has_room and self.random.random() < 0.2):
            return self.create
        deploys = [self.deploy_by_patch, self.deploy_by_put, self.export_and_roll_out]
        return self.random.choice(
            [*deploys, self.same_again, self.replace_by_export, self.shift_traffic]
        )

    def create(self):
        name = f"app-{self.deploys}"
        self._remember(self.api.create(self._next_version(name), fieldManager=DEPLOY))
        self.names.append(name)

    def _any_service(self):
        name = self.random.choice(self.names)
        # The answer is taken out, since a write that fails may have been stored all the same.
        known = self.last_answers.pop(name, None)
        return known or self.api.get(ref("Service", name, self.namespace))

    def _remember(self, answer):
        self.last_answers[answer["metadata"]["name"]] = answer
        self.knative.notice(answer)

    def _next_version(self, name):
        """Each deploy has an image of its own, which is how the check tells them apart."""
        self.deploys += 1
        return service(name, self.namespace, image=f"example.com/app:{self.deploys}")

    @needs_no_replica
    def deploy_by_patch(self):
        stored = self._any_service()
        self._remember(
            self.api.patch(
                stored, self._next_version(stored["metadata"]["name"]), fieldManager=DEPLOY
            )
        )

    def deploy_by_put(self):
        stored = self._any_service()
        spec = self._next_version(stored["metadata"]["name"])["spec"]
        self._remember(self.api.replace(stored | {"spec": spec}, fieldManager=DEPLOY))

    def same_again(self):
        """As `kubectl replace` does it: the team's own template, without our annotations."""
        stored = self._any_service()
        del stored["spec"]["template"]["metadata"]
        self._remember(self.api.replace(stored))

    def export_and_roll_out(self):
        """Keep a copy of the Service, and then let it take newer defaults than the copy has."""
        stored = self._any_service()
        self.exports[stored["metadata"]["name"]] = stored["spec"]
        request = {ROLLOUT: stored["metadata"]["resourceVersion"]}
        self._remember(self.api.patch(stored, {"metadata": {"annotations": request}}))

    def replace_by_export(self):
        """An export from before a rollout has an older record, and must make no Revision."""
        stored = self._any_service()
        export = self.exports.get(stored["metadata"]["name"], stored["spec"])
        is_same_deploy = export["template"]["spec"] == stored["spec"]["template"]["spec"]
        self._remember(self.api.replace(stored | {"spec": export} if is_same_deploy else stored))

    @needs_no_replica
    def shift_traffic(self):
        stored = self._any_service()
        traffic = [
            {"latestRevision": True, "percent": 100, "tag": f"t{self.random.randrange(999)}"}
        ]
        self._remember(self.api.patch(stored, {"spec": {"traffic": traffic}}))


class Admin(Worker):
    """Changes a Default policy's value each time, and now and then adds or drops a second key."""

    pause = 2
    version = 0

    def next_write(self):
        return self.policy_change

    @needs_no_replica
    def policy_change(self):
        self.version += 1
        annotations = {STAMP: str(self.version)}
        if self.version % 10 >= 5:
            annotations[EXTRA] = "here"
        self.api.apply(policy("stamp", templateAnnotations=annotations))


class Tenant(Worker):
    """Stores the objects that are hardest to read, in a namespace of its own."""

    pause = 5
    may_be_refused = True

    def __init__(self, sandbox, random):
        super().__init__(sandbox, random)
        self.namespace = sandbox.namespace()
        self.steps = itertools.cycle([self.deep_service, self.deep_namespace, self.many_spellings])
        self.deploys = itertools.count()

    def next_write(self):
        return next(self.steps)

    def deep_service(self):
        self._deepen(self.api.create(service(f"deep-{next(self.deploys)}", self.namespace)))

    def deep_namespace(self):
        self._deepen(ref("Namespace", self.namespace))

    def many_spellings(self):
        own = GUARDED | {f"{ACTIVATE}-{number}": "enable" for number in range(1500)}
        self.api.create(service(f"loud-{next(self.deploys)}", self.namespace, annotations=own))

    def _deepen(self, obj):
        fields = {}
        for _ in range(DEPTH):
            fields = {"f:a": fields}
        entry = {"manager": "tenant", "operation": "Update", "fieldsType": "FieldsV1"}
        entry |= {"apiVersion": obj["apiVersion"], "fieldsV1": fields}
        self.api.patch(obj, [{"op": "add", "path": "/metadata/managedFields", "value": [entry]}])


class Exempted(Worker):
    """Gets an exemption of a few seconds for one name, and goes on opting out past its end."""

    pause = 1
    may_be_refused = True

    def __init__(self, sandbox, random):
        super().__init__(sandbox, random)
        self.namespace = sandbox.namespace()
        self.count = -1

    @property
    def service_name(self):
        return f"free-{self.count // 10}"

    def next_write(self):
        self.count += 1
        return self.opt_out if self.count % 10 else self.exemption

    @needs_no_replica
    def exemption(self):
        expires = f"{datetime.now(UTC) + timedelta(seconds=7):%Y-%m-%dT%H:%M:%SZ}"
        names = [f"{self.namespace}/{self.service_name}"]
        self.api.apply(policy("free", mode="Exempt", workloads=names, expires=expires))

    def opt_out(self):
        own, image = {ACTIVATE: "disable"}, f"example.com/app:{self.count}"
        self.api.apply(service(self.service_name, self.namespace, annotations=own, image=image))
