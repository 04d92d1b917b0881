# With this role, `kubectl get gd`, `preview` and `report -n` work for a user who has rights in one
# namespace only. It takes a ClusterRoleBinding, since these objects are cluster-scoped.
{{ include "guard-defaults.clusterRole" (list . "guard-defaults-view") }}
rules:
  - apiGroups: [guard.security.knative.dev]
    resources: [guarddefaults]
    verbs: [get, list, watch]
  # The commands learn from this object which namespaces are excluded.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zz-guard-defaults]
    verbs: [get]
  # They warn when no replica has renewed this Lease lately, since the statuses are then stale.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [guard-defaults]
    verbs: [get, list]
{{- with .Values.viewers.groups }}
---
{{ include "guard-defaults.binding" (list $ "guard-defaults-view") }}
subjects:
  {{- range . }}
  {{- include "guard-defaults.group" . | nindent 2 }}
  {{- end }}
{{- end }}
