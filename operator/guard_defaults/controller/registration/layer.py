"""The leader's reconciler of the native layer, and the proof that it is in effect.

The webhooks fail open only while the layer `holds`, and the layer is deleted only once they are
known to be closed. So at no step are both open.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

from guard_defaults.api import names
from guard_defaults.api.names import Object
from guard_defaults.cluster import resources
from guard_defaults.cluster.catalog import Snapshot
from guard_defaults.cluster.client import ApiError
from guard_defaults.cluster.loops import Signal, repeat, together, until
from guard_defaults.cluster.mirror import Mirror, whole
from guard_defaults.controller.registration import outage
from guard_defaults.controller.registration.managed import Managed
from guard_defaults.controller.runtime.view import View
from guard_defaults.policy.cel.native import Compiled, Target, TooLargeError, compile_layer
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.verdict import Verdict

# The API server takes a change in within a second, and then compiles it.
_PATIENCE_SECONDS = 6
_PROOF_SECONDS = 5
_REFUSED = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY
_MARK = {"metadata": {"annotations": {names.PROBE: "layer"}}}

log = logging.getLogger(__name__)


class State(NamedTuple):
    snapshot: Snapshot
    """The policies that this is about. The next may be on their way."""
    holds: bool
    verdict: Verdict
    """OutageSafe, once the webhooks have followed."""


class Layer:
    def __init__(self, view: View, webhooks_closed: Callable[[], bool]) -> None:
        self.state: State | None = None
        self.changed = Signal()
        self._view = view
        self._webhooks_closed = webhooks_closed
        self._compiled: tuple[PolicySet, Target, Compiled | Verdict] | None = None
        self._proven: tuple[Compiled | None, float] = None, 0
        """And until when that proof counts."""
        self._may_exist = True
        # The owner is a role that older charts lack, so a rollback collects the layer too.
        role = view.options.owner_cluster_role
        options = replace(view.options, owner_cluster_role=role and f"{role}-native")
        copies = [Mirror(view.cluster, each, whole, name=names.APP) for each in resources.NATIVE]
        self._objects = [Managed(view.cluster, options, each, names.APP, "spec") for each in copies]

    @property
    def held(self) -> PolicySet | None:
        """The policies of the proven layer, if there is one."""
        return self.state.snapshot.policies if self.state and self.state.holds else None

    async def run(self) -> None:
        enabled = self._view.options.native_policies
        copies = [each.copy for each in self._objects if enabled]
        signals = *self._view.signals, *(copy.changed for copy in copies)
        reconciler = repeat(
            "writing the native layer", self._reconcile, *signals, every=1, contained=True
        )
        await together(*(copy.run() for copy in copies), reconciler)

    async def _reconcile(self) -> None:
        view, snapshot = self._view, self._view.catalog.snapshot
        if not view.is_fresh():
            return
        try:
            if self.state is None:
                await self._look_around()
            wanted = outage.obstacle(view) or await self._compile(snapshot.policies)
            if isinstance(wanted, Compiled):
                await self._install(snapshot, wanted)
                return
            self._publish(snapshot, wanted)
            if self._may_exist and (outage.is_lifted(view) or self._webhooks_closed()):
                await self._remove()
        except Exception as error:
            status = error.status if isinstance(error, ApiError) else None
            failed = outage.failed(error, view.options)
            self._proven = None, 0
            if status != HTTPStatus.CONFLICT:
                self._publish(snapshot, failed)
            # A layer that cannot follow the policies would refuse what they now allow, so it goes.
            if status in _REFUSED and self._compiled:
                self._compiled = *self._compiled[:2], failed
            elif status == HTTPStatus.FORBIDDEN and self._webhooks_closed():
                await self._remove()
            raise

    async def _look_around(self) -> None:
        await self._view.note_closed()
        if await self._find(self._objects[0]):
            self._view.mark_reached()
        if self._view.options.native_policies:
            with contextlib.suppress(TimeoutError):
                loaded = until(lambda: all(each.copy.loaded for each in self._objects))
                await asyncio.wait_for(loaded, 2)

    async def _compile(self, policies: PolicySet) -> Compiled | Verdict:
        target = outage.target(self._view)
        if not self._compiled or self._compiled[:2] != (policies, target):
            try:
                compiled: Compiled | Verdict = await asyncio.to_thread(
                    compile_layer, policies, target
                )
            except TooLargeError as error:
                compiled = outage.too_large(error)
            self._compiled = policies, target, compiled
        return self._compiled[2]

    async def _install(self, snapshot: Snapshot, compiled: Compiled) -> None:
        self._may_exist = True
        view, wanted = self._view, self._wanted(compiled)
        fills = len(wanted) > 2

        def is_intact() -> bool:
            return all(each.is_intact and each.copy.fresh for each in wanted)

        if outage.would_uncover_revisions(view, snapshot.policies):
            self._publish(snapshot, outage.NOT_PROVEN)
            return
        if self.state and not is_intact():
            self._publish(snapshot, outage.NOT_PROVEN)
            self._proven = None, 0
        if self._proven[0] is not compiled or time.monotonic() > self._proven[1]:
            self._proven = None, 0
            for each, spec in wanted.items():
                await each.write(spec)
            if not compiled.mutating:
                await self._remove(self._objects[2:])
            # Each version is proven before the next is written, or steady changes would prove none.
            # Until then the version before it is in effect, so the webhooks stay as they are.
            deadline = time.monotonic() + _PATIENCE_SECONDS
            expected = f"{compiled.digest} " + (f"filled-{compiled.digest}" if fills else "layer")
            while not await self._probe(expected):
                await asyncio.sleep(0.1)
                given_up = time.monotonic() > deadline or not is_intact()
                if given_up or not self.held:
                    self._publish(snapshot, outage.NOT_PROVEN)
                if given_up:
                    return
            self._proven = compiled, time.monotonic() + _PROOF_SECONDS
        if narrowed := outage.narrowed(view, self._objects[0].stored, self._objects[1].stored):
            self._publish(snapshot, narrowed)
        else:
            self._publish(snapshot, outage.proven(view, snapshot.policies, fills), holds=True)

    def _wanted(self, compiled: Compiled) -> dict[Managed, Object]:
        policy, binding, *mutating = self._objects
        bound = {"policyName": names.APP}
        action = "Deny" if self._view.options.failure_policy == "Fail" else "Warn"
        wanted = {policy: compiled.validating, binding: bound | {"validationActions": [action]}}
        # The newest version that the cluster serves now, if any.
        for policy, binding in zip(mutating[::2], mutating[1::2], strict=True):
            if compiled.mutating and policy.copy.served and binding.copy.served:
                return wanted | {policy: compiled.mutating, binding: bound}
        return wanted

    async def _probe(self, expected: str) -> bool:
        """The validating policy refuses a marked dry run on our Lease, and says what it is."""
        path = resources.LEASES.path(names.LEASE, self._view.options.namespace)
        try:
            said = " ".join(await self._view.cluster.warnings_of_dry_run(path, _MARK))
        except ApiError as error:
            if error.status == 0:
                raise
            said = str(error)
        return expected in said

    async def _find(self, managed: Managed) -> Object | None:
        try:
            return await self._view.cluster.find(managed.copy.resource.path(names.APP))
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return None  # Roles that give no right to the layer have never made one.

    async def _remove(self, objects: list[Managed] | None = None) -> None:
        """Each binding goes before its policy."""
        for each in reversed(objects or self._objects):
            if (each.stored or not objects) and await self._find(each):
                await self._view.cluster.delete(each.copy.resource.path(names.APP))
                log.info("deleted %s", each.title)
        self._may_exist = bool(objects)

    def _publish(self, snapshot: Snapshot, verdict: Verdict, holds: bool = False) -> None:
        if (state := State(snapshot, holds, verdict)) != self.state:
            self.state = state
            self.changed.notify()
