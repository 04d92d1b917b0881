# Lets the Services of one namespace opt out of every policy with priority 100 or lower. Those that
# do not opt out still get the defaults.
apiVersion: guard.security.knative.dev/v1alpha1
kind: GuardDefaults
metadata:
  name: legacy
spec:
  mode: Exempt
  priority: 100
  namespaceSelector:
    matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: In
        values: [legacy]
  reason: Runs images that are no longer built, SEC-140
