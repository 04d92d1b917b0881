"""What the reconcilers share: the write step, and the label and owner of all that we create."""

import logging
from typing import NoReturn

from guard_defaults.api.names import LABELS, LEASE, Object
from guard_defaults.cluster.informer import Informer
from guard_defaults.cluster.loops import reconcile_loop
from guard_defaults.cluster.resources import CLUSTER_ROLES, LEASES, SECRETS
from guard_defaults.connection.client import Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.controller.options import Options

_ADOPTION_SECONDS = 60

log = logging.getLogger(__name__)


async def create_or_update(
    cluster: Cluster, path: str, stored: Object | None, wanted: Object
) -> Object:
    """Write the fields of `wanted` and return the result, or return `stored` if it has them all.

    The update carries the resourceVersion of `stored`, so it conflicts if that is out of date.
    """
    if stored is None:
        return await cluster.apply(path, wanted)
    metadata = stored["metadata"] | wanted.get("metadata", {})
    if labels := stored["metadata"].get("labels"):
        metadata["labels"] = labels | metadata["labels"]
    merged = stored | wanted | {"metadata": metadata}
    # An object that came in a list has no apiVersion and kind, so those are not compared.
    fields = merged.keys() - {"apiVersion", "kind"}
    if all(stored.get(field) == merged[field] for field in fields):
        return stored
    return await cluster.replace(path, merged)


async def owned_object(cluster: Cluster, options: Options, resource: Resource, name: str) -> Object:
    """An empty object with our label, owned by the chart's ClusterRole.

    An uninstall deletes that role, and Kubernetes then garbage-collects the object, with or without
    a running pod. Once the role is gone this raises, so that nothing is created again.
    """
    metadata: Object = {"name": name, "labels": dict(LABELS)}
    if owner := await _owner_reference(cluster, options):
        metadata["ownerReferences"] = [owner]
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}


async def keep_adopted(cluster: Cluster, options: Options, secret: Informer[Object]) -> NoReturn:
    """Give the Secret and the Lease our label and owner again whenever they lack them.

    A restore from a backup drops owner references, or brings back the UID of a role that is gone.
    An uninstall would then leave the CA's key behind. These are writes of their own, so that a
    cluster that refuses them stops neither the election nor the renewal of the certificate.
    """

    async def adopt_both() -> None:
        owner = await _owner_reference(cluster, options)
        # A Secret named by --tls-secret is the user's, and must outlive an uninstall.
        if secret.only and not options.tls_secret:
            await _adopt(cluster, SECRETS, secret.only, owner)
        if lease := await cluster.find(LEASES.path(LEASE, options.namespace)):
            await _adopt(cluster, LEASES, lease, owner)

    name = "adopting the Secret and the Lease"
    await reconcile_loop(name, adopt_both, secret.changed, every=_ADOPTION_SECONDS, retry=5)


async def _adopt(cluster: Cluster, resource: Resource, obj: Object, owner: Object | None) -> None:
    metadata = obj["metadata"]
    owners = metadata.get("ownerReferences") or []
    missing: Object = {}
    if not LABELS.items() <= (metadata.get("labels") or {}).items():
        missing["labels"] = dict(LABELS)
    if owner and owner["uid"] not in [reference["uid"] for reference in owners]:
        # A reference to an earlier role of the same name is replaced. Any other owner stays.
        role = owner["kind"], owner["name"]
        others = [other for other in owners if (other["kind"], other["name"]) != role]
        missing["ownerReferences"] = [*others, owner]
    if missing:
        path = resource.path(metadata["name"], metadata["namespace"])
        precondition = {"resourceVersion": metadata["resourceVersion"]}
        await cluster.patch(path, {"metadata": missing | precondition})
        log.info("adopted %s %s", resource.kind, metadata["name"])


async def _owner_reference(cluster: Cluster, options: Options) -> Object | None:
    if not options.owner_cluster_role:
        return None
    role = await cluster.get(CLUSTER_ROLES.path(options.owner_cluster_role))
    return {
        "apiVersion": CLUSTER_ROLES.api_version,
        "kind": CLUSTER_ROLES.kind,
        "name": role["metadata"]["name"],
        "uid": role["metadata"]["uid"],
    }
