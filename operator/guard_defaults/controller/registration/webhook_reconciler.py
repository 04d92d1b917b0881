"""The leader's reconciler of the two webhook configurations."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple, NoReturn

from guard_defaults.api import names
from guard_defaults.api.conditions import Condition, false
from guard_defaults.cluster.loops import Trigger, reconcile_loop
from guard_defaults.connection.client import ApiError
from guard_defaults.controller import metrics
from guard_defaults.controller.context import ControllerContext
from guard_defaults.controller.registration import paths, platforms
from guard_defaults.controller.registration.webhook_configuration import WebhookConfiguration
from guard_defaults.controller.registration.webhooks import Builder, WebhookInputs

_RESUME = f"Remove the annotation {names.PAUSED}"


class Registration(NamedTuple):
    """The outcome of one pass over both configurations, for the probe to verify."""

    inputs: WebhookInputs
    probe_paths: Sequence[str] = ()
    """The paths that the API server calls in a probe once it uses these configurations."""
    notes: Sequence[str] = ()
    """Remarks for the message of WebhooksReady."""
    problem: Condition | None = None
    """Why the configurations are not as they should be."""
    problem_is_transient: bool = False
    """The problem is of a kind that is usually gone in a moment, so it is not reported at once."""
    write_count: int = 0
    """Writes so far. Without it a repair would equal the earlier outcome, and get no new probe."""


class WebhookReconciler:
    """Writes the configurations that the policies and the certificate call for."""

    def __init__(self, context: ControllerContext) -> None:
        self.registration: Registration | None = None
        """None before the first pass, and after one whose writes may or may not have landed."""
        self.changed = Trigger()
        self._context = context
        self._write_count = 0
        self._configurations = {
            phase: WebhookConfiguration(context.cluster, context.options, informer)
            for phase, informer in context.configurations.items()
        }

    @property
    def inputs(self) -> WebhookInputs:
        """What the configurations should be built from now."""
        registered = (entry for each in self._configurations.values() for entry in each.entries)
        return WebhookInputs.of(
            self._context.policy_cache.snapshot.policies,
            self._context.certificate_watcher.bundle,
            paths.token_for(registered, self._context.secret.only),
            self._context.reached,
        )

    async def run(self) -> NoReturn:
        triggers = self._context.triggers
        await reconcile_loop("registering the webhooks", self._reconcile, *triggers, every=60)

    async def _reconcile(self) -> None:
        if not self._context.is_fresh():
            return
        await self._context.recover_reached()
        inputs = self.inputs
        try:
            registration = await self._register(inputs) if inputs.ca_bundle else None
        except ApiError as error:
            self._publish(self._after_failure(inputs, error))
            raise
        self._publish(self._with_certificate_problem(inputs, registration))

    async def _register(self, inputs: WebhookInputs) -> Registration:
        probe_paths, notes, problem = [], [], None
        for phase, managed in self._configurations.items():
            builder = Builder(phase, self._context.options, self._context.hooks, inputs)
            entries, probe_path = builder.build()
            probe_paths.append(probe_path)
            if managed.is_paused:
                notes.append(f"{managed.title} is paused, by {names.PAUSED}, and is not repaired")
                if not managed.is_current(entries):
                    cause = f"{managed.title} is paused and not as it should be"
                    problem = false("Paused", f"{_RESUME} to resume, because {cause}")
            elif await managed.write(entries):
                self._write_count += 1
                metrics.REGISTRATIONS.inc()
            if not problem and not managed.is_exactly(entries):
                notes.append(f"the platform alters {managed.title} as it is written; check it")
            stored = {entry["name"]: entry for entry in managed.entries}
            for entry in entries:
                terms = platforms.added_terms(entry, stored.get(entry["name"]))
                notes += [f"kept an added namespace term, {term}" for term in terms]
        unique_notes = list(dict.fromkeys(notes))
        return Registration(inputs, probe_paths, unique_notes, problem, False, self._write_count)

    def _after_failure(self, inputs: WebhookInputs, error: ApiError) -> Registration | None:
        if error.status in (0, HTTPStatus.CONFLICT):  # 0 is no answer at all.
            return None
        message = f"Check the operator's RBAC, because it cannot register the webhooks: {error}"
        # If only reading the owner role or repairing the metadata failed, as it can while the API
        # server restarts, the webhooks go on working.
        options, hooks = self._context.options, self._context.hooks
        are_current = all(
            managed.is_current(Builder(phase, options, hooks, inputs).build()[0])
            for phase, managed in self._configurations.items()
        )
        problem = false("RegistrationFailed", message)
        return Registration(inputs, problem=problem, problem_is_transient=are_current)

    def _with_certificate_problem(
        self, inputs: WebhookInputs, registration: Registration | None
    ) -> Registration | None:
        """`registration` is None if there was no CA bundle to register."""
        options, fault = self._context.options, self._context.certificate_watcher.problem
        if not fault or (registration and registration.problem):
            return registration
        secret = f"Secret {options.namespace}/{options.secret}"
        if options.tls_secret:
            message = f"Fix {secret} or whatever issues it, because it {fault}"
            if registration:
                message += "; the last good certificate is still served"
            return Registration(inputs, problem=false("CertificateInvalid", message))
        if registration:
            # The leader is about to renew its own Secret, and the probe shows if that is too late.
            return registration
        message = f"Check the leader's log and the nodes' clocks, because {secret} {fault}"
        problem = false("CertificateInvalid", message)
        return Registration(inputs, problem=problem, problem_is_transient=True)

    def _publish(self, registration: Registration | None) -> None:
        if registration != self.registration:
            self.registration = registration
            self.changed.notify()
