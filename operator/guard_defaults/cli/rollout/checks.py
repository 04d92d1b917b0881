"""The warnings that a rollout gives: about its plan, and about each Revision that it made.

All of them are advice. So a fact that cannot be read gives a warning too, and stops nothing.

`step.mark` is the annotation by which this run or an earlier one asked for the new Revision.
Guard is Knative's Security-Guard. It is an extension: a plug-in of the queue-proxy sidecar, which
an annotation on the template activates.
"""

import contextlib
from collections.abc import Iterable, Sequence

from guard_defaults import knative
from guard_defaults.api.names import Object
from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.api.unstructured import get
from guard_defaults.cli.rollout import services
from guard_defaults.cli.rollout.plan import Step
from guard_defaults.cluster import listers, resources
from guard_defaults.cluster.listers import Scope
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.coverage.prerequisites import stored_condition
from guard_defaults.policy.normalized import is_active, normalize

# knative.TOKEN is the field name automountServiceAccountToken.
_NO_TOKEN = f"{knative.TOKEN}: false, so Guard will not start"


async def check_plan(
    cluster: Cluster, scope: Scope, policies: Iterable[Object], steps: Sequence[Step]
) -> None:
    """Warn where an extension will not run, or where Ready will prove nothing."""
    planned = [step for step in steps if step.result == "planned"]
    _check_prerequisites(policies, planned)
    if with_guard := [step for step in planned if _will_activate(step, GUARD_ACTIVATE)]:
        await _check_tokens(cluster, scope, with_guard)
    for step in planned:
        if services.starts_no_pod(step.compliance.decision.values):
            step.warnings["unproven"] = "with initial-scale 0, Ready will not show that a pod runs"


async def check_new_revision(cluster: Cluster, step: Step) -> None:
    """Once the wait for a Revision is over, warn if it ran no pod or has other code."""
    if not step.mark:
        # Someone changed the template meanwhile, so the latest Revision is not the rollout's.
        return
    if step.result != "ready" and step.mark.shows_earlier_failure(step.service):
        # The status still describes a Revision that failed before the rollout, and no new one.
        return
    name = services.latest_created(step.service)
    revision = await _find_revision(cluster, step, name)
    step.warnings.pop("unproven", None)
    if step.result == "ready" and _ran_no_pod(step, revision):
        step.warnings["unproven"] = "unproven: it is Ready, but was not seen to run a pod"
    if services.tagged_images(step.service) and step.mark.previous not in ("", name):
        previous = await _find_revision(cluster, step, step.mark.previous)
        step.warnings |= code_change_warning(previous, revision)


async def read_previous_revisions(cluster: Cluster, steps: Sequence[Step]) -> None:
    """Set `previous_pod` from the Revision that served before the rollout.

    Only a policy with `spec.strict` needs it. Such a policy refuses to send traffic back to a
    Revision that lacks its values, and then the rollback commands must begin with an exemption.
    """
    for step in steps:
        if step.mark and step.resolution.strict:
            previous = await _find_revision(cluster, step, step.mark.previous)
            step.previous_pod = knative.pod_template_of(previous) if previous else None


def code_change_warning(old: Object | None, new: Object | None) -> dict[str, str]:
    """A warning, unless the two Revisions are known to run the same images."""
    old_digests, new_digests = _image_digests(old), _image_digests(new)
    changes = [
        f"{container} was {old_digests[container]}, and is {digest}"
        for container, digest in new_digests.items()
        if digest and old_digests.get(container) and old_digests[container] != digest
    ]
    if changes:
        return {"code-changed": f"its code changed: {'; '.join(changes)}"}
    if new_digests and old_digests == new_digests and all(new_digests.values()):
        return {}
    why = "a Revision gives no digest" if old and new else "a Revision cannot be read"
    return {"code-unknown": f"its code may have changed: {why}"}


def _image_digests(revision: Object | None) -> dict[str, str]:
    """By container. Knative leaves one empty if it is told not to resolve that registry's tags."""
    return {
        status.get("name") or "": (status.get("imageDigest") or "").rpartition("@")[2]
        for field in ("containerStatuses", "initContainerStatuses")
        for status in get(revision, "status", field) or ()
    }


def _ran_no_pod(step: Step, revision: Object | None) -> bool:
    if get(revision, "status", "actualReplicas"):
        return False
    # config-autoscaler can set initial-scale for every Service, which shows only in the status.
    is_inactive = services.condition_of(revision, "Active").get("status") == "False"
    return is_inactive or services.starts_no_pod(step.compliance.decision.values)


async def _find_revision(cluster: Cluster, step: Step, name: str) -> Object | None:
    with contextlib.suppress(ApiError):
        return await cluster.named(resources.REVISIONS, step.namespace, name)
    return None


def _will_activate(step: Step, key: str) -> bool:
    return is_active(normalize(step.compliance.decision.values), key)


def _check_prerequisites(policies: Iterable[Object], steps: Sequence[Step]) -> None:
    """Warn where the policy that activates an extension says that Knative is not set up for it."""
    unmet = {}
    for policy in policies:
        name, condition = policy["metadata"]["name"], stored_condition(policy)
        if condition.get("status") == "False":
            unmet[name] = f"policy {name} has PrerequisitesMet=False: {condition.get('message')}"
    for step in steps:
        for key, activating_policy in step.resolution.activations.items():
            if activating_policy.name in unmet and _will_activate(step, key):
                step.warnings["prerequisites"] = unmet[activating_policy.name]


async def _check_tokens(cluster: Cluster, scope: Scope, steps: Sequence[Step]) -> None:
    """Warn where the pods will get no ServiceAccount token, without which Guard cannot start."""
    account_settings: dict[tuple[str, str], bool | None] = {}
    errors: dict[str | None, ApiError] = {}
    # The namespace None asks for one list across all namespaces.
    namespaces = sorted({step.namespace for step in steps}) if scope.namespaces else [None]
    for namespace in namespaces:
        try:
            async for obj in listers.list_objects(cluster, resources.SERVICE_ACCOUNTS, namespace):
                key = obj["metadata"]["namespace"], obj["metadata"]["name"]
                account_settings[key] = knative.token_setting(obj)
        except ApiError as error:
            errors[namespace] = error
    for step in steps:
        pod = knative.pod_spec_of(step.service)
        account, pod_setting = knative.service_account_of(pod), knative.token_setting(pod)
        if pod_setting is False:
            step.warnings["no-token"] = f"the template has {_NO_TOKEN}"
        elif cause := errors.get(step.namespace) or errors.get(None):
            step.warnings["token-unknown"] = f"cannot tell whether Guard gets a token: {cause}"
        elif not knative.gets_token(pod_setting, account_settings.get((step.namespace, account))):
            step.warnings["no-token"] = f"the ServiceAccount {account} has {_NO_TOKEN}"
