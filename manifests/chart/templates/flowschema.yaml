{{- if .Values.flowSchema.enabled -}}
# Without this, the operator shares the priority level workload-low with every tenant's
# ServiceAccounts, and one busy tenant can have the API server throttle it.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: guard-defaults
  labels:
    {{- include "guard-defaults.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: workload-high
  # Kubernetes' own schema for ServiceAccounts has 9000, and the lower number wins.
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: guard-defaults
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          clusterScope: true
          namespaces: ["*"]
      nonResourceRules:
        - verbs: ["*"]
          nonResourceURLs: ["*"]
{{- end }}
