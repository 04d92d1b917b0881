"""The leader's reconciler of each policy's status, and of the metrics that repeat it."""

import asyncio
import logging
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NoReturn

from guard_defaults.api.names import Object
from guard_defaults.cluster.catalog import Checked, Snapshot, active
from guard_defaults.cluster.client import ApiError
from guard_defaults.cluster.loops import repeat, report_failure
from guard_defaults.cluster.polled import identity_of
from guard_defaults.cluster.resources import POLICIES
from guard_defaults.controller import metrics
from guard_defaults.controller.coverage.counter import Coverage
from guard_defaults.controller.coverage.tally import STATES
from guard_defaults.controller.owned import converge
from guard_defaults.controller.registration.layer import Layer
from guard_defaults.controller.registration.probe import Probe
from guard_defaults.controller.runtime.view import View
from guard_defaults.controller.status import conditions, events
from guard_defaults.controller.status.conditions import Facts
from guard_defaults.controller.status.knative import Knative

_LOOP = "writing status"
_TRUTH = {"True": 1, "False": 0, "Unknown": -1}

log = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self, view: View, knative: Knative, probe: Probe, layer: Layer, coverage: Coverage
    ) -> None:
        self._view = view
        self._stored = view.catalog.stored
        self._knative = knative
        self._probe = probe
        self._layer = layer
        self._coverage = coverage
        self._exported: dict[str, Object] = {}

    async def run(self) -> NoReturn:
        signals = [self._view.catalog.changed, self._stored.changed, self._knative.changed]
        signals += [self._probe.changed, self._layer.changed, self._coverage.changed]
        try:
            await repeat(_LOOP, self._reconcile, *signals, every=2, contained=True)
        finally:
            metrics.OUTAGE_SAFE.set(0)
            self._export({})

    def _facts(self) -> Facts | None:
        """None while a change is being proven. A status that is a moment old beats a guess."""
        snapshot, setup = self._view.catalog.snapshot, self._knative.setup
        if not self._view.is_fresh():
            return Facts(snapshot, conditions.OUT_OF_DATE, None, setup)
        webhooks, layer = self._probe.verdict, self._layer.state
        if webhooks is None or layer is None:
            return None
        return Facts(snapshot, webhooks, layer.verdict, setup, self._coverage.has_knative)

    async def _reconcile(self) -> None:
        failure = None
        if (facts := self._facts()) and facts.outage_safe:
            metrics.OUTAGE_SAFE.set(facts.outage_safe.status == "True")
        # Those with a new spec go first: someone is waiting for them.
        for name in sorted(self._stored.items, key=self._is_observed):
            try:
                await self._reconcile_one(name)
            except ApiError as error:
                failure = failure if error.status == HTTPStatus.NOT_FOUND else error
                if error.status in (0, HTTPStatus.TOO_MANY_REQUESTS):
                    break
            except Exception as error:
                report_failure(_LOOP, error, policy=name)
            await asyncio.sleep(0)
        if self._exported != self._stored.items:
            self._export(dict(self._stored.items))
        if failure:
            raise failure

    def _is_observed(self, name: str) -> bool:
        obj = self._stored.items[name]
        return bool(obj.get("status", {}).get("observedGeneration") == identity_of(obj)[1])

    async def _reconcile_one(self, name: str) -> None:
        obj, facts = self._stored.items.get(name), self._facts()
        checked = facts and facts.snapshot.checked.get(name)
        if not obj or not facts or not checked or checked.identity != identity_of(obj):
            return
        if facts.layer and not self._layer_has_seen(checked, facts.snapshot):
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        previous = obj.get("status") or {}
        try:
            status = conditions.status_for(
                checked, facts, self._coverage.of(checked), previous, now
            )
        except Exception as error:
            report_failure(_LOOP, error, policy=name)
            facts = facts._replace(setup=None)
            status = conditions.status_for(checked, facts, conditions.STATUS_FAILED, previous, now)
        path = f"{POLICIES.path(name)}/status"
        if (
            written := await converge(self._view.cluster, path, obj, {"status": status})
        ) is not obj:
            self._stored.put(written)
            for news in events.news(previous, status):
                log.info("a condition changed", extra={"policy": name, "reason": news.reason})

    def _layer_has_seen(self, checked: Checked, now: Snapshot) -> bool:
        """A later change to another policy need not hold up the status of this one."""
        then = self._layer.state.snapshot if self._layer.state else now
        same = then.checked.get(checked.name) is checked
        return same and bool(active([checked], then.served)) == bool(active([checked], now.served))

    def _export(self, policies: dict[str, Object]) -> None:
        self._exported = policies
        for gauge in (metrics.COVERAGE, metrics.CONDITIONS, metrics.EXPIRY):
            gauge.clear()
        for name, obj in policies.items():
            status = obj.get("status") or {}
            for state in STATES if "coverage" in status else ():
                metrics.COVERAGE.labels(name, state).set(status["coverage"][state])
            for condition in status.get("conditions") or ():
                metrics.CONDITIONS.labels(name, condition["type"]).set(_TRUTH[condition["status"]])
            checked = self._view.catalog.snapshot.checked.get(name)
            if checked and checked.policy and checked.policy.expires:
                metrics.EXPIRY.labels(name).set(checked.policy.expires.timestamp())
