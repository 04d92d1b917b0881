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

That is safe while old pods run: they answer every call, and their leader closes the webhooks. If
none is ready, or they must stop before new ones start, nothing would check a deploy. So in that case
the role stays in the release, with no rights, and its twin deletes it: Helm clears a hook's name
before and after it runs the hook, which under --wait is when the new pods are ready.
*/}}
{{- $name := "guard-defaults-native" }}
{{- if and .Release.IsUpgrade (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" $name) }}
{{- $deployment := lookup "apps/v1" "Deployment" .Release.Namespace "guard-defaults" }}
{{- if or .Values.hostNetwork (not (dig "status" "readyReplicas" 0 $deployment)) }}
{{ include "guard-defaults.clusterRole" (list . $name) }}
---
{{ include "guard-defaults.clusterRole" (list . $name) }}
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- end }}
