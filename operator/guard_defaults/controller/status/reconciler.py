"""The leader's reconciler of each policy's status."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NoReturn

from guard_defaults.cluster.catalog import Checked, Snapshot, active
from guard_defaults.cluster.client import ApiError
from guard_defaults.cluster.loops import giving_way, repeat, report_failure
from guard_defaults.cluster.polled import identity_of
from guard_defaults.cluster.resources import POLICIES
from guard_defaults.controller import metrics
from guard_defaults.controller.coverage.counter import Coverage
from guard_defaults.controller.owned import converge
from guard_defaults.controller.registration.layer import Layer
from guard_defaults.controller.registration.probe import Probe
from guard_defaults.controller.runtime.view import View
from guard_defaults.controller.status import conditions, events
from guard_defaults.controller.status.conditions import Facts
from guard_defaults.controller.status.knative import Knative
from guard_defaults.controller.status.metrics import PolicyMetrics

_LOOP = "writing status"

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
        self._settled: dict[str, tuple[object, ...]] = {}
        """What each status was last made of. Most passes change none of that."""

    async def run(self) -> NoReturn:
        signals = [self._view.catalog.changed, self._stored.changed, self._knative.changed]
        signals += [self._probe.changed, self._layer.changed, self._coverage.changed]
        try:
            with metrics.exported(PolicyMetrics(self._view.catalog)):
                await repeat(_LOOP, self._reconcile, *signals, every=2, contained=True)
        finally:
            metrics.OUTAGE_SAFE.set(0)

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
        async for name in giving_way(sorted(self._stored.items, key=self._is_observed)):
            try:
                await self._reconcile_one(name)
            except ApiError as error:
                failure = failure if error.status == HTTPStatus.NOT_FOUND else error
                if error.status in (0, HTTPStatus.TOO_MANY_REQUESTS):
                    break
            except Exception as error:
                report_failure(_LOOP, error, policy=name)
        for name in self._settled.keys() - self._stored.items.keys():
            del self._settled[name]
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
            count = self._coverage.of(checked)
            inputs = previous, checked, facts, count
            if self._settled.get(name) == inputs:
                return
            status = conditions.status_for(checked, facts, count, previous, now)
            if status == previous:
                self._settled[name] = inputs
        except Exception as error:
            report_failure(_LOOP, error, policy=name)
            facts = facts._replace(setup=None)
            status = conditions.status_for(checked, facts, conditions.STATUS_FAILED, previous, now)
        path = f"{POLICIES.path(name)}/status"
        written = await converge(self._view.cluster, path, obj, {"status": status})
        if written is not obj:
            self._stored.put(written)
            for news in events.news(events.gist(previous), status):
                log.info("a condition changed", extra={"policy": name, "reason": news.reason})

    def _layer_has_seen(self, checked: Checked, now: Snapshot) -> bool:
        """A later change to another policy need not hold up the status of this one."""
        then = self._layer.state.snapshot if self._layer.state else now
        same = then.checked.get(checked.name) is checked
        return same and bool(active([checked], then.served)) == bool(active([checked], now.served))
