# Lets one Service opt out of Guard, or roll back to a Revision without it, until a set time. An
# ordinary deploy of it still gets Guard.
apiVersion: guard.security.knative.dev/v1alpha1
kind: GuardDefaults
metadata:
  name: legacy-cart
spec:
  mode: Exempt
  priority: 100
  workloads: [shop/legacy-cart]
  # Put a date a few weeks ahead here. This one is far off only so that the example keeps working.
  expires: "2099-01-01T00:00:00Z"
  reason: Waits for the new base image, SEC-142
