# This role owns the admission policies and bindings of the native layer, so that an uninstall, or a
# rollback to a chart without the layer, deletes them. It exists while the layer is off too, so that
# the operator can take down a layer that was on.
{{ include "guard-defaults.clusterRole" (list . "guard-defaults-native") }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
    resourceNames: [guard-defaults]
    verbs: [get, list, watch, delete{{ if (.Values.nativePolicies).enabled }}, create, update, patch{{ end }}]
---
{{ include "guard-defaults.binding" (list . "guard-defaults-native") }}
subjects:
  {{- include "guard-defaults.subjects" . | nindent 2 }}
