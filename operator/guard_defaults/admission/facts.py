"""What a review needs to know of the cluster, besides the request."""

import asyncio
import contextlib
from collections.abc import Iterable

from guard_defaults import knative
from guard_defaults.api.names import NAMESPACE_NAME, Object
from guard_defaults.api.qpoptions import ENABLE, GUARD_ACTIVATE
from guard_defaults.api.unstructured import get
from guard_defaults.cluster.resources import CONFIGURATIONS, REVISIONS, SERVICES
from guard_defaults.connection.errors import ApiError
from guard_defaults.connection.resource import Resource
from guard_defaults.policy import record
from guard_defaults.policy.ownership import StoredTemplate, users_annotations
from guard_defaults.policy.policies import NO_POLICIES, Policy, PolicySet, Resolution
from guard_defaults.policy.selectors import Labels

# How long a review waits for a look-up that it can do without.
_OPTIONAL_SECONDS = 0.5


class Facts:
    """The facts of an empty cluster. The operator and `preview` override what they know."""

    explains_deploys = True
    """Whether a refusal names the template's fields that changed. Only a real request can tell."""

    @property
    def policies(self) -> PolicySet:
        return PolicySet([])

    @property
    def defaults_revisions(self) -> bool:
        """Whether the API server sends us each new Revision, so that a template may stay bare."""
        return True

    async def namespace_labels(self, namespace: str) -> Labels | None:
        """None for a namespace in which no policy applies."""
        return {NAMESPACE_NAME: namespace}

    async def find(self, resource: Resource, namespace: str, name: str) -> Object | None:
        return None

    async def reachable_revisions(self, namespace: str) -> set[str]:
        """The names of those to which some Route gives a share or a tag now."""
        return set()

    def is_tokenless(self, account: str) -> bool:
        """Whether the ServiceAccount, given as namespace/name, withholds its token from pods."""
        return False

    def policy_warnings(self, policy: Policy) -> Iterable[str]:
        """The warnings for a policy that is being applied which depend on the other policies."""
        return ()


async def select(facts: Facts, namespace: str, obj: Object) -> Resolution:
    """What the policies in force ask of a Service, Configuration or Revision.

    A Revision is selected by its Configuration's name and labels, or by its own labels if it has no
    Configuration.
    """
    policies = facts.policies
    if not (policies.policies or policies.dormant):
        return NO_POLICIES
    namespace_labels = await facts.namespace_labels(namespace)
    if namespace_labels is None:
        return NO_POLICIES
    name = knative.workload_name(obj)
    if obj.get("kind") == "Revision" and name and policies.object_keys:
        obj = await facts.find(CONFIGURATIONS, namespace, name) or obj
    return policies.resolve(namespace_labels, knative.labels_of(obj), name)


async def resolve(facts: Facts, namespace: str, obj: Object, stored: Object | None) -> Resolution:
    """What the policies ask of an object that is being written, and what its workload keeps."""
    if obj.get("kind") == "Revision" and stored:
        # The stored Revision counts. Otherwise one write could take off both an enforced annotation
        # and the label by which the policy selects the Revision.
        return await select(facts, namespace, stored)
    resolution = await select(facts, namespace, obj)
    if not resolution.dormant:
        return resolution
    # The record in the request plays no part, since its writer may have forged it.
    on_template = StoredTemplate.of(stored).ours if stored else {}
    on_revision = await _ours_on_latest_revision(facts, namespace, obj, stored)
    return resolution.keeping({**on_revision, **on_template})


async def running_values(
    facts: Facts, namespace: str, resolution: Resolution, stored: Object | None
) -> record.Record:
    """Our values on a workload's latest Revision, if a deploy now may take Guard off.

    They serve only for a warning, so the deploy does not wait long for them.
    """
    is_running = get(stored, "status", "latestCreatedRevisionName")
    if stored and is_running and resolution.wanted.get(GUARD_ACTIVATE) != ENABLE:
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_OPTIONAL_SECONDS):
                return await _ours_on_latest_revision(facts, namespace, stored, stored)
    return {}


async def pinned_keys(
    facts: Facts, namespace: str, resolution: Resolution, revision: Object
) -> set[str]:
    """The keys of a new Revision's outdated values that its team has since made its own.

    A team does that on the workload, which is read only in the rare case that a value is outdated.
    If it cannot be read, all those values stay: `rollout` can mend one, but not bring one back.
    """
    outdated = {
        key: entry.value
        for key, entry in StoredTemplate.of(revision).ours.items()
        if resolution.wanted.get(key, entry.value) != entry.value and key not in resolution.enforced
    }
    if not outdated:
        return set()
    name = knative.workload_name(revision)
    try:
        async with asyncio.timeout(_OPTIONAL_SECONDS):
            workload = await facts.find(SERVICES, namespace, name)
            workload = workload or await facts.find(CONFIGURATIONS, namespace, name)
    except (ApiError, TimeoutError):
        return set(outdated)
    return {key for key, _ in outdated.items() & users_annotations(workload or {}).items()}


async def _ours_on_latest_revision(
    facts: Facts, namespace: str, obj: Object, stored: Object | None
) -> record.Record:
    """It has values that its template lacks if a tool owns that, or after a `rollout`."""
    if obj.get("kind") == "Revision":
        workload = await facts.find(CONFIGURATIONS, namespace, knative.workload_name(obj))
    elif stored is None:
        return {}
    else:
        resource = SERVICES if obj.get("kind") == "Service" else CONFIGURATIONS
        workload = await facts.find(resource, namespace, knative.workload_name(stored))
        # Any pod can post a review. Only the API server knows the UID of another tenant's Service.
        if get(workload, "metadata", "uid") != get(stored, "metadata", "uid"):
            return {}
    # The latest Revision may have been deleted, and be the one that Knative is making again.
    for field in ("latestCreatedRevisionName", "latestReadyRevisionName"):
        name = get(workload, "status", field)
        if name and (revision := await facts.find(REVISIONS, namespace, name)):
            return StoredTemplate.of(revision).ours
    return {}
