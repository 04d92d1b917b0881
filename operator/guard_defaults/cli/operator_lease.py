"""Finding out from its leader-election Lease that the operator is not running.

A policy's status stays as the operator last wrote it. So with no pod running, and even after an
uninstall, `kubectl get gd` goes on saying Ready.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from guard_defaults.api import names
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import get, items
from guard_defaults.cli.times import format_time, parse_time
from guard_defaults.cluster.listers import ignoring_forbidden
from guard_defaults.cluster.resources import LEASES, MUTATING
from guard_defaults.connection.client import Cluster

# The leader renews the Lease every 5 s. If it dies, another pod takes over within about 20 s.
STALE_AFTER = timedelta(seconds=30)

_NOT_RUNNING = "the operator is not running, so the policies' status may be out of date"


async def find_operator_problem(cluster: Cluster, policies: Sequence[Object]) -> str | None:
    """A warning that no operator pod is leading. None if one is, or the user may not find out."""
    with ignoring_forbidden():
        configuration = await cluster.find(MUTATING.path(names.WEBHOOK_CONFIGURATION))
        if configuration is None and any(policy.get("status") for policy in policies):
            return f"{_NOT_RUNNING}. It seems to be uninstalled, since its webhooks are gone"
        # Break-glass leaves no webhook to tell the namespace, and then the usual one is tried.
        namespace = operator_namespace(configuration)
        if lease := await cluster.find(LEASES.path(names.LEASE, namespace or names.APP)):
            return lease_problem(lease, cluster.now())
        if namespace:
            return f"{_NOT_RUNNING}: its Lease in namespace {namespace} is gone"
    return None


def lease_problem(lease: Object, now: datetime) -> str | None:
    """Why the Lease shows that no pod is the leader, or None if one does."""
    # The leader writes renewTime by its own clock, which may run ahead. The time in managedFields
    # comes from the API server's clock, so the earlier of the two counts.
    writes = (parse_time(entry.get("time")) for entry in items(lease, "metadata", "managedFields"))
    times = [parse_time(get(lease, "spec", "renewTime")), max(filter(None, writes), default=None)]
    renewed = min(filter(None, times), default=None)
    if get(lease, "spec", "holderIdentity") and renewed and now - renewed <= STALE_AFTER:
        return None
    since = f" since {format_time(renewed)}" if renewed else ""
    return (
        f"{_NOT_RUNNING}: its Lease has not been renewed{since}. "
        f"Unless they are just being replaced, look at its pods in namespace "
        f"{lease['metadata']['namespace']}"
    )


def operator_namespace(configuration: Object | None) -> str | None:
    """The namespace that the operator runs in, from its webhook configuration."""
    for webhook in items(configuration, "webhooks"):
        if namespace := get(webhook, "clientConfig", "service", "namespace"):
            return str(namespace)
        # An operator outside the cluster is called by URL, so there is no Service to look at. But
        # one webhook, by which it tests that it is reachable, selects only its own namespace.
        if webhook["name"] == names.PROBE_WEBHOOK:
            for term in items(webhook, "namespaceSelector", "matchExpressions"):
                if (term["key"], term["operator"]) == (names.NAMESPACE_NAME, "In"):
                    return str(term["values"][0])
    return None
