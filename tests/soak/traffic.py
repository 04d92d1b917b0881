"""The steady work of a cluster's users and its admin."""

import itertools
import re
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.support.api import Refused, ref
from tests.support.objects import ACTIVATE, GUARDED, policy, service

DEPLOY = "deploy"
DEPTH = 1100
STAMP = "example.com/policy-version"

_MOST_WRITES = 500_000
_MOST_SERVICES = 150


class Worker(threading.Thread):
    """Repeats `step` until stopped, and counts each outcome."""

    pause = 0.05

    def __init__(self, sandbox, random):
        super().__init__(daemon=True)
        self.api = sandbox.client()
        self.random = random
        self.outcomes = Counter()
        self.stop = threading.Event()

    def run(self):
        while self.outcomes.total() < _MOST_WRITES and not self.stop.wait(self.pause):
            self.outcomes[self.attempt()] += 1

    def attempt(self):
        try:
            return f"stored: {self.step()}"
        except Refused as refusal:
            return _cause(refusal)
        except OSError:
            return "failed: the API server was down"


class Team(Worker):
    def __init__(self, sandbox, random):
        super().__init__(sandbox, random)
        self.namespace = sandbox.namespace()
        self.names = []
        self.deploys = 0

    def step(self):
        steps = [self.deploy_by_patch, self.deploy_by_put, self.same_again, self.shift_traffic]
        room = len(self.names) < _MOST_SERVICES
        if not self.names or (room and self.random.random() < 0.2):
            name = f"app-{self.deploys}"
            self.api.create(self._next_version(name), fieldManager=DEPLOY)
            self.names.append(name)
            return "create"
        step = self.random.choice(steps)
        step(self.api.get(ref("Service", self.random.choice(self.names), self.namespace)))
        return step.__name__.replace("_", " ")

    def _next_version(self, name):
        """Each deploy has an image of its own, which is how the check tells them apart."""
        self.deploys += 1
        return service(name, self.namespace, image=f"example.com/app:{self.deploys}")

    def deploy_by_patch(self, stored):
        self.api.patch(stored, self._next_version(stored["metadata"]["name"]), fieldManager=DEPLOY)

    def deploy_by_put(self, stored):
        spec = self._next_version(stored["metadata"]["name"])["spec"]
        self.api.replace(stored | {"spec": spec}, fieldManager=DEPLOY)

    def same_again(self, stored):
        """As a parent controller does it: its own template, without our annotations."""
        del stored["spec"]["template"]["metadata"]
        self.api.replace(stored)

    def shift_traffic(self, stored):
        traffic = [
            {"latestRevision": True, "percent": 100, "tag": f"t{self.random.randrange(999)}"}
        ]
        self.api.patch(stored, {"spec": {"traffic": traffic}})


class Admin(Worker):
    pause = 2
    version = 0

    def step(self):
        self.version += 1
        self.api.apply(policy("stamp", templateAnnotations={STAMP: str(self.version)}))
        return "policy change"


class Tenant(Worker):
    """Stores the objects that are hardest to read, in a namespace of its own."""

    pause = 5

    def __init__(self, sandbox, random):
        super().__init__(sandbox, random)
        self.namespace = sandbox.namespace()
        self.steps = itertools.cycle([self.deep_service, self.deep_namespace, self.many_spellings])
        self.deploys = itertools.count()

    def step(self):
        step = next(self.steps)
        step()
        return step.__name__.replace("_", " ")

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

    def __init__(self, sandbox, random):
        super().__init__(sandbox, random)
        self.namespace = sandbox.namespace()
        self.count = -1

    def step(self):
        self.count += 1
        name = f"free-{self.count // 10}"
        if self.count % 10 == 0:
            expires = f"{datetime.now(UTC) + timedelta(seconds=4):%Y-%m-%dT%H:%M:%SZ}"
            names = [f"{self.namespace}/{name}"]
            self.api.apply(policy("free", mode="Exempt", workloads=names, expires=expires))
            return "exemption"
        own, image = {ACTIVATE: "disable"}, f"example.com/app:{self.count}"
        self.api.apply(service(name, self.namespace, annotations=own, image=image))
        return "exempt opt-out"


def _cause(refusal):
    if "failed calling webhook" in refusal.message:
        return "failed closed: the API server could not call a replica"
    if re.search("denied the request.*it is missing", refusal.message):
        return "refused by Enforce: the mutating webhook had not run"
    if "denied request" in refusal.message:
        return "refused by the native layer"
    if "enforces" in refusal.message:
        return "refused by Enforce: an opt-out with no exemption"
    if refusal.code == 503:
        return "failed: the API server was starting"
    return f"failed with {refusal.code}: {refusal.message[:80]}"
