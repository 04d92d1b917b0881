{{/*
Names are fixed, and do not follow the release's. The webhook configurations exist once in a
cluster, so a second release must fail, and the fixed name of the ClusterRole makes Helm refuse it.
*/}}

{{- define "guard-defaults.selector" -}}
app.kubernetes.io/name: guard-defaults
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and more labels. Ours win, so that no value can break a selector. */}}
{{- define "guard-defaults.labelsWith" -}}
{{- $root := first . }}
{{- $ours := include "guard-defaults.selector" $root | fromYaml }}
{{- $_ := set $ours "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $_ = set $ours "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- mergeOverwrite (dict) ($root.Values.commonLabels | default dict) (last . | default dict) $ours | toYaml }}
{{- end }}

{{- define "guard-defaults.labels" -}}
{{ include "guard-defaults.labelsWith" (list . dict) }}
{{- end }}

{{/* The metadata of a namespaced object that is named after the chart. */}}
{{- define "guard-defaults.metadata" -}}
name: guard-defaults
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "guard-defaults.labels" . | nindent 2 }}
{{- end }}

{{- define "guard-defaults.subjects" -}}
- kind: ServiceAccount
  name: guard-defaults
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "guard-defaults.group" -}}
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: {{ quote . }}
{{- end }}

{{/* A ClusterRole, up to its rules. Takes the root and the name. */}}
{{- define "guard-defaults.clusterRole" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "guard-defaults.labels" (first .) | nindent 4 }}
{{- end }}

{{/*
A binding of a ClusterRole, up to its subjects. Takes the root, the role's name and, for a binding
in one namespace, that namespace.
*/}}
{{- define "guard-defaults.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "RoleBinding" "ClusterRoleBinding" (eq (len .) 3) }}
metadata:
  name: {{ index . 1 }}
  {{- range slice . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "guard-defaults.labels" (first .) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ index . 1 }}
{{- end }}

{{- define "guard-defaults.image" -}}
{{- $advice := "image.repository is required, since no image is published: push one with `make release REGISTRY=registry.example.com/team`, then pass --set image.repository=registry.example.com/team/guard-defaults" }}
{{- required $advice .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "guard-defaults.args" -}}
{{- $args := list "run"
  "--owner-cluster-role=guard-defaults"
  "--webhook-service=guard-defaults"
  (printf "--webhook-service-port=%d" (int .Values.webhook.servicePort))
  (printf "--webhook-port=%d" (int .Values.webhook.port))
  (printf "--health-port=%d" (int .Values.health.port))
  (printf "--webhook-timeout=%d" (int .Values.webhook.timeoutSeconds))
  (printf "--failure-policy=%s" .Values.webhook.failurePolicy)
  (printf "--knative-namespace=%s" .Values.knative.namespace)
  (printf "--log-level=%s" .Values.logLevel)
}}
{{- with .Values.knative.controllerUser }}
  {{- $args = append $args (printf "--knative-controller=%s" .) }}
{{- end }}
{{- if kindIs "slice" .Values.excludedNamespaces }}
  {{- $args = append $args (printf "--excluded-namespaces=%s" (join "," .Values.excludedNamespaces)) }}
{{- end }}
{{- with .Values.tls.existingSecret }}
  {{- $args = append $args (printf "--tls-secret=%s" .) }}
{{- end }}
{{- with .Values.hooks }}
  {{- $args = append $args (printf "--hooks=%s" (join "," .)) }}
  {{- $args = append $args (printf "--hook-timeout=%s" $.Values.hookTimeout) }}
{{- end }}
{{- if .Values.policyReports.enabled }}
  {{- $args = append $args "--policy-reports=true" }}
{{- end }}
{{- range concat $args (.Values.extraArgs | default list) }}
{{- /* The kubelet expands $(NAME) in an argument, and turns $$ into $. */}}
- {{ replace "$" "$$" . | quote }}
{{- end }}
{{- end }}
