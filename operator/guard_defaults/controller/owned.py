"""The metadata of all that the operator creates."""

from guard_defaults.api.names import LABELS, Object
from guard_defaults.cluster.client import Cluster
from guard_defaults.cluster.resources import CLUSTER_ROLES, Resource
from guard_defaults.controller.runtime.options import Options


async def skeleton(cluster: Cluster, options: Options, resource: Resource, name: str) -> Object:
    """An empty object with our label, owned by the chart's ClusterRole.

    An uninstall deletes that role, and Kubernetes then collects the object, with or without a
    running pod. Once the role is gone this raises, so that nothing is created again.
    """
    metadata: Object = {"name": name, "labels": dict(LABELS)}
    if options.owner_cluster_role:
        role = await cluster.get(CLUSTER_ROLES.path(options.owner_cluster_role))
        metadata["ownerReferences"] = [
            {
                "apiVersion": CLUSTER_ROLES.api_version,
                "kind": CLUSTER_ROLES.kind,
                "name": role["metadata"]["name"],
                "uid": role["metadata"]["uid"],
            }
        ]
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
