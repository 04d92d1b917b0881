"""The kinds that we read or write."""

from guard_defaults.api import names
from guard_defaults.connection.resource import Resource

POLICIES = Resource(names.GROUP, names.VERSION, names.PLURAL, names.KIND)

SERVICES = Resource(names.SERVING, "v1", "services", "Service")
CONFIGURATIONS = Resource(names.SERVING, "v1", "configurations", "Configuration")
REVISIONS = Resource(names.SERVING, "v1", "revisions", "Revision")
ROUTES = Resource(names.SERVING, "v1", "routes", "Route")
GUARDIANS = Resource(names.GROUP, "v1alpha1", "guardians", "Guardian")
POLICY_REPORTS = Resource("wgpolicyk8s.io", "v1alpha2", "policyreports", "PolicyReport")

CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap")
CORE_SERVICES = Resource("", "v1", "services", "Service")
ENDPOINTS = Resource("", "v1", "endpoints", "Endpoints")
NAMESPACES = Resource("", "v1", "namespaces", "Namespace")
PODS = Resource("", "v1", "pods", "Pod")
SECRETS = Resource("", "v1", "secrets", "Secret")
SERVICE_ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount")

DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io", "v1", "clusterroles", "ClusterRole")
CRDS = Resource(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition"
)
LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease")

_ADMISSION = "admissionregistration.k8s.io"
MUTATING = Resource(
    _ADMISSION, "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration"
)
VALIDATING = Resource(
    _ADMISSION, "v1", "validatingwebhookconfigurations", "ValidatingWebhookConfiguration"
)
