"""The dry run on the Lease, and what it proves of the webhooks."""

import asyncio
from types import SimpleNamespace

import pytest

from guard_defaults.api.conditions import false, true
from guard_defaults.cluster.loops import Trigger
from guard_defaults.connection.client import ApiError
from guard_defaults.controller.registration.probe import WebhookProbe
from guard_defaults.controller.registration.webhook_reconciler import Registration
from tests.support.registration import ENFORCE, run_options, webhook_inputs
from tests.support.virtual_time import clock, in_virtual_time, start

PATHS = ["/probe/mutate-1", "/probe/validate-2"]
CALLED = [f'299 - "{path}"' for path in PATHS]
FORBIDDEN = ApiError(403, 'leases.coordination.k8s.io "guard-defaults" is forbidden')


def call_failed(cause):
    webhook = 'failed calling webhook "probe.guard.security.knative.dev": failed to call webhook'
    return ApiError(500, f'{webhook}: Post "https://a.svc:443/probe/mutate-1?timeout=3s": {cause}')


class ApiServer:
    """Answers each dry run with `reply`: its warnings, or an error."""

    def __init__(self, reply):
        self.reply = reply

    async def warnings_of_dry_run(self, path, patch=None):
        assert path.endswith("/namespaces/own/leases/guard-defaults")
        if isinstance(self.reply, ApiError):
            raise self.reply
        return self.reply


class Leader:
    """A running WebhookProbe, with stand-ins for the context and for the webhooks' reconciler."""

    def __init__(self, reply, **registration):
        self.cluster, self.options, self.reached = ApiServer(reply), run_options(), False
        self.webhooks = SimpleNamespace(changed=Trigger())
        self.register(webhook_inputs(ENFORCE), **registration)
        self.probe = WebhookProbe(self, self.webhooks, clock)
        start(self.probe.run())

    def mark_reached(self):
        self.reached = True

    def register(self, inputs, **fields):
        self.webhooks.inputs = inputs
        self.webhooks.registration = Registration(inputs, PATHS, **fields)
        self.webhooks.changed.notify()

    async def reason_after(self, seconds):
        await asyncio.sleep(seconds)
        condition = self.probe.webhooks_ready
        return condition and condition.reason


@in_virtual_time
async def test_a_call_through_both_configurations_proves_them():
    leader = Leader(CALLED, notes=["a note"])
    await asyncio.sleep(0.01)
    assert leader.probe.webhooks_ready == true("Reached", "The API server reaches us; a note")
    assert leader.reached


@pytest.mark.parametrize("warnings", [[], CALLED[:1], [CALLED[0], '299 - "/probe/validate-old"']])
@in_virtual_time
async def test_a_configuration_that_is_not_called_as_registered_is_not_in_effect(warnings):
    leader = Leader(warnings)
    assert await leader.reason_after(5) is None
    assert await leader.reason_after(2) == "NotInEffect"
    assert not leader.reached


@pytest.mark.parametrize(
    ("cause", "shown"),
    [
        ("context deadline exceeded", "it timed out"),
        ("read tcp 10.0.0.1:5123->10.0.0.2:9443: reset", "read tcp 10.0.0.2:9443: reset"),
        ("x509: not yet valid: current time 12:00 is before 13:00", "x509: not yet valid"),
    ],
)
@in_virtual_time
async def test_a_failed_call_is_unreachable_with_a_cause_that_does_not_vary(cause, shown):
    leader = Leader(call_failed(cause))
    assert await leader.reason_after(7) == "Unreachable"
    assert leader.probe.webhooks_ready.message.endswith(f": {shown}")


@in_virtual_time
async def test_a_replicas_restart_flips_nothing_and_a_longer_outage_does():
    leader = Leader(CALLED)
    for outage_seconds, reason in ((19, "Reached"), (22, "Unreachable")):
        assert await leader.reason_after(6) == "Reached"
        leader.webhooks.changed.notify()
        await asyncio.sleep(0.01)
        leader.cluster.reply = call_failed("connection refused")
        assert await leader.reason_after(outage_seconds) == reason
        leader.cluster.reply = CALLED


@in_virtual_time
async def test_a_result_outlives_other_errors_for_45_s_only():
    leader = Leader(CALLED)
    assert await leader.reason_after(0.01) == "Reached"
    leader.cluster.reply = FORBIDDEN
    assert await leader.reason_after(44) == "Reached"
    assert await leader.reason_after(1) is None


@in_virtual_time
async def test_a_result_says_nothing_of_another_registration_or_of_a_repair():
    leader = Leader(CALLED)
    assert await leader.reason_after(1) == "Reached"
    leader.register(leader.webhooks.inputs, write_count=1)
    assert leader.probe.webhooks_ready is None
    assert await leader.reason_after(0.01) == "Reached"
    leader.webhooks.inputs = webhook_inputs(ENFORCE, bundle=b"not written yet")
    assert await leader.reason_after(10) is None


@pytest.mark.parametrize(("is_transient", "at_first"), [(False, "Broken"), (True, None)])
@in_virtual_time
async def test_a_problem_is_reported_at_once_unless_it_is_transient(is_transient, at_first):
    leader = Leader(CALLED, problem=false("Broken", ""), problem_is_transient=is_transient)
    assert await leader.reason_after(0.01) == at_first
    assert await leader.reason_after(7) == "Broken"
