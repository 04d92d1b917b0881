# This role owns the webhook configurations, the Secret and the Lease that the operator creates.
# When it is deleted, Kubernetes deletes them, whether or not a pod is running.
{{ include "guard-defaults.clusterRole" (list . "guard-defaults") }}
rules:
  - apiGroups: [guard.security.knative.dev]
    resources: [guarddefaults]
    verbs: [list, watch]
  - apiGroups: [guard.security.knative.dev]
    resources: [guarddefaults/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [serving.knative.dev]
    resources: [services, configurations, revisions]
    verbs: [get, list, watch]
  # These tell which Revisions get requests, and whether their pods get the token that Guard needs.
  - apiGroups: [serving.knative.dev]
    resources: [routes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [list, watch]
  # Kopf watches the CRDs to notice a kind that is installed later, such as Knative's.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  # Helm never upgrades a CRD, so the operator does.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [guarddefaults.guard.security.knative.dev]
    verbs: [get, create, patch]
  # Under OwnerReferencesPermissionEnforcement, as on OpenShift, repairing an owner takes delete.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [zz-guard-defaults]
    verbs: [list, watch, create, update, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [guard-defaults]
    verbs: [get]
  {{- if .Values.policyReports.enabled }}
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports]
    resourceNames: [guard-defaults]
    verbs: [list, watch, create, update, patch, delete]
  {{- end }}
  # The rest tells a policy's status whether Guard can run. It is not in a Role, since Knative's
  # namespace may not exist yet.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [config-features, config-deployment]
    verbs: [get]
  # Unlike its EndpointSlices, a Service's Endpoints can be granted by name.
  - apiGroups: [""]
    resources: [services, endpoints]
    resourceNames: [guard-service]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [webhook.services.guard.security.knative.dev]
    verbs: [get]
---
{{ include "guard-defaults.binding" (list . "guard-defaults") }}
subjects:
  {{- include "guard-defaults.subjects" . | nindent 2 }}
