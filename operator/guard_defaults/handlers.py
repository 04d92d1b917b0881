"""Every Kopf handler: what the operator does, at a glance.

`guard-defaults run` runs this module, and so does `kopf run --standalone -A -m` with its name.
A handler's `id` begins the path at which the API server calls it.

In the admission handlers, `body` and `old` hold placeholders for the UID, annotations, labels,
template and status (admission/kopf_body.py says why). Read the objects from `review_of` instead.
"""

import os
from typing import Any

import kopf

from guard_defaults.admission import traffic
from guard_defaults.admission.kopf_body import patch_function
from guard_defaults.admission.kopf_review import review_of
from guard_defaults.api.names import APP, GROUP, PLURAL, SERVING, VERSION
from guard_defaults.controller.registration.webhooks import open_timeout
from guard_defaults.controller.replica import Replica
from guard_defaults.controller.runtime import kopf_connection, kopf_settings
from guard_defaults.controller.status import events
from guard_defaults.flags.run import from_environment

# Without this, Kopf looks up the user's name, which fails for a UID with no passwd entry.
os.environ.setdefault("POD_ID", APP)


@kopf.on.startup(errors=kopf.ErrorsMode.PERMANENT)
async def start(settings: kopf.OperatorSettings, memo: kopf.Memo, **_: Any) -> None:
    """Check the cluster and set Kopf up. Under `kopf run`, flags come from the environment."""
    replica = memo.replica = await Replica.start(memo.get("flags") or from_environment())
    kopf_settings.configure(settings, replica.serve)
    # A hook on any other kind is reviewed by the same two handlers as Knative's kinds.
    for hook in replica.context.hooks:
        kopf_settings.register(hook, mutate if hook.mutates else validate)


@kopf.on.login()
async def log_in(memo: kopf.Memo, **_: Any) -> kopf.AiohttpSession:
    return kopf_connection.connect(memo.replica.context.cluster)


@kopf.on.cleanup()
async def clean_up(memo: kopf.Memo, **_: Any) -> None:
    await memo.replica.close()


@kopf.on.mutate(SERVING, "v1", "services", id="mutate")
@kopf.on.mutate(SERVING, "v1", "configurations", id="mutate")
@kopf.on.mutate(SERVING, "v1", "revisions", id="revision")
async def mutate(
    body: kopf.Body,
    userinfo: kopf.UserInfo,
    warnings: list[str],
    patch: kopf.Patch,
    memo: kopf.Memo,
    old: kopf.Body | None = None,
    **request: Any,
) -> None:
    """Add the defaults to a template that the user has changed, and to a new Revision."""
    with review_of(body, old, userinfo, warnings, **request) as review:
        await memo.replica.chain.run("mutate", review)
    patch.fns.append(patch_function(review.object))


@kopf.on.validate(SERVING, "v1", "services", id="validate")
@kopf.on.validate(SERVING, "v1", "configurations", id="validate")
@kopf.on.validate(SERVING, "v1", "revisions", id="validate")
@kopf.on.validate(SERVING, "v1", "routes", id="validate")
@kopf.on.validate(GROUP, VERSION, PLURAL, id="validate")
async def validate(
    body: kopf.Body,
    userinfo: kopf.UserInfo,
    warnings: list[str],
    memo: kopf.Memo,
    old: kopf.Body | None = None,
    **request: Any,
) -> None:
    """Refuse final values that break Enforce, and a policy that is invalid."""
    with review_of(body, old, userinfo, warnings, **request) as review:
        await memo.replica.chain.run("validate", review)


@kopf.on.validate(SERVING, "v1", "services", id="traffic")
@kopf.on.validate(SERVING, "v1", "configurations", id="traffic")
@kopf.on.validate(SERVING, "v1", "routes", id="traffic")
async def validate_traffic(
    body: kopf.Body,
    userinfo: kopf.UserInfo,
    warnings: list[str],
    memo: kopf.Memo,
    old: kopf.Body | None = None,
    **request: Any,
) -> None:
    """Under a strict policy, refuse to make a Revision without the enforced values reachable."""
    context = memo.replica.context
    seconds = open_timeout(context.options) / 2
    with review_of(body, old, userinfo, warnings, **request) as review:
        await traffic.check_write(
            review, memo.replica.facts, seconds=seconds, now=context.cluster.now()
        )


@kopf.on.event(GROUP, VERSION, PLURAL)
async def policy_changed(event: kopf.RawEvent, body: kopf.Body, memo: kopf.Memo, **_: Any) -> None:
    """Post an Event for each condition of a policy that has changed. `memo` is this policy's."""
    current = events.condition_states(body.status)
    # Kopf's first listing has no event type. Post no Events for it, or each restart would repeat
    # them.
    previous = memo.get("conditions", current if event["type"] is None else set())
    memo.conditions = current
    if memo.replica.election.leading:
        for change in events.events_since(previous, body.status):
            kopf.event(body, type=change.type, reason=change.reason, message=change.message)
