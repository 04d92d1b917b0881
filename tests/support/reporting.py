"""Printing a report of objects that are held in memory, and reading what `report` prints."""

import contextlib
import io
import re
from datetime import UTC, datetime
from itertools import chain

from guard_defaults.cli.report.command import Report
from guard_defaults.cli.report.formats import Provenance
from guard_defaults.cli.report.guardians import Guardians
from guard_defaults.cli.report.reading import Snapshot, expired_exemptions
from guard_defaults.cli.report.rows import RowInputs
from guard_defaults.cli.times import format_time
from guard_defaults.cluster.listers import Scope
from guard_defaults.cluster.resources import CONFIG_MAPS, GUARDIANS
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.coverage.installation import Installation
from guard_defaults.coverage.protection import ProtectionInputs
from guard_defaults.coverage.readiness import ClusterReadiness
from guard_defaults.flags.commands import build_parser
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.revisions import annotations_patch, in_place
from guard_defaults.policy.validated import ValidatedPolicy, policy_set
from tests.support.command import Ran
from tests.support.deciding import default
from tests.support.objects import policy, service
from tests.support.workloads import index_of, revision_of, traffic, workloads_of

NOW = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)
ACTIVE = {"active": True}
BLOCKING = {"control": {"auto": True, "block": True}, "learned": ACTIVE}
LEARNING = {"control": {"auto": True, "learn": True, "force": True}, "learned": ACTIVE}

SET_UP = Installation(
    "knative-serving",
    {"queueproxy.mount-podinfo": "allowed"},
    {"queue-sidecar-image": "example.com/guard", "queue-sidecar-token-audiences": "guard-service"},
    guard_service={},
    has_guard_webhook=False,
)


class Shop:
    """The Services of one namespace, deployed by the real decision under the present policies."""

    def __init__(self, namespace="shop", **policies):
        self.namespace = namespace
        self.policies = policies
        """Each policy's spec, by name."""
        self.installation = SET_UP
        self.forbidden = set()
        self.tokenless = set()
        self.now = NOW
        self.revisions = {}
        self._services = {}
        self.guardians = Guardians(self.forbidden)

    def deploy(self, name, shares=None, manager=None, **fields):
        """Make its next Revision. `shares` gives each Revision's percent, the oldest first.

        With a `manager`, that tool owns the template, and only the Revision gets our values.
        """
        resolution = self._assessor(self.policies).resolve(self.namespace, {}, name)
        written = service(name, self.namespace, **fields)
        stored = default(resolution, written, None).object
        number = 1 + sum(key.startswith(f"{name}-0") for key in self.revisions)
        newest = f"{name}-{number:05}"
        self.revisions[newest] = revision_of(stored, f"{number:05}")
        if manager:
            stored = service(name, self.namespace, **fields)
            stored["metadata"]["managedFields"] = [{"manager": manager}]
        self._services[name] = stored | {"status": {"latestCreatedRevisionName": newest}}
        self.route(name, {number: 100} if shares is None else dict(enumerate(shares, 1)))

    def route(self, name, percents):
        """`percents` gives the share of each Revision, by its number."""
        shares = {f"{name}-{number:05}": percent for number, percent in percents.items()}
        self._services[name]["status"] |= traffic(shares)["status"]

    def roll_out(self):
        """Give every Revision the values that `rollout` gives, with nothing skipped."""
        for name, obj in self.revisions.items():
            workload = name.rpartition("-")[0]
            resolution = self._assessor(self.policies).resolve(self.namespace, {}, workload)
            own = StoredTemplate.of(self._services[workload]).users.annotations
            patch = annotations_patch(obj, in_place(resolution, StoredTemplate.of(obj), own))
            patched = obj["metadata"]["annotations"] | patch
            obj["metadata"]["annotations"] = {k: v for k, v in patched.items() if v is not None}

    def delete(self, name):
        del self._services[name]

    def guardian(self, name, spec, writes=None, part="f:spec"):
        """It was created long ago. `writes` gives the time at which each manager changed `part`."""
        entries = [
            {
                "manager": manager,
                "time": time if isinstance(time, str) else format_time(time),
                "fieldsV1": {part: {}},
            }
            for manager, time in (writes or {}).items()
        ]
        metadata = self._metadata(name) | {"managedFields": entries}
        self.guardians.add(GUARDIANS, {"metadata": metadata, "spec": spec})

    def config_map(self, name, text):
        obj = {"metadata": self._metadata(name), "data": {"Guardian": text}}
        self.guardians.add(CONFIG_MAPS, obj)

    def report(self, *flags, proposal=None, others=()):
        """`others` are more Shops, whose Services are judged by this one's policies."""
        arguments = build_parser().parse_args(["report", *flags])
        scope = Scope((self.namespace,), names=tuple(arguments.names))
        inputs = self._inputs(proposal)
        objects = chain.from_iterable(shop._objects() for shop in [self, *others])
        index = index_of(objects, inputs.assessor.policies, inputs.expired_exemptions)
        workloads = sorted(workloads_of(index), key=lambda each: (each.namespace, each.name))
        named = (each for each in workloads if scope.includes_name(f"{each.namespace}/{each.name}"))
        provenance = Provenance(format_time(NOW), "prod", "https://example.com", "1-2-3")
        snapshot = Snapshot(scope, named, inputs, self.forbidden, provenance, None, proposal or ())
        with (
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            code = Report(snapshot, arguments).show()
        return Ran(code, out.getvalue(), err.getvalue())

    def _metadata(self, name):
        created = "2020-01-01T00:00:00Z"
        return {"namespace": self.namespace, "name": name, "creationTimestamp": created}

    def _objects(self):
        return [*self._services.values(), *self.revisions.values()]

    def _assessor(self, specs):
        return Assessor(policy_set(_validated(specs), None, self.now), {}, tokenless=self.tokenless)

    def _inputs(self, proposal):
        assessor = self._assessor(self.policies | (proposal or {}))
        readiness = ClusterReadiness.from_status(self.installation, [], self.now)
        unreadable = {resource.kind for resource in self.forbidden}
        return RowInputs(
            assessor,
            self._assessor(self.policies) if proposal else None,
            expired_exemptions(_validated(self.policies), self.now),
            ProtectionInputs.of(assessor.policies, readiness, self.tokenless, unreadable),
            self.guardians,
            self.now,
        )


def _validated(specs):
    policies = [ValidatedPolicy.of(policy(name, **spec)) for name, spec in specs.items()]
    assert all(each.policy for each in policies), [each.validation.errors for each in policies]
    return policies


def rows_of(text):
    """The cells after the name in each row of the first table, by name."""
    _, *lines = text.partition("\n\n")[0].splitlines()
    rows = [re.split(" {3,}", line) for line in lines]
    return {name: tuple(cells) for _, name, *cells in rows}


def commands_in(text):
    """The indented commands, each with its continuation lines."""
    return re.findall(r"^ +((?:kubectl|guard-defaults) (?:.*\\\n)*.*)", text, re.MULTILINE)


def unwrapped(text):
    return " ".join(text.split())
