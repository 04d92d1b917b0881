{{- /*
Given any --set or --values, `helm upgrade` forgets the release's earlier values. That must not take
Guard off by accident, so the policy that this release made is compared with what would replace it.
*/}}
{{- $api := "guard.security.knative.dev/v1alpha1" }}
{{- if and .Release.IsUpgrade (.Capabilities.APIVersions.Has (print $api "/GuardDefaults")) }}
  {{- $stored := lookup $api "GuardDefaults" "" "cluster" }}
  {{- $marks := dig "metadata" "annotations" dict $stored }}
  {{- $new := .Values.defaults | default dict }}
  {{- $keep := "To keep it as it is, add --reset-then-reuse-values, or give the value defaults again." }}
  {{- if eq (get $marks "meta.helm.sh/release-name") .Release.Name }}
    {{- if not $new }}
      {{- if ne (get $marks "helm.sh/resource-policy") "keep" }}
        {{- fail (print
          "This upgrade would delete the policy \"cluster\", and each Service would lose its values at its next deploy. "
          $keep " To delete it on purpose, run `kubectl delete gd cluster`, and then this upgrade again."
        ) }}
      {{- end }}
    {{- else if dig "spec" "guard" "enabled" false $stored }}
      {{- if not (or (hasKey ($new.guard | default dict) "enabled") (dig "qpoptions" "guard-activate" "" $new)) }}
        {{- fail (print
          "This upgrade would drop guard.enabled from the policy \"cluster\", and each Service would lose Guard at its next deploy. "
          $keep " To drop it on purpose, take it out with `kubectl edit gd cluster`, and run this upgrade again."
        ) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- with .Values.defaults }}
apiVersion: {{ $api }}
kind: GuardDefaults
metadata:
  name: cluster
  labels:
    {{- include "guard-defaults.labels" $ | nindent 4 }}
spec:
  {{- toYaml . | nindent 2 }}
{{- end }}
