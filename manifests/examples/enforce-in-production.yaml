# In namespaces labelled env=production, Guard is on and reports to our guard-service. With
# `strict`, users can neither give Guard options of their own, nor send more traffic to a Revision
# without it.
apiVersion: guard.security.knative.dev/v1alpha1
kind: GuardDefaults
metadata:
  name: production
spec:
  mode: Enforce
  strict: true
  priority: 10
  namespaceSelector:
    matchLabels:
      env: production
  guard:
    enabled: true
    url: https://guard-service.knative-serving
