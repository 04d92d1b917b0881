"""The WebhooksReady condition: proof that the API server calls the webhooks as they are registered.

Each webhook configuration has an entry that matches only a dry run on the operator's Lease. That
entry's URL path holds a digest of the other entries. Whichever operator pod is called returns the
path as a warning, which the API server passes on to the leader that sent the dry run.
"""

import asyncio
import re
import time
from typing import NamedTuple, NoReturn

from guard_defaults.api import names
from guard_defaults.api.conditions import Condition, false, true
from guard_defaults.cluster.loops import Clock, Trigger, reconcile_loop
from guard_defaults.cluster.resources import LEASES
from guard_defaults.connection.client import ApiError
from guard_defaults.controller.context import ControllerContext
from guard_defaults.controller.registration.webhook_reconciler import (
    Registration,
    WebhookReconciler,
)

PROBE_INTERVAL_SECONDS = 15
PROOF_LIFETIME_SECONDS = 45
"""How long a result counts with no new one. It outlasts an API server's restart."""

# A failure is retried for this long before it is reported. One replica's restart, or a
# configuration that the API server has not loaded yet, should not flip every policy's status.
_PATIENCE_SECONDS = 6
_FIRST_PAUSE_SECONDS = 0.04
_LONGEST_PAUSE_SECONDS = 0.5


class _Conclusion(NamedTuple):
    """What the probe concluded about one registration, and when."""

    registration: Registration
    condition: Condition
    at: float


class WebhookProbe:
    """Sends the dry run after each change of the configurations, and four times a minute."""

    def __init__(
        self, context: ControllerContext, webhooks: WebhookReconciler, clock: Clock = time.monotonic
    ) -> None:
        self.changed = Trigger()
        self._context = context
        self._webhooks = webhooks
        self._clock = clock
        self._result: _Conclusion | None = None

    @property
    def webhooks_ready(self) -> Condition | None:
        """None unless a recent result is about the configurations that are wanted now."""
        result = self._result
        if result is None or self._clock() - result.at >= PROOF_LIFETIME_SECONDS:
            return None
        is_stored = result.registration == self._webhooks.registration
        is_wanted = result.registration.inputs == self._webhooks.inputs
        return result.condition if is_stored and is_wanted else None

    async def run(self) -> NoReturn:
        await reconcile_loop(
            "probing the webhooks", self.check, self._webhooks.changed, every=PROBE_INTERVAL_SECONDS
        )

    async def check(self) -> None:
        """Probe until the latest registration is proven, or has failed for long enough."""
        deadline = self._clock() + _PATIENCE_SECONDS
        pause = _FIRST_PAUSE_SECONDS
        while registration := self._webhooks.registration:
            condition = registration.problem or await self._send_dry_run(registration)
            if condition.status == "True":
                self._context.mark_reached()
            is_transient = registration.problem is None or registration.problem_is_transient
            if condition.status == "True" or not is_transient or self._clock() >= deadline:
                self._conclude(registration, condition)
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _conclude(self, registration: Registration, condition: Condition) -> None:
        before = self._result and self._result.registration, self.webhooks_ready
        self._result = _Conclusion(registration, condition, self._clock())
        if before != (registration, self.webhooks_ready):
            self.changed.notify()

    async def _send_dry_run(self, registration: Registration) -> Condition:
        options = self._context.options
        lease = LEASES.path(names.LEASE, options.namespace)
        try:
            warnings = await self._context.cluster.warnings_of_dry_run(lease)
        except ApiError as error:
            # An error that does not name our webhook says nothing of it.
            if names.PROBE_WEBHOOK not in str(error):
                raise
            where = options.webhook_url or f"Service {options.namespace}/{options.webhook_service}"
            return false(
                "Unreachable",
                "Check that a pod is ready, and that no firewall or NetworkPolicy keeps the "
                f"control plane from port {options.webhook_port}, because the API server cannot "
                f"call {where}: {_stable_cause(str(error))}",
            )
        if all(path in " ".join(warnings) for path in registration.probe_paths):
            return true("Reached", "; ".join(["The API server reaches us", *registration.notes]))
        return false(
            "NotInEffect",
            "Check that the API server's MutatingAdmissionWebhook and ValidatingAdmissionWebhook "
            "plugins are on, because it does not call the webhooks as they are registered",
        )


def _stable_cause(message: str) -> str:
    """The API server's error without ports and times, so that each try gives the same status."""
    message = re.sub(r'^.*Post "[^"]*": ', "", message)
    if re.search("deadline exceeded|timeout", message, re.IGNORECASE):
        return "it timed out"
    return re.sub(r"\S+:\d+->|: current time .*", "", message)[:300]
