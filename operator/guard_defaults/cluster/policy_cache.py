"""What a review needs of the cluster: policies, namespaces' labels and ServiceAccounts.

A policy is a GuardDefaults. It is in force if it is valid, has not expired, and the cluster serves
its `requiredAPIs`.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from guard_defaults import knative
from guard_defaults.api.names import NAMESPACE_NAME, Object
from guard_defaults.api.unstructured import identity_of
from guard_defaults.cluster import resources
from guard_defaults.cluster.discovery import Discovery
from guard_defaults.cluster.informer import STALE_SECONDS, Informer, without_managed_fields
from guard_defaults.cluster.loops import (
    NEVER,
    Clock,
    Trigger,
    reconcile_loop,
    run_together,
    wait_until,
)
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.policy import conflicts
from guard_defaults.policy.policies import Policy, PolicySet
from guard_defaults.policy.requirements import GroupVersion, Served
from guard_defaults.policy.selectors import Labels
from guard_defaults.policy.validated import ValidatedPolicy, policy_set

_DISCOVERY_SECONDS = 10.0
_ETCD_CHECK_SECONDS = 15.0
_ETCD_CHECK_TIMEOUT = 3.0
_DEFAULT_NAMESPACE = resources.NAMESPACES.path("default")
_LONGEST_REVIEW_WAIT = 2.0


class PolicySnapshot(NamedTuple):
    """The policies that reviews use, with the facts that decided which of them are in force."""

    validated: Mapping[str, ValidatedPolicy]
    """Every stored policy, valid or not, by name."""
    served: Served
    unreachable: Set[GroupVersion]
    """`served` and `unreachable` are what discovery says of the APIs that policies require."""
    expired: Set[str]
    policies: PolicySet
    """The policies in force."""


class PolicyCache:
    """Follows the stored policies, validates each generation once, and publishes a snapshot."""

    def __init__(self, cluster: Cluster, excluded: Set[str], clock: Clock = time.monotonic) -> None:
        self.excluded = excluded
        """The namespaces in which no policy applies."""
        options: dict[str, Any] = {"for_reviews": True, "clock": clock}
        self.stored = Informer(cluster, resources.POLICIES, without_managed_fields, **options)
        self.namespaces = Informer(cluster, resources.NAMESPACES, knative.labels_of, **options)
        self.tokenless = Informer(
            cluster, resources.SERVICE_ACCOUNTS, knative.if_tokenless, **options
        )
        """The ServiceAccounts that give their pods no token."""
        self._informers: list[Informer[Any]] = [self.stored, self.namespaces, self.tokenless]
        self.snapshot = PolicySnapshot({}, {}, set(), set(), PolicySet([]))
        self.changed = Trigger()
        self._cluster = cluster
        self._clock = clock
        self._discovery = Discovery(cluster)
        self._published_at = self._etcd_reached_at = NEVER

    @property
    def fresh(self) -> bool:
        """Whether the snapshot and the informers are recent enough to answer a review from."""
        age = self._clock() - min(self._published_at, self._etcd_reached_at)
        return age < STALE_SECONDS and all(informer.fresh for informer in self._informers)

    async def caught_up(self) -> bool:
        """Whether a review may be answered, after a short wait for a broken watch to resume.

        An API server that has just restarted sends reviews before our watches are up again.
        """
        if not self._is_live():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(wait_until(self._is_live), _LONGEST_REVIEW_WAIT)
            return self.fresh
        return True

    async def run(self) -> None:
        await run_together(
            *(informer.run() for informer in self._informers),
            reconcile_loop("discovering required APIs", self._rediscover, every=_DISCOVERY_SECONDS),
            reconcile_loop("loading policies", self._refresh, self.stored.changed, every=1),
            reconcile_loop(
                "reading from etcd", self._check_etcd, every=_ETCD_CHECK_SECONDS, retry=0.5
            ),
        )

    async def namespace_labels(self, name: str, policies: PolicySet) -> Labels:
        """The labels of a namespace, as far as these policies' selectors read them."""
        if (labels := self.namespaces.items.get(name)) is not None:
            return labels
        # The namespace is so new that the watch has not brought it yet.
        path = resources.NAMESPACES.path(name)
        namespace = await self._cluster.find(path) if policies.reads_namespace_labels else None
        return knative.labels_of(namespace) if namespace else {NAMESPACE_NAME: name}

    def is_tokenless(self, account: str) -> bool:
        """Whether the ServiceAccount, given as `namespace/name`, gives its pods no token."""
        return account in self.tokenless.items

    def exemption_warnings(self, policy: Policy) -> list[str]:
        """The warnings for an exemption that is being applied and that another policy overrides."""
        return conflicts.exemption_warnings(
            policy, self.snapshot.policies, self.namespaces.items, self.excluded
        )

    def _is_live(self) -> bool:
        return all(informer.live for informer in self._informers) and self.fresh

    async def _check_etcd(self) -> None:
        """Prove that the API server still reaches etcd.

        One that does not goes on serving watches from its cache, and they end on time though they
        miss what other API servers write. A GET of one object is the cheapest read of etcd itself.
        """
        started = self._clock()
        try:
            await self._cluster.get(_DEFAULT_NAMESPACE, timeout=_ETCD_CHECK_TIMEOUT)
        except ApiError:
            # /readyz checks etcd too, and is exempt from throttling. It comes second because it
            # also fails for causes that do not concern us.
            if not await self._cluster.is_ready():
                raise
        self._etcd_reached_at = started

    async def _refresh(self) -> None:
        if not self.stored.synced:
            return
        validated = {name: self._validate(obj) for name, obj in self.stored.items.items()}
        required = _required_by(validated)
        # Discover a newly required API before publishing. Otherwise the edit that requires it
        # would switch the policy off for a moment.
        if not required <= self._discovery.asked:
            await self._discovery.refresh(required)
        self._publish(validated)

    async def _rediscover(self) -> None:
        """This has a loop of its own, so that a slow discovery holds up no change of a policy."""
        await self._discovery.refresh(_required_by(self.snapshot.validated))

    def _validate(self, obj: Object) -> ValidatedPolicy:
        known = self.snapshot.validated.get(obj["metadata"]["name"])
        return known if known and known.identity == identity_of(obj) else ValidatedPolicy.of(obj)

    def _publish(self, validated: Mapping[str, ValidatedPolicy]) -> None:
        self._published_at = self._clock()
        now = self._cluster.now()
        snapshot = self.snapshot._replace(
            validated=validated,
            served=self._discovery.served,
            unreachable=self._discovery.unreachable,
            expired={name for name, policy in validated.items() if policy.has_expired(now)},
        )
        if snapshot == self.snapshot:
            return
        # A PolicySet caches its resolutions, so keep it for as long as its policies are the same.
        new, old = policy_set(validated.values(), snapshot.served, now), snapshot.policies
        if (new.policies, new.dormant) != (old.policies, old.dormant):
            snapshot = snapshot._replace(policies=new)
        self.snapshot = snapshot
        self.changed.notify()


def _required_by(validated: Mapping[str, ValidatedPolicy]) -> Set[GroupVersion]:
    return {api for policy in validated.values() for api in policy.required_versions}
