"""The native layer's four objects: their informers, writes and back-off.

The layer is a validating and a mutating admission policy, each with a binding. It checks writes
while no operator pod answers, so the webhooks fail open for as long as it is known to work.
"""

import logging
import time
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

from guard_defaults.api import names
from guard_defaults.api.names import Object
from guard_defaults.cluster import resources
from guard_defaults.cluster.informer import Informer, without_managed_fields
from guard_defaults.cluster.loops import Clock
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.controller.options import Options
from guard_defaults.controller.registration.layer_steps import (
    MUTATING,
    PROOF_LIFETIME_SECONDS,
    VALIDATING,
    Action,
    ObjectState,
    Part,
)
from guard_defaults.controller.registration.managed_object import ManagedObject
from guard_defaults.native.compiler import CompiledLayer

# Kyverno 1.16 replays every stored object against each admission policy, as if it were being
# created, and reports the refusals. It skips a policy that has this label, whatever the value.
_EXTRA_LABELS = {"reports.kyverno.io/disabled": "true"}
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 30
_NO_ANSWER = 0
_INVALID = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)

log = logging.getLogger(__name__)


class _Failure(NamedTuple):
    """A write or a delete that has failed, and has not succeeded since."""

    status: int
    message: str
    spec: Object | None
    """What the object should have been then. Another spec is tried without waiting."""
    first_at: float
    last_at: float
    delay: float
    is_lasting: bool
    """It is taken to be permanent. The write is still retried, but the object is `unwritable`."""


class LayerObjects:
    """The four objects by name, with the spec that each should have."""

    def __init__(self, cluster: Cluster, options: Options, clock: Clock = time.monotonic) -> None:
        self._cluster = cluster
        self._clock = clock
        self._validation_action = "Deny" if options.failure_policy == "Fail" else "Warn"
        self._specs: dict[Part, Object] = {}
        self._failures: dict[Action, _Failure] = {}

        # Their owner is a second ClusterRole, which the chart of release 0.1 does not have. A
        # rollback to that release deletes the role, and Kubernetes garbage-collects these objects.
        role = options.owner_cluster_role
        options = replace(options, owner_cluster_role=role and f"{role}-native")
        by_kind: dict[tuple[str, str], ManagedObject] = {}
        for resource in resources.NATIVE:
            informer = Informer(cluster, resource, without_managed_fields, name=names.APP)
            by_kind[resource.kind, resource.version] = ManagedObject(
                cluster, options, informer, names.APP, "spec", _EXTRA_LABELS
            )
        self._all = list(by_kind.values())
        self._validating = {
            Part.VALIDATING_POLICY: by_kind["ValidatingAdmissionPolicy", "v1"],
            Part.VALIDATING_BINDING: by_kind["ValidatingAdmissionPolicyBinding", "v1"],
        }
        self._mutating_by_version = [
            {
                Part.MUTATING_POLICY: by_kind["MutatingAdmissionPolicy", version],
                Part.MUTATING_BINDING: by_kind["MutatingAdmissionPolicyBinding", version],
            }
            for version in ("v1", "v1beta1")
        ]

    @property
    def informers(self) -> list[Informer[Object]]:
        return [managed.informer for managed in self._all]

    @property
    def watching(self) -> bool:
        """Whether the validating objects are up to date, and the other kinds have been tried."""
        all_tried = all(informer.synced or informer.failure for informer in self.informers)
        return all_tried and all(managed.informer.fresh for managed in self._validating.values())

    @property
    def can_mutate(self) -> bool:
        """Whether the layer given to `observe` has a mutating policy of a kind that is served."""
        return Part.MUTATING_POLICY in self._specs

    @property
    def unwritable(self) -> set[Part]:
        """The objects whose writes fail in a way that is not expected to end by itself."""
        failures = {part: self._failures.get(Action("write", part)) for part in Part}
        return {part for part, failure in failures.items() if failure and failure.is_lasting}

    def backing_off(self, now: float) -> set[Action]:
        """The writes and deletes that failed too recently to be tried again."""
        return {
            action
            for action, failure in self._failures.items()
            if now < failure.last_at + failure.delay
            and action.part
            and failure.spec == self._specs.get(action.part)
        }

    def stored(self, part: Part) -> Object | None:
        managed = self._served().get(part)
        return managed.stored if managed else None

    def problem_with(self, parts: tuple[Part, ...]) -> str | None:
        """Why the VALIDATING or the MUTATING objects cannot be written or read, if they cannot."""
        for part in parts:
            failure = self._failures.get(Action("write", part))
            if failure and failure.status != HTTPStatus.CONFLICT:
                return failure.message
        pairs = [self._validating] if parts == VALIDATING else self._mutating_by_version
        for managed in (managed for pair in pairs for managed in pair.values()):
            if managed.informer.forbidden:  # RBAC forbids the list or the watch.
                return f"{managed.title} cannot be read: {managed.informer.failure}"
        return None

    def observe(self, layer: CompiledLayer | None) -> dict[Part, ObjectState]:
        """Make this the desired layer (None for no layer), and compare each object with it."""
        served = self._served()
        specs = self._specs_of(layer) if layer else {}
        self._specs = {part: spec for part, spec in specs.items() if part in served}
        states = dict.fromkeys(Part, ObjectState.ABSENT)
        for part, managed in served.items():
            states[part] = managed.observe(self._specs.get(part))
        for part, state in states.items():
            if state is ObjectState.CURRENT or part not in self._specs:
                self._failures.pop(Action("write", part), None)
        return states

    async def change(self, action: Action) -> None:
        """Carry out a write or a delete. A failure is recorded, and puts the action in back-off."""
        assert action.part
        managed, spec = self._served()[action.part], self._specs.get(action.part)
        try:
            await (managed.write(spec) if action.verb == "write" else managed.delete())
        except ApiError as error:
            message = f"the API server did not {action.verb} {managed.title}: {str(error)[:500]}"
            self._record_failure(action, error.status, message, spec)
        else:
            self._failures.pop(action, None)

    async def repair_metadata(self) -> None:
        """Restore the labels and the owner, which has a new UID if its role was created again."""
        for part, spec in self._specs.items():
            managed = self._served().get(part)
            # With a current spec, `write` changes only the metadata. Any other spec must wait for
            # its turn in `layer_steps`.
            if managed and managed.stored and managed.is_current(spec):
                await managed.write(spec)

    async def any_exists(self) -> bool | None:
        """Ask the API server, for use before the informers run. None if an error hides it."""
        is_certain = True
        for managed in self._all:
            try:
                if await self._cluster.find(managed.path):
                    return True
            except ApiError as error:
                if error.status == _NO_ANSWER:
                    return None
                is_certain = False
        return False if is_certain else None

    def _served(self) -> dict[Part, ManagedObject]:
        """The validating objects, and the mutating ones in the newest API version served."""
        for mutating in self._mutating_by_version:
            if all(managed.informer.served for managed in mutating.values()):
                return self._validating | mutating
        return self._validating

    def _specs_of(self, layer: CompiledLayer) -> dict[Part, Object]:
        binding: Object = {"policyName": names.APP}
        specs = {
            Part.VALIDATING_POLICY: layer.validating,
            Part.VALIDATING_BINDING: binding | {"validationActions": [self._validation_action]},
        }
        if layer.mutating:
            specs |= {Part.MUTATING_POLICY: layer.mutating, Part.MUTATING_BINDING: binding}
        return specs

    def _record_failure(
        self, action: Action, status: int, message: str, spec: Object | None
    ) -> None:
        now, previous = self._clock(), self._failures.get(action)
        first_at, delay, was_lasting = now, _FIRST_RETRY_SECONDS, False
        if previous:
            first_at, was_lasting = previous.first_at, previous.is_lasting
            delay = min(2 * previous.delay, _LONGEST_RETRY_SECONDS)
        is_lasting = was_lasting or _is_lasting(action, status, now - first_at)
        self._failures[action] = _Failure(status, message, spec, first_at, now, delay, is_lasting)
        # A conflict only means that the informer was behind.
        if status != HTTPStatus.CONFLICT and (not previous or previous.message != message):
            log.warning("%s; it will be retried", message)


def _is_lasting(action: Action, status: int, seconds_failing: float) -> bool:
    if action.part in MUTATING:
        # Without these, writes are still checked, and a later success restores them. So it is
        # harmless to give up at the first error.
        return status not in (_NO_ANSWER, HTTPStatus.CONFLICT)
    # Giving up on these closes the webhooks, and a 403 can be transient: an API server that has
    # just restarted gives it until it has loaded RBAC. So wait for as long as the webhooks stay
    # open anyway after the layer was last seen to work.
    return status in _INVALID or seconds_failing >= PROOF_LIFETIME_SECONDS
