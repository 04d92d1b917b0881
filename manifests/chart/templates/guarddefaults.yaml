{{- /*
Given any --set or --values, `helm upgrade` forgets the release's earlier values. That must not take
Guard or Enforce off by accident, so the release's stored policy is compared with what would replace it.
*/}}
{{- $api := "guard.security.knative.dev/v1alpha1" }}
{{- $stored := dict }}
{{- if and .Release.IsUpgrade (.Capabilities.APIVersions.Has (print $api "/GuardDefaults")) }}
  {{- $stored = lookup $api "GuardDefaults" "" "cluster" }}
{{- end }}
{{- $marks := dig "metadata" "annotations" dict $stored }}
{{- $isOurs := eq (get $marks "meta.helm.sh/release-name") .Release.Name }}
{{- $keep := "To keep it, add --reset-then-reuse-values, or give the whole value defaults again." }}

{{- if and $isOurs (not .Values.defaults) (ne (get $marks "helm.sh/resource-policy") "keep") }}
  {{- fail (print
    "This upgrade would delete the policy \"cluster\", and each Service would lose its values at its next deploy. "
    $keep " To delete it on purpose, run `kubectl delete gd cluster`, and then this upgrade again."
  ) }}
{{- end }}

{{- if and $isOurs .Values.defaults }}
  {{- /* Helm drops only the fields that it wrote, and leaves those that were added with kubectl. */}}
  {{- $helms := dict }}
  {{- range $stored.metadata.managedFields }}
    {{- if contains "helm" .manager }}
      {{- $helms = merge $helms (dig "fieldsV1" "f:spec" dict .) }}
    {{- end }}
  {{- end }}
  {{- $new := .Values.defaults }}
  {{- /* The field by which the release switches each extension on, under the qpoption that it writes. */}}
  {{- $activations := dict }}
  {{- if and (dig "guard" "enabled" false $stored.spec) (hasKey (dig "f:guard" dict $helms) "f:enabled") }}
    {{- $_ := set $activations "guard-activate" "guard.enabled" }}
  {{- end }}
  {{- range $key, $value := dig "qpoptions" dict $stored.spec }}
    {{- if and (hasSuffix "-activate" $key) (eq $value "enable") (hasKey (dig "f:qpoptions" dict $helms) (print "f:" $key)) }}
      {{- $_ := set $activations $key (print "qpoptions." $key) }}
    {{- end }}
  {{- end }}
  {{- range $key, $field := $activations }}
    {{- $asGuardField := and (eq $key "guard-activate") (hasKey (dig "guard" dict $new) "enabled") }}
    {{- if not (or $asGuardField (dig "qpoptions" $key "" $new)) }}
      {{- fail (print
        "This upgrade would drop " $field " from the policy \"cluster\", and each Service would lose that extension at its next deploy. "
        $keep " To drop it on purpose, take it out with `kubectl edit gd cluster`, and run this upgrade again."
      ) }}
    {{- end }}
  {{- end }}
  {{- if and (eq (get $stored.spec "mode") "Enforce") (hasKey $helms "f:mode") (not $new.mode) }}
    {{- fail (print
      "This upgrade would drop the mode Enforce from the policy \"cluster\". "
      $keep " To drop it on purpose, add --set defaults.mode=Default."
    ) }}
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
