"""Names that users and stored objects depend on. None of them may change."""

from typing import Any

Object = dict[str, Any]
"""A Kubernetes object, or a part of one, as parsed JSON."""

APP = "guard-defaults"
LABELS = {"app.kubernetes.io/name": APP}

GROUP = "guard.security.knative.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "GuardDefaults"
PLURAL = "guarddefaults"
CRD = f"{PLURAL}.{GROUP}"

# Our annotations.
RECORD = f"{GROUP}/defaulted"
"""On a template or a Revision: the record, which lists the annotations that we added."""
HOOKED = f"{GROUP}/hooked"
"""On a template: which of its fields hooks changed."""
ROLLOUT = f"{GROUP}/rollout"
"""On a Service or Configuration: a new value asks for the current defaults."""
PAUSED = f"{GROUP}/paused"
"""On a webhook configuration: "true" stops the operator from repairing it."""
SCHEMA_REVISION = f"{GROUP}/schema-revision"
"""On the CRD: a number that rises with each change of it."""

# Mutating webhooks run in the order of their configurations' names. The "zz-" puts ours after
# Knative's (webhook.serving.knative.dev), which fills in Knative's own defaults. Only with those
# does a manifest that is applied again equal the stored template, in which case our webhook's
# matchConditions let the API server skip it.
WEBHOOK_CONFIGURATION = f"zz-{APP}"
# While we are down, the name of a webhook is all that the API server's error tells a developer.
CLOSED_WEBHOOK_SUFFIX = f"if-{APP}-is-down.ask-your-cluster-admin.{GROUP}"
REVISION_DEFAULTS_WEBHOOK = f"revision-defaults.{CLOSED_WEBHOOK_SUFFIX}"
PROBE_WEBHOOK = f"probe.{GROUP}"
LEASE = APP
SECRET = f"{APP}-tls"
ROLLOUT_MANAGER = f"{APP}-rollout"
"""The field manager of `rollout`. Its writes are not reviewed if their user may update policies."""

SERVING = "serving.knative.dev"
KNATIVE_NAMESPACE = "knative-serving"
KNATIVE_CONTROLLER = "system:serviceaccount:knative-serving:controller"
LAST_MODIFIER = f"{SERVING}/lastModifier"
KNATIVE_ROLLOUT = "networking.internal.knative.dev/rollout"
"""Knative's note of a gradual rollout. It sends traffic to the Revisions that the note lists."""
POD_INFO = "features.knative.dev/queueproxy-podinfo"
"""On a template: "enabled" makes Knative mount the pod's annotations for extensions to read."""

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
"""The label in which Kubernetes repeats each namespace's name."""


def default_exclusions(
    own_namespace: str = APP, knative_namespace: str = KNATIVE_NAMESPACE
) -> frozenset[str]:
    """The namespaces that the operator leaves alone, unless the admin gives another list."""
    return frozenset({"kube-system", knative_namespace, own_namespace})
