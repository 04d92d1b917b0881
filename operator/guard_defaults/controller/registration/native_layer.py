"""The leader's loop for the native layer: observe, ask `next_step` what to do, and do it.

The layer is our two admission policies, which check writes while no operator pod answers. Each
change of the GuardDefaults compiles to a new version of it. A version is proven once it has
answered a probe, which is a dry run. Only then are the webhooks opened, that is, set to fail open.
"""

import asyncio
import time
from typing import NamedTuple

from guard_defaults.admission.review import is_templated
from guard_defaults.api.conditions import Condition
from guard_defaults.api.unstructured import get
from guard_defaults.cluster.loops import NEVER, Trigger, reconcile_loop, run_together, wait_until
from guard_defaults.cluster.policy_cache import PolicySnapshot
from guard_defaults.connection.client import ApiError
from guard_defaults.controller.context import ControllerContext
from guard_defaults.controller.registration import outage, platforms
from guard_defaults.controller.registration.layer_objects import LayerObjects
from guard_defaults.controller.registration.layer_probe import LayerReply, probe_layer
from guard_defaults.controller.registration.layer_steps import (
    HOLD,
    MUTATING,
    PROBE,
    VALIDATING,
    Action,
    Answer,
    Cover,
    ObjectState,
    Observed,
    Part,
    Proof,
    next_step,
)
from guard_defaults.controller.registration.probe import WebhookProbe
from guard_defaults.controller.registration.webhook_reconciler import WebhookReconciler
from guard_defaults.controller.registration.webhooks import widest_cover
from guard_defaults.native.compiler import CompiledLayer, LayerOptions, TooLargeError, compile_layer
from guard_defaults.native.match_rules import excluding_namespaces
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.selectors import Selector, Term

# The API server notices a changed admission policy within a second, and then compiles it.
_PICKUP_SECONDS = 1.5
# How long a new version is probed rapidly, and is not replaced by an even newer one.
_ROLLOUT_SECONDS = 6
_RAPID_PROBE_SECONDS = 0.1
# How long after the last proof the status waits for the next version before it says NotProven.
_STATUS_PATIENCE_SECONDS = 12
_METADATA_CHECK_SECONDS = 5
_LOOKUP_RETRY_SECONDS = 10


class _Target(NamedTuple):
    """The layer that a set of policies calls for, or the reason why there should be none."""

    snapshot: PolicySnapshot
    layer: CompiledLayer | Condition


class NativeLayerReconciler:
    """Keeps the native layer in step with the policies, and opens the webhooks while it holds."""

    def __init__(
        self, context: ControllerContext, webhooks: WebhookReconciler, probe: WebhookProbe
    ) -> None:
        self.changed = Trigger()
        self._context = context
        self._webhooks = webhooks
        self._webhook_probe = probe
        self._objects = LayerObjects(context.cluster, context.options)
        self._step_again = Trigger()
        self._compiled: tuple[PolicySet, LayerOptions, CompiledLayer | Condition] | None = None
        self._target: _Target | None = None
        self._proof = Proof(Cover.NOTHING, Answer.UNKNOWN, time.monotonic())
        self._reply = LayerReply()
        self._reply_is_new = False
        self._report: tuple[PolicySnapshot, Condition] | None = None
        self._rollout_ends_at = self._repair_in_effect_at = NEVER
        self._next_probe_at = self._next_metadata_check_at = NEVER

    @property
    def outage_safe(self) -> Condition | None:
        """The OutageSafe condition. None in a new leader's first seconds, if it cannot tell yet."""
        if not self._context.options.native_policies:
            return outage.switched_off(self._context.options)
        layer = self._report[1] if self._report else None
        webhooks_ready = self._webhook_probe.webhooks_ready
        return outage.as_reported(layer, webhooks_ready, self._webhooks.fail_deploys)

    @property
    def snapshot(self) -> PolicySnapshot:
        """The policies that `outage_safe` is about. Newer ones may be on their way."""
        return self._report[0] if self._report else self._context.policy_cache.snapshot

    async def run(self) -> None:
        context, enabled = self._context, self._context.options.native_policies
        await wait_until(context.is_fresh)
        exists = await self._objects.any_exists()
        if exists:
            # A leader writes the layer only after the API server has called the webhooks.
            context.mark_reached()
        # A new leader leaves the webhooks as it finds them, until it has evidence either way.
        cover = await self._webhooks.stored_cover() if enabled else Cover.NOTHING
        self._set_proof(Proof(cover, Answer.UNKNOWN, time.monotonic()))

        # With the layer switched off, the only work is to take down one that was on.
        while not enabled and exists is None:
            await asyncio.sleep(_LOOKUP_RETRY_SECONDS)
            exists = await self._objects.any_exists()
        if not enabled and not exists:
            return

        informers = self._objects.informers
        triggers = [*context.triggers, self._webhook_probe.changed, self._step_again]
        triggers += [informer.changed for informer in informers]
        loop = reconcile_loop(
            "writing the native layer", self._reconcile, *triggers, every=1, contained=True
        )
        await run_together(*(informer.run() for informer in informers), loop)

    async def _reconcile(self) -> None:
        try:
            target = self._target = await self._next_target()
            observed = self._observe(target)
            step = next_step(observed, self._proof)
            self._set_proof(step.proof)
            self._update_report(target, observed)
            await self._carry_out(step.action, observed)
        except ApiError:
            raise  # Only the repair of labels and owners lets one through. The layer still holds.
        except Exception as error:
            # After a bug, nothing is known of the layer, so the webhooks must not rely on it.
            self._set_proof(Proof(Cover.NOTHING, Answer.UNKNOWN, self._proof.at))
            self._publish(
                self._context.policy_cache.snapshot, outage.write_failed(str(error)[:500])
            )
            raise

    async def _next_target(self) -> _Target:
        context, previous = self._context, self._target
        snapshot = context.policy_cache.snapshot
        if not context.options.native_policies:
            return _Target(snapshot, outage.switched_off(context.options))
        if self._webhooks.are_lifted:
            return _Target(snapshot, outage.LIFTED)
        if not context.reached:
            # The API server has never called us, and a broken install must block nothing.
            return _Target(snapshot, outage.not_proven())

        # Each version is proven before the next is written, or steady changes would prove none.
        is_rolling_out = (
            self._proof.answer is Answer.UNKNOWN and time.monotonic() < self._rollout_ends_at
        )
        if is_rolling_out and previous and isinstance(previous.layer, CompiledLayer):
            return previous
        layer = await self._compile(snapshot.policies)
        if isinstance(layer, CompiledLayer) and not (previous and previous.layer == layer):
            self._rollout_ends_at = time.monotonic() + _ROLLOUT_SECONDS
            self._next_probe_at = NEVER
        return _Target(snapshot, layer)

    async def _compile(self, policies: PolicySet) -> CompiledLayer | Condition:
        options, hooks = self._context.options, self._context.hooks
        layer_options = LayerOptions(
            namespace=options.namespace,
            excluded=options.excluded,
            controller=options.controller,
            reviewed=Selector(tuple(sorted(self._webhooks.platform_terms, key=str))),
            refuses=options.failure_policy == "Fail",
            only_enforce=any(h.mutates and is_templated(h.group, h.resource) for h in hooks),
        )
        if self._compiled is None or self._compiled[:2] != (policies, layer_options):
            layer: CompiledLayer | Condition
            try:
                layer = await asyncio.to_thread(compile_layer, policies, layer_options)
            except TooLargeError as error:
                layer = outage.too_large(error)
            self._compiled = policies, layer_options, layer
        return self._compiled[2]

    def _observe(self, target: _Target) -> Observed:
        now, policies = time.monotonic(), target.snapshot.policies
        layer = target.layer if isinstance(target.layer, CompiledLayer) else None
        states = self._objects.observe(layer)
        backing_off = self._objects.backing_off(now)
        if now < max(self._next_probe_at, self._repair_in_effect_at):
            backing_off.add(PROBE)
        answer = Answer.UNKNOWN
        if layer and self._reply_is_new:
            answer = self._reply.answer_for(layer.digest)
        self._reply_is_new = False
        return Observed(
            now=now,
            wanted=widest_cover(policies) if layer else Cover.NOTHING,
            can_mutate=self._objects.can_mutate,
            objects=states,
            watching=self._context.is_fresh() and self._objects.watching,
            narrowed=self._narrowing_term() is not None,
            unwritable=self._objects.unwritable,
            backing_off=backing_off,
            answer=answer,
            webhooks_closed=self._webhook_probe.proved_closed or self._webhooks.are_lifted,
            revisions_open=policies.enforces and self._webhooks.may_leave_revisions_to_layer,
        )

    def _narrowing_term(self) -> Term | None:
        """A term that a platform has added to the validating objects, but not to the webhooks."""
        options = self._context.options
        ours = {"namespaceSelector": excluding_namespaces(options.excluded - {options.namespace})}
        policy = get(self._objects.stored(Part.VALIDATING_POLICY), "spec", "matchConstraints")
        binding = get(self._objects.stored(Part.VALIDATING_BINDING), "spec", "matchResources")
        added = {*platforms.added_terms(ours, policy), *platforms.added_terms(ours, binding)}
        return min(added.difference(self._webhooks.platform_terms), key=str, default=None)

    async def _carry_out(self, action: Action, observed: Observed) -> None:
        if action == HOLD:
            if observed.watching and observed.now >= self._next_metadata_check_at:
                self._next_metadata_check_at = observed.now + _METADATA_CHECK_SECONDS
                await self._objects.repair_metadata()
            return
        if action.part:
            await self._objects.change(action)
            if observed.objects[action.part] is ObjectState.EDITED:
                # The edited spec may answer a probe just as ours does, and stay in effect a moment.
                self._repair_in_effect_at = time.monotonic() + _PICKUP_SECONDS
        else:
            await asyncio.sleep(_RAPID_PROBE_SECONDS)
            self._reply = await probe_layer(self._context.cluster, self._context.options)
            self._reply_is_new = True
            if time.monotonic() > self._rollout_ends_at:
                self._next_probe_at = time.monotonic() + 1
        self._step_again.notify()

    def _set_proof(self, proof: Proof) -> None:
        self._proof = proof
        self._webhooks.open_for(proof.cover)

    def _update_report(self, target: _Target, observed: Observed) -> None:
        context, proof = self._context, self._proof
        problem = self._objects.problem_with(VALIDATING)
        # While the webhooks stay open for a change of version or of leader, the proof is expected
        # in a second or two. Saying NotProven meanwhile would flip the status of every policy.
        is_changeover = proof.cover is not Cover.NOTHING or not (self._report or problem)
        if isinstance(target.layer, Condition):
            condition = target.layer
        elif proof.answer is not Answer.UNKNOWN:
            policies, why_not = target.snapshot.policies, self._objects.problem_with(MUTATING)
            condition = outage.proven(
                context.options, context.hooks, policies, observed.fills, why_not
            )
        elif term := self._narrowing_term():
            condition = outage.narrowed(term)
        elif is_changeover and observed.now - proof.at < _STATUS_PATIENCE_SECONDS:
            return
        elif problem:
            condition = outage.write_failed(problem)
        else:
            detail = self._reply.detail or self._objects.problem_with(MUTATING)
            condition = outage.not_proven(detail)
        self._publish(target.snapshot, condition)

    def _publish(self, snapshot: PolicySnapshot, condition: Condition) -> None:
        if (snapshot, condition) != self._report:
            self._report = snapshot, condition
            self.changed.notify()
