{{- $readers := .Values.guardianReaders }}
{{- $name := "guard-defaults-guardian-reader" }}
{{- if or $readers.namespaces $readers.allNamespaces -}}
# While guard-service is down, Guard reads its Guardian as the pod's ServiceAccount.
{{ include "guard-defaults.clusterRole" (list . $name) }}
rules:
  - apiGroups: [guard.security.knative.dev]
    resources: [guardians]
    verbs: [get]
{{- end }}
{{- range $readers.namespaces }}
---
{{ include "guard-defaults.binding" (list $ $name .) }}
subjects:
  {{- include "guard-defaults.group" (printf "system:serviceaccounts:%s" .) | nindent 2 }}
{{- end }}
{{- if $readers.allNamespaces }}
---
{{ include "guard-defaults.binding" (list . $name) }}
subjects:
  {{- include "guard-defaults.group" "system:serviceaccounts" | nindent 2 }}
{{- end }}
