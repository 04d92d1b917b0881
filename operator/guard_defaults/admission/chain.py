"""The admission chain: the built-in logic and the admin's hooks, run in order on one review.

Each of them is a *link*. A *deploy* is a write in which the user changed the template, and only a
deploy may get new defaults, because any change to a template makes Knative create a Revision.
"""

from collections.abc import Iterable

from guard_defaults.admission.builtin import BuiltIn
from guard_defaults.admission.facts import Facts
from guard_defaults.admission.hook_loading import NamedHook
from guard_defaults.admission.hook_runner import HookError, HookLink
from guard_defaults.admission.review import Phase, RefusedError, Review
from guard_defaults.api.names import KNATIVE_CONTROLLER
from guard_defaults.api.unstructured import MalformedError
from guard_defaults.knative import owned_by_service
from guard_defaults.policy import templates, writes

HOOK_TIMEOUT = 2.0


class Chain:
    """Runs each link that wants a review, and hands the edited object from one to the next.

    The webhooks, `guard-defaults preview` and `guard_defaults.testing` all use it, so they agree.
    """

    def __init__(
        self,
        links: Iterable[NamedHook],
        facts: Facts,
        controller: str = KNATIVE_CONTROLLER,
        hook_timeout: float = HOOK_TIMEOUT,
    ) -> None:
        """`controller` is the user name of Knative's controller."""
        self._controller = controller
        self._links = [
            HookLink(name, hook, facts, controller, hook_timeout)
            if hook
            else BuiltIn(facts, controller)
            for name, hook in links
        ]

    async def run(self, phase: Phase, review: Review) -> None:
        """Update `review.object` and `review.warnings`, or raise RefusedError or HookError."""
        ran = []
        try:
            for link in self._links:
                if link.wants(phase, review):
                    await self._run_link(link, phase, review)
                    ran.append(link)
            hook_followed_built_in = any(isinstance(link, BuiltIn) for link in ran[:-1])
            if phase == "mutate" and review.has_template and hook_followed_built_in:
                _keep_stored_template_unless_deploy(review)
        except MalformedError as error:
            raise RefusedError(str(error), code=400) from error

    async def _run_link(self, link: BuiltIn | HookLink, phase: Phase, review: Review) -> None:
        try:
            await link.run(phase, review)
        except HookError as error:
            # A hook's failure must not stop Knative's controller. Nor may it cost a new Revision
            # its values, as it would if the whole review were left to the failure policy.
            if review.username != self._controller or not review.is_revision:
                raise
            error.report(review)


def _keep_stored_template_unless_deploy(review: Review) -> None:
    """Decide again whether the write is a deploy, now that the last hook has run.

    The stored template has the edits of every hook. When the built-in logic ran, the request still
    lacked those of the later hooks, and so may have looked like a deploy and got new defaults. If
    the user's part turns out to be unchanged, those defaults must not cause a Revision.
    """
    obj, stored = review.object, review.old
    if stored is None or owned_by_service(obj) or writes.rollout_requested(obj, stored):
        return
    if not templates.is_deploy(obj, stored):
        review.object = templates.with_stored_template(obj, stored)
