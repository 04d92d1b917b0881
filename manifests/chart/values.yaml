# The comment above each value is also its description in values.schema.json and docs/values.md.
# After a change here, run `make generate`.

image:
  # Your image, without a tag. Required, unless `make release` packaged the chart.
  repository: ""
  # Empty means the chart's `appVersion`.
  tag: ""
  # Pins the image, as `sha256:...`.
  digest: ""
  # When to pull it.
  pullPolicy: IfNotPresent

# Pull Secrets, each as `{name: NAME}`.
imagePullSecrets: []

# The spec of a GuardDefaults named `cluster`, such as `{guard: {enabled: true}}`. Empty makes none.
defaults: {}

# Namespaces in which no policy applies. `null` means `kube-system`, Knative's and the release's.
# A list replaces those.
excludedNamespaces: null

knative:
  # Where Knative Serving runs.
  namespace: knative-serving
  # The user of Knative's controller, which is never refused. Empty means the ServiceAccount
  # `controller` in `knative.namespace`.
  controllerUser: ""

webhook:
  # While no replica answers, `Fail` refuses a deploy that needs a decision. `Ignore` admits it with
  # no defaults and no enforcement.
  failurePolicy: Fail
  # How long the API server waits for an answer.
  timeoutSeconds: 10
  # The pods' HTTPS port, which the control plane must reach.
  port: 9443
  # The Service's port for it. Deploys fail while a change of it rolls out.
  servicePort: 443

flowSchema:
  # Gives the operator's requests the priority level `workload-high`, so that busy tenants cannot
  # starve them.
  enabled: true

policyReports:
  # Keeps a PolicyReport in each namespace with workloads.
  enabled: false

guardianReaders:
  # Existing namespaces in which any pod may read that namespace's Guardians, so that Guard keeps its
  # rules while guard-service is down.
  namespaces: []
  # Lets any pod read any team's Guardians, with what Guard has learned of its requests.
  allNamespaces: false

viewers:
  # Groups that may read the policies, which can name any team's workloads.
  groups: []

health:
  # The HTTP port of `/healthz`, `/readyz` and `/metrics`.
  port: 8080

tls:
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`, for `guard-defaults.NAMESPACE.svc`. Empty lets
  # the operator issue its own.
  existingSecret: ""

# Hooks to run, in order. The built-in logic runs last, unless the list names `builtin`.
hooks: []
# How long one hook may take. Keep the sum under `webhook.timeoutSeconds`.
hookTimeout: 2s

# The least severe level that is logged.
logLevel: info
# More flags for `guard-defaults run`, which win. Set ports and the TLS Secret by their own values.
extraArgs: []
# More entries for the container's `env`.
extraEnv: []

# Every replica answers the API server.
replicaCount: 2

# A CPU limit would delay deploys. The memory limit bounds how many workloads can be counted.
resources:
  requests:
    cpu: 50m
    memory: 160Mi
  limits:
    memory: 256Mi

podDisruptionBudget:
  # Keeps a drain from evicting every replica at once.
  enabled: true
  # A number or a percentage.
  maxUnavailable: 1

# A constraint with no `labelSelector` gets the pods' own.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
# Labels that a node must have.
nodeSelector:
  kubernetes.io/os: linux
# The pods' tolerations.
tolerations: []
# The pods' affinity.
affinity: {}
# A high one keeps deploys working on a full cluster.
priorityClassName: ""

# For a control plane that cannot reach pod addresses. Each replica needs its own node, and the
# namespace must allow privileged pods.
hostNetwork: false

# More labels for everything in the release.
commonLabels: {}
# More labels for the pods.
podLabels: {}
# Annotations for the pods.
podAnnotations: {}

# It names no UID, so that a platform can assign one.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
# The container's security context.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

serviceMonitor:
  # Makes a ServiceMonitor for the Prometheus Operator.
  enabled: false
  # The labels by which your Prometheus selects it.
  labels: {}
  # How often to scrape.
  interval: ""

networkPolicy:
  # Lets only the traffic below in and out of the pods.
  enabled: false
  # Who may reach `webhook.port`, as NetworkPolicy peers. Empty admits anyone.
  webhookFrom: []
  # The same for `health.port`.
  metricsFrom: []
  # The default allows the API server, guard-service and DNS.
  egress:
    - ports:
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 6443}
        - {protocol: TCP, port: 8888}
        - {protocol: TCP, port: 53}
        - {protocol: UDP, port: 53}
