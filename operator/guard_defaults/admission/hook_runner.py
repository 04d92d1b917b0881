"""One user-written hook as a link of the admission chain, with limits on what it can do.

Whatever a hook does, it cannot cause a Revision that nobody asked for, undo an enforced value, or
hold up another review. So its change to a template is kept only in a *deploy*: a write in which the
user changed the template too. The change is then listed in an annotation, the *hook record*, so
that a later write does not take it for the user's.
"""

import asyncio
import logging

import orjson

from guard_defaults import knative
from guard_defaults.admission import metrics
from guard_defaults.admission.facts import Facts, resolve
from guard_defaults.admission.hook_threads import IsolatedFunction
from guard_defaults.admission.review import Phase, RefusedError, Review
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import MalformedError, get, put
from guard_defaults.hooks import Hook, Refusal, Request, User
from guard_defaults.knative import TEMPLATE, pod_template_of
from guard_defaults.policy import hook_record, templates
from guard_defaults.policy.enforcement import new_violations

log = logging.getLogger(__name__)


class HookError(Exception):
    """A hook failed. The review then has no answer, so the webhook's failure policy applies."""

    def __init__(self, hook: str, cause: str, detail: str = "") -> None:
        super().__init__(f'hook "{hook}" {cause}: {detail}' if detail else f'hook "{hook}" {cause}')
        self.hook = hook
        self.cause = cause
        """Safe to log, unlike the detail, which may quote the object."""

    def report(self, review: Review) -> None:
        """Log the failure, and count it."""
        metrics.HOOK_FAILURES.labels(self.hook).inc()
        fields = review.log_fields | {"hook": self.hook}
        log.error("hook %s %s", self.hook, self.cause, exc_info=self.__cause__, extra=fields)


class HookLink:
    """Calls a hook on the reviews that it asked for, and checks what it did to the object."""

    def __init__(
        self, name: str, hook: Hook, facts: Facts, controller: str, timeout: float
    ) -> None:
        """`controller` is the user name of Knative's controller. `timeout` is in seconds."""
        self._name = name
        self._hook = hook
        self._facts = facts
        self._controller = controller
        self._timeout = timeout
        self._function = IsolatedFunction(hook.function)

    def wants(self, phase: Phase, review: Review) -> bool:
        hook = self._hook
        return (
            hook.mutates == (phase == "mutate")
            and (hook.group, hook.resource) == (review.group, review.resource)
            and hook.version in (None, review.version)
            and review.operation in hook.operations
            and (hook.controller_writes or review.username != self._controller)
            # As with a webhook's objectSelector, a match of the new or the old labels is enough, so
            # that a hook also sees the write that takes its label off.
            and any(
                hook.selector.matches(knative.labels_of(obj))
                for obj in (review.object, review.old)
                if obj is not None
            )
        )

    async def run(self, phase: Phase, review: Review) -> None:
        edited = await self._call(review)
        if phase == "validate" or edited == review.object:
            return
        try:
            if review.has_template:
                # Reading the annotations raises if the hook left them malformed. That must be found
                # now: adding the hook record would replace a malformed map with a valid one.
                pod_template_of(edited)
                edited = _without_unwanted_revision(review, edited)
            if review.has_template or review.is_revision:
                await self._check_enforced_values(review, edited)
        except MalformedError as error:
            raise HookError(self._name, "left a malformed object", str(error)) from error
        review.object = edited

    async def _call(self, review: Review) -> Object:
        """Run the hook's function, and return the object as it left it."""
        # The hook gets copies, since one that overruns its time goes on running and editing them.
        obj = _deep_copy(review.object)
        request = Request(
            operation=review.operation,
            namespace=review.namespace or None,
            old_object=review.old and _deep_copy(review.old),
            user=User(name=review.username, groups=review.groups),
            dry_run=review.dry_run,
        )
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                returned = await self._function(obj, request)
            if returned is not None:
                raise TypeError("a hook returns None; change the object in place, or raise Refusal")
            # Copying again raises if the hook put in anything that is not JSON.
            return _deep_copy(obj)
        except Refusal as refusal:
            raise RefusedError(f'{refusal} (hook "{self._name}")') from refusal
        except Exception as error:
            if deadline.expired():
                raise HookError(self._name, f"overran its {self._timeout:g}s") from error
            raise HookError(self._name, f"raised {type(error).__name__}", str(error)) from error
        finally:
            review.warnings += request._warnings

    async def _check_enforced_values(self, review: Review, edited: Object) -> None:
        """Raise if the hook's edit breaks Enforce.

        The validating webhook would catch that too, but it skips the writes of Knative's
        controller, on which hooks may run.
        """
        resolution = await resolve(self._facts, review.namespace, review.object, review.old)
        broken = new_violations(resolution, pod_template_of(review.object), pod_template_of(edited))
        if broken:
            detail = f'GuardDefaults "{broken[0].policy}" enforces {broken[0].problem}'
            raise HookError(self._name, "broke an enforced value", detail)


def _without_unwanted_revision(review: Review, edited: Object) -> Object:
    """The edited object, with its template change recorded in a deploy and undone in any other."""
    obj, stored = review.object, review.old
    if get(edited, *TEMPLATE) == get(obj, *TEMPLATE):
        return edited
    is_deploy = stored is None or templates.is_deploy(obj, stored)
    # Knative reverts any edit to a Configuration that a Service owns.
    if is_deploy and not knative.owned_by_service(obj):
        return hook_record.with_record(obj, edited)
    return put(edited, TEMPLATE, get(obj, *TEMPLATE))


def _deep_copy(obj: Object) -> Object:
    copy: Object = orjson.loads(orjson.dumps(obj))
    return copy
