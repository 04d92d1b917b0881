"""Try a hook with no cluster, through the chain that the operator runs."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from guard_defaults.admission.chain import Chain
from guard_defaults.admission.facts import Facts
from guard_defaults.admission.hook_loading import NamedHook
from guard_defaults.admission.hook_runner import HookError
from guard_defaults.admission.review import RefusedError, Review
from guard_defaults.api.names import KNATIVE_CONTROLLER, Object
from guard_defaults.api.unstructured import get
from guard_defaults.hooks import Hook, Refusal, User

__all__ = ["CONTROLLER", "Result", "try_hook"]

CONTROLLER = User(name=KNATIVE_CONTROLLER)
"""Knative's controller, as the `user` of a write."""

_ORDINARY_USER = User(name="developer", groups=("system:authenticated",))


@dataclass(frozen=True, kw_only=True)
class Result:
    """What became of the write that a hook was tried on."""

    object: Object
    """The object as the operator would pass it on."""
    warnings: list[str]
    refusal: Refusal | None
    """None if the write is admitted."""


def try_hook(
    hook: Hook,
    obj: Object,
    *,
    old_object: Object | None = None,
    operation: Literal["CREATE", "UPDATE", "DELETE"] | None = None,
    user: User = _ORDINARY_USER,
    dry_run: bool = False,
) -> Result:
    """Run a hook on one write: a create, or with `old_object` an update.

    As in the operator, the hook is skipped unless its group, version, operations and selector
    match, and its change to a Knative template counts only in a create, or an update in which the
    user changed the template too. `obj` is not changed. An error in the hook is raised as it is.
    Call this from a plain function, not an async one.
    """
    group, _, version = obj.get("apiVersion", "").rpartition("/")
    review = Review(
        operation=operation or ("CREATE" if old_object is None else "UPDATE"),
        group=group,
        version=version,
        resource=hook.resource,
        namespace=get(obj, "metadata", "namespace") or "",
        object=obj,
        old=obj if operation == "DELETE" else old_object,
        username=user.name,
        groups=user.groups,
        dry_run=dry_run,
    )
    name = getattr(hook.function, "__name__", "hook")
    chain = Chain([NamedHook(name, hook)], Facts())
    refusal = None
    try:
        asyncio.run(chain.run("mutate" if hook.mutates else "validate", review))
    except RefusedError as error:
        # The chain also refuses a malformed object by itself, with no Refusal behind the error.
        refusal = error.__cause__ if isinstance(error.__cause__, Refusal) else Refusal(str(error))
    except HookError as error:
        raise error.__cause__ or error from None
    return Result(object=review.object, warnings=review.warnings, refusal=refusal)
