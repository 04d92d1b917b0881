# In namespaces labelled env=production, no Service can switch Guard off. Teams can neither give
# Guard options of their own, nor open a Revision without it to traffic.
#
# Enforce no more keys than you must: traffic can be rolled back only to a Revision that has them all.
apiVersion: guard.security.knative.dev/v1alpha1
kind: GuardDefaults
metadata:
  name: production
spec:
  mode: Enforce
  priority: 10
  namespaceSelector:
    matchLabels:
      env: production
  guard:
    enabled: true
