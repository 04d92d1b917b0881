"""The leader's reconciler of each policy's status.

The *probe*, another loop, tests by a dry run that the webhooks follow the policies, and gives the
condition WebhooksReady. After a policy changes, it has no result (None) for a moment. A status
waits for it, since one that is a moment old is better than a guess. A wait that lasts is itself
reported as a failure.
"""

import logging
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import NoReturn

from guard_defaults.api.conditions import false
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import identity_of
from guard_defaults.cluster.installation_poller import InstallationPoller
from guard_defaults.cluster.loops import reconcile_loop, report_failure, yielding
from guard_defaults.cluster.resources import POLICIES
from guard_defaults.connection.client import ApiError
from guard_defaults.controller import metrics
from guard_defaults.controller.context import ControllerContext
from guard_defaults.controller.coverage.count import COUNT_FAILED, PolicyCount
from guard_defaults.controller.coverage.counter import CoverageCounter
from guard_defaults.controller.objects import create_or_update
from guard_defaults.controller.registration.probe import WebhookProbe
from guard_defaults.controller.status import events
from guard_defaults.controller.status.conditions import StatusInputs, status_for
from guard_defaults.controller.status.metrics import PolicyMetrics
from guard_defaults.policy.conflicts import exemption_warnings
from guard_defaults.policy.validated import ValidatedPolicy

MAX_WAIT_SECONDS = 15

_LOOP = "writing status"
_OUT_OF_DATE = false(
    "OutOfDate", "Read the replicas' logs, because none has a current copy of the cluster"
)
_WEBHOOKS_UNPROVEN = false(
    "NotInEffect",
    "Check the pods' /readyz and the leader's log, because the leader cannot show that the API "
    "server reaches the webhooks",
)

log = logging.getLogger(__name__)


class StatusReconciler:
    """Gathers what the leader's other loops have found, and writes a status when it changes."""

    def __init__(
        self,
        context: ControllerContext,
        installation: InstallationPoller,
        probe: WebhookProbe,
        coverage: CoverageCounter,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._context = context
        self._cache = context.policy_cache
        self._installation = installation
        self._probe = probe
        self._coverage = coverage
        self._clock = clock
        self._waiting_since: dict[str, float] = {}
        """When each policy's status began to wait for the probe."""
        self._up_to_date: dict[str, tuple[ValidatedPolicy, StatusInputs, Object]] = {}
        """Each policy, its inputs and its status, when they were last found to agree."""
        self._warnings: dict[str, tuple[object, list[str]]] = {}
        """For each exemption, what its warnings were computed from, and the warnings."""

    async def run(self) -> NoReturn:
        sources = self._cache, self._cache.stored, self._installation
        reconcilers = self._probe, self._coverage
        triggers = [source.changed for source in (*sources, *reconcilers)]
        with (
            metrics.exported(PolicyMetrics(self._cache)),
            self._cache.namespaces.subscribed(lambda *_: self._warnings.clear()),
        ):
            await reconcile_loop(_LOOP, self.reconcile, *triggers, every=2, contained=True)

    async def reconcile(self) -> None:
        """One pass over all policies. An error with one of them holds up no other."""
        stored = self._cache.stored.items
        last_error = None
        # Policies with a new spec go first, because someone is waiting for them.
        async for name in yielding(sorted(stored, key=lambda name: _is_observed(stored[name]))):
            try:
                await self._reconcile_policy(name)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    last_error = error
                # With no answer (status 0), or when throttled, the other writes would fail too.
                if error.status in (0, HTTPStatus.TOO_MANY_REQUESTS):
                    break
            except Exception as error:
                report_failure(_LOOP, error, policy=name)
        for by_policy in (self._waiting_since, self._up_to_date, self._warnings):
            for deleted in by_policy.keys() - self._cache.stored.items.keys():
                del by_policy[deleted]
        if last_error:
            raise last_error

    async def _reconcile_policy(self, name: str) -> None:
        obj = self._cache.stored.items.get(name)
        validated = self._cache.snapshot.validated.get(name)
        if not obj or not validated or validated.identity != identity_of(obj):
            return  # It is gone, or the policy cache will trigger a pass when it has loaded it.
        previous = obj.get("status") or {}
        status = self._desired_status(validated, previous)
        if status == previous:
            return
        path = f"{POLICIES.path(name)}/status"
        written = await create_or_update(self._context.cluster, path, obj, {"status": status})
        self._cache.stored.put(written)
        for event in events.events_since(events.condition_states(previous), status):
            log.info("a condition changed", extra={"policy": name, "reason": event.reason})

    def _desired_status(self, validated: ValidatedPolicy, previous: Object) -> Object:
        now = self._context.cluster.now().strftime("%Y-%m-%dT%H:%M:%SZ")
        inputs = self._admission_inputs(validated)
        if inputs is None:
            return previous
        try:
            full_inputs = inputs._replace(
                installation=self._installation.current,
                policy_count=self._coverage.of(validated),
                has_knative=self._coverage.has_knative,
                exemption_warnings=self._exemption_warnings(validated),
            )
            # Most passes change nothing, and comparing is much cheaper than computing.
            if self._up_to_date.get(validated.name) == (validated, full_inputs, previous):
                return previous
            status = status_for(validated, full_inputs, previous, now)
            if status == previous:
                self._up_to_date[validated.name] = validated, full_inputs, previous
            return status
        except Exception as error:
            # A bug in the counts, prerequisites or warnings must not keep Ready from being written.
            report_failure(_LOOP, error, policy=validated.name)
            return status_for(validated, inputs, previous, now)

    def _admission_inputs(self, validated: ValidatedPolicy) -> StatusInputs | None:
        """The inputs that Ready needs, or None while they are worth waiting for.

        The other fields get fallback values, which are reported if gathering the real ones fails.
        """
        webhooks_ready = self._probe.webhooks_ready if self._context.is_fresh() else _OUT_OF_DATE
        if webhooks_ready:
            self._waiting_since.pop(validated.name, None)
        else:
            since = self._waiting_since.setdefault(validated.name, self._clock())
            if self._clock() - since < MAX_WAIT_SECONDS:
                return None
        return StatusInputs(
            self._cache.snapshot,
            webhooks_ready or _WEBHOOKS_UNPROVEN,
            installation=None,
            policy_count=PolicyCount(None, COUNT_FAILED),
        )

    def _exemption_warnings(self, validated: ValidatedPolicy) -> list[str]:
        """A warning for each Enforce policy that outranks this exemption on one of its workloads.

        Finding them may walk every namespace, so they are cached. They are found again when the
        policies or the named workloads' labels change. The namespaces' labels are too many to
        compare, so `run` empties the cache when any of those change.
        """
        exemption, policies = validated.policy, self._cache.snapshot.policies
        if exemption is None or exemption.mode != "Exempt" or exemption not in policies.policies:
            return []
        labels_of = self._coverage.workload_labels
        named = exemption.workloads or {key for p in policies.policies for key in p.workloads}
        labels = {key: labels_of(*key.split("/")) for key in named}
        computed_from, warnings = self._warnings.get(validated.name, (None, []))
        if computed_from != (policies, labels):
            namespaces, excluded = self._cache.namespaces.items, self._cache.excluded
            warnings = exemption_warnings(exemption, policies, namespaces, excluded, labels_of)
            self._warnings[validated.name] = (policies, labels), warnings
        return warnings


def _is_observed(policy: Object) -> bool:
    """Whether a policy's status is about its present spec."""
    observed = policy.get("status", {}).get("observedGeneration")
    return bool(observed == policy["metadata"].get("generation"))
