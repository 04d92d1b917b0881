"""The leader's reconciler of each policy's status, with its Events and metrics."""

import asyncio
import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NoReturn

from guard_defaults.api import names
from guard_defaults.api.names import Object
from guard_defaults.cluster.catalog import Catalog, identity_of
from guard_defaults.cluster.client import ApiError, Cluster
from guard_defaults.cluster.loops import repeat
from guard_defaults.cluster.resources import EVENTS, POLICIES
from guard_defaults.controller import metrics
from guard_defaults.controller.coverage.counter import Coverage
from guard_defaults.controller.coverage.tally import STATES
from guard_defaults.controller.registration.probe import Probe
from guard_defaults.controller.status.conditions import Facts, status_for
from guard_defaults.controller.status.knative import Knative

_TRUTH = {"True": 1, "False": 0, "Unknown": -1}

log = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self,
        cluster: Cluster,
        knative: Knative,
        catalog: Catalog,
        probe: Probe,
        coverage: Coverage,
    ) -> None:
        self._cluster = cluster
        self._knative = knative
        self._catalog = catalog
        self._probe = probe
        self._coverage = coverage
        self._exported: dict[str, Object] = {}

    async def run(self) -> NoReturn:
        signals = [self._catalog.changed, self._catalog.stored.changed, self._probe.changed]
        signals += [self._coverage.changed, self._knative.changed]
        try:
            await repeat("writing status", self._reconcile, *signals, every=2)
        finally:
            _export({})

    def _facts(self) -> Facts | None:
        """None while we cannot vouch for them. A status that is a moment old beats a guess."""
        webhooks = self._probe.verdict
        if webhooks is None or self._knative.setup is None or not self._catalog.fresh:
            return None
        has_knative = self._coverage.has_knative
        return Facts(self._catalog.snapshot, webhooks, self._knative.setup, has_knative)

    async def _reconcile(self) -> None:
        failure = None
        # Those with a new spec go first: someone is waiting for them.
        for name in sorted(self._catalog.stored.items, key=self._is_observed):
            try:
                await self._reconcile_one(name)
            except ApiError as error:
                failure = None if error.status == HTTPStatus.NOT_FOUND else error
                if error.status in (0, HTTPStatus.TOO_MANY_REQUESTS):
                    break
            await asyncio.sleep(0)
        if failure:
            raise failure
        if self._exported != self._catalog.stored.items:
            self._exported = dict(self._catalog.stored.items)
            _export(self._exported)

    def _is_observed(self, name: str) -> bool:
        obj = self._catalog.stored.items[name]
        return bool(obj.get("status", {}).get("observedGeneration") == identity_of(obj)[1])

    async def _reconcile_one(self, name: str) -> None:
        obj, facts = self._catalog.stored.items.get(name), self._facts()
        checked = facts and facts.snapshot.checked.get(name)
        if not obj or not facts or not checked or checked.identity != identity_of(obj):
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        previous = obj.get("status") or {}
        status = status_for(checked, facts, self._coverage.of(checked).coverage, previous, now)
        if status == previous:
            return
        await self._cluster.replace(f"{POLICIES.path(name)}/status", obj | {"status": status})
        for condition in _news(previous, status):
            about = {"policy": name} | {key: condition[key] for key in ("type", "status", "reason")}
            log.info("a condition changed", extra=about)
            # Events about a cluster-scoped object go in the default namespace.
            await self._cluster.create(EVENTS.path(None, "default"), _event(obj, condition, now))


def _news(previous: Object, status: Object) -> Iterator[Object]:
    """The conditions worth an Event. Ready speaks for the three that it sums up."""
    before = {c["type"]: (c["status"], c["reason"]) for c in previous.get("conditions") or ()}
    for condition in status["conditions"]:
        kind, state = condition["type"], (condition["status"], condition["reason"])
        quiet = condition["reason"] in ("NotNeeded", "NotAccepted")
        if kind in ("Ready", "PrerequisitesMet") and state != before.get(kind) and not quiet:
            yield condition


def _event(policy: Object, condition: Object, now: str) -> Object:
    name = policy["metadata"]["name"]
    return {
        "metadata": {"generateName": f"{name[:50].rstrip('.-')}-", "labels": names.LABELS},
        "involvedObject": {
            "apiVersion": names.API_VERSION,
            "kind": names.KIND,
            "name": name,
            "uid": policy["metadata"]["uid"],
        },
        "type": "Normal" if condition["status"] == "True" else "Warning",
        "reason": condition["reason"],
        "message": f"{condition['type']} is {condition['status']}: {condition['message']}"[:1024],
        "source": {"component": names.APP},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def _export(policies: dict[str, Object]) -> None:
    metrics.COVERAGE.clear()
    metrics.CONDITIONS.clear()
    for name, obj in policies.items():
        status = obj.get("status") or {}
        for state in STATES if "coverage" in status else ():
            metrics.COVERAGE.labels(name, state).set(status["coverage"][state])
        for condition in status.get("conditions") or ():
            metrics.CONDITIONS.labels(name, condition["type"]).set(_TRUTH[condition["status"]])
