# What a team needs to deploy Services and shift their traffic, and no more. Bind it in place of
# Kubernetes' "edit" role, which Knative extends to Revisions, Configurations, Routes and every
# status. With any of those, or with Deployments or ConfigMaps, a team can get round Enforce.
#
#   kubectl apply -n shop -f manifests/team-role.yaml
#   kubectl create rolebinding -n shop knative-deployer --role=knative-deployer --group=shop-team
#
# Use it with an Enforce policy that selects by namespace, since a team writes its own labels.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: knative-deployer
rules:
  - apiGroups: [serving.knative.dev]
    resources: [services]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [serving.knative.dev]
    resources: [configurations, revisions, routes]
    verbs: [get, list, watch]
  # For debugging, and for `guard-defaults report`.
  - apiGroups: [""]
    resources: [events, namespaces, pods, pods/log, serviceaccounts]
    verbs: [get, list, watch]
  - apiGroups: [guard.security.knative.dev]
    resources: [guardians]
    verbs: [get, list, watch]
