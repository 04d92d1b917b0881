{{- if not (kindIs "invalid" .Values.nativePolicies) }}
  {{- fail (print
    "nativePolicies is no longer a value of this chart: a fix now ships in an outage with no setting. "
    "Take it out of your values file, or if you reuse the release's values, add --set nativePolicies=null. "
    "Upgrade with --wait."
  ) }}
{{- end }}

{{- /*
A release that had nativePolicies.enabled has admission policies, which the ClusterRole below owns,
and webhooks that fail open because those policies hold. Helm deletes the role as soon as it has
updated the Deployment, and Kubernetes then deletes the admission policies.

That is safe while an old pod runs: it answers every call, and its leader closes the webhooks. If none
is ready, nothing would check a deploy. So then the role stays in the release, with no rights, and
its twin deletes it: Helm clears a hook's name before and after it runs the hook, which under --wait
is when the new pods are ready.

Neither holds if the Deployment may have no pod at all, since --wait then returns at once.
*/}}
{{- $name := "guard-defaults-native" }}
{{- if and .Release.IsUpgrade (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" $name) }}
{{- $isOn := lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" "" "guard-defaults" }}
{{- if and $isOn (le (int .Values.replicaCount) (ternary 1 0 .Values.hostNetwork)) }}
  {{- fail (print
    "With this replicaCount, no pod would check deploys while the admission policies of nativePolicies go. "
    "Upgrade with one more replica. Or first set nativePolicies.enabled=false with the chart that is installed, "
    "and wait until the policies' condition OutageSafe says SwitchedOff."
  ) }}
{{- end }}
{{- $deployment := lookup "apps/v1" "Deployment" .Release.Namespace "guard-defaults" }}
{{- if not (dig "status" "readyReplicas" 0 $deployment) }}
{{ include "guard-defaults.clusterRole" (list . $name) }}
---
{{ include "guard-defaults.clusterRole" (list . $name) }}
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- end }}
