"""The leader's reconciler of the two webhook configurations."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple, NoReturn

from guard_defaults.admission.review import Phase
from guard_defaults.api import names
from guard_defaults.api.names import Object
from guard_defaults.cluster.catalog import Catalog
from guard_defaults.cluster.client import ApiError, Cluster
from guard_defaults.cluster.loops import Signal, repeat
from guard_defaults.cluster.mirror import Mirror
from guard_defaults.controller import metrics
from guard_defaults.controller.certificates.keeper import Keeper
from guard_defaults.controller.owned import skeleton
from guard_defaults.controller.registration import platforms
from guard_defaults.controller.registration.webhooks import PROBE_WEBHOOK, Builder, Needs
from guard_defaults.controller.runtime.options import Options
from guard_defaults.controller.verdict import Verdict, false
from guard_defaults.hooks import Hook
from guard_defaults.policy.workloads import get

log = logging.getLogger(__name__)


class Registered(NamedTuple):
    """The outcome of one pass."""

    needs: Needs
    probes: Sequence[str] = ()
    """The paths that the API server calls once it has taken in this registration."""
    versions: Sequence[str] = ()
    notes: Sequence[str] = ()
    problem: Verdict | None = None


class Registration:
    def __init__(
        self,
        cluster: Cluster,
        options: Options,
        hooks: Sequence[Hook],
        catalog: Catalog,
        keeper: Keeper,
        configurations: Mapping[Phase, Mirror[Object]],
    ) -> None:
        self.last: Registered | None = None
        self.changed = Signal()
        self._cluster = cluster
        self._options = options
        self._hooks = hooks
        self._catalog = catalog
        self._keeper = keeper
        self._configurations = configurations
        self._written: dict[Phase, tuple[list[Object], object]] = {}
        self._reached = False
        self._first_reached = Signal()

    @property
    def needs(self) -> Needs:
        policies = self._catalog.snapshot.policies
        return Needs(
            ca_bundle=self._keeper.bundle,
            reached=self._reached,
            writes=policies.writes,
            enforces=policies.enforces,
        )

    def mark_reached(self) -> None:
        if not self._reached:
            self._reached = True
            self._first_reached.notify()

    async def follow(self) -> NoReturn:
        """Run on every replica, so that the next leader knows what this one did."""
        signals = [mirror.changed for mirror in self._configurations.values()]
        await repeat("reading the webhooks", self._note_closed, *signals, every=60)

    async def run(self) -> NoReturn:
        self.last = None
        signals = [mirror.changed for mirror in self._configurations.values()]
        signals += [self._catalog.changed, self._keeper.changed, self._first_reached]
        await repeat("registering the webhooks", self._reconcile, *signals, every=5)

    async def _note_closed(self) -> None:
        """A closed entry means that we were reached once, so no restart or outage opens it."""
        for mirror in self._configurations.values():
            for entry in get(mirror.only, "webhooks") or ():
                if entry["name"] != PROBE_WEBHOOK and entry.get("failurePolicy") == "Fail":
                    self.mark_reached()

    async def _reconcile(self) -> None:
        await self._note_closed()
        needs = self.needs
        if not needs.ca_bundle:
            # Our own Secret is about to be made, but another's may never come.
            if self._options.tls_secret and self._keeper.problem:
                secret = f"Secret {self._options.namespace}/{self._options.secret}"
                message = f"{secret} {self._keeper.problem}; fix it, or whatever issues it"
                self._publish(Registered(needs, problem=false("CertificateInvalid", message)))
            return
        try:
            self._publish(await self._register(needs))
        except ApiError as error:
            if error.status not in (0, HTTPStatus.CONFLICT):
                message = f"cannot register the webhooks: {error}; check the operator's RBAC"
                self._publish(Registered(needs, problem=false("RegistrationFailed", message)))
            raise

    async def _register(self, needs: Needs) -> Registered:
        probes, versions, notes, problem = [], [], [], None
        for phase, mirror in self._configurations.items():
            entries, probe = Builder(phase, self._options, self._hooks, needs).build()
            what = f"{mirror.resource.kind} {names.WEBHOOK_CONFIGURATION}"
            stored = mirror.only
            if stored and get(stored, "metadata", "annotations", names.PAUSED) == "true":
                resume = f"remove its annotation {names.PAUSED} to resume"
                notes.append(f"{what} is paused and will not be repaired; {resume}")
                if not self._holds(phase, stored, entries):
                    problem = false("Paused", f"{what} is paused and not as it should be; {resume}")
            else:
                stored = await self._write(phase, entries)
                if not platforms.holds(stored, entries):
                    notes.append(f"the platform alters {what} as it is written; check the result")
            probes.append(probe)
            versions.append(stored["metadata"]["resourceVersion"])
            notes += platforms.described(entries, stored)
        return Registered(needs, probes, versions, list(dict.fromkeys(notes)), problem)

    def _holds(self, phase: Phase, stored: Object, entries: list[Object]) -> bool:
        """What the API server made of our own write counts as right: another would end the same."""
        as_written = self._written.get(phase) == (entries, stored.get("webhooks"))
        return as_written or platforms.holds(stored, entries)

    async def _write(self, phase: Phase, entries: list[Object]) -> Object:
        resource, stored = self._configurations[phase].resource, self._configurations[phase].only
        path = resource.path(names.WEBHOOK_CONFIGURATION)
        wanted = await skeleton(self._cluster, self._options, resource, names.WEBHOOK_CONFIGURATION)
        if stored is None:
            written = await self._cluster.apply(path, wanted | {"webhooks": entries})
        else:
            labels = stored["metadata"].get("labels", {}) | names.LABELS
            metadata = stored["metadata"] | wanted["metadata"] | {"labels": labels}
            if metadata == stored["metadata"] and self._holds(phase, stored, entries):
                return stored
            body = {"metadata": metadata, "webhooks": platforms.with_their_terms(entries, stored)}
            written = await self._cluster.replace(path, wanted | body)
        self._written[phase] = entries, written.get("webhooks")
        metrics.REGISTRATIONS.inc()
        log.info("wrote %s %s", resource.kind, names.WEBHOOK_CONFIGURATION)
        return written

    def _publish(self, registered: Registered) -> None:
        if registered != self.last:
            self.last = registered
            self.changed.notify()
