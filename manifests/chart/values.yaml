# The comment above each value is also its description in values.schema.json and docs/values.md.
# After a change here, run `make generate`.

image:
  # Where the image was pushed, without a tag. Required, since no image is published; a chart that
  # `make release` packaged has it filled in.
  repository: ""
  # Empty stands for the chart's `appVersion`.
  tag: ""
  # Pins the image, as `sha256:...`.
  digest: ""
  # When the kubelet pulls the image.
  pullPolicy: IfNotPresent

# Secrets to pull the image with, each as `{name: NAME}`.
imagePullSecrets: []

# The spec of a GuardDefaults named `cluster`, such as `{guard: {enabled: true}}`. It is part of the
# release, and goes with it. Empty makes no policy.
defaults: {}

# Namespaces in which no policy applies. `null` stands for `kube-system`, Knative's and the
# release's. A list replaces those three, and `[]` excludes none.
excludedNamespaces: null

knative:
  # Where Knative Serving runs. It need not exist yet.
  namespace: knative-serving
  # The user that Knative's controller writes as, whose writes are not reviewed. Empty stands for
  # the ServiceAccount `controller` in `knative.namespace`.
  controllerUser: ""

webhook:
  # What becomes of a deploy while no replica answers: `Fail` refuses it, and `Ignore` lets it
  # through with no defaults and no enforcement.
  failurePolicy: Fail
  # How long the API server waits for an answer.
  timeoutSeconds: 10
  # The pods' HTTPS port, which the control plane must be able to reach. Private GKE clusters let
  # 10250 through.
  port: 9443
  # The Service's port for it. Choose it at install: deploys fail while a change rolls out.
  servicePort: 443

policyReports:
  # Keeps a PolicyReport named `guard-defaults` in each namespace with workloads, where the cluster
  # serves `wgpolicyk8s.io/v1alpha2`.
  enabled: false

guardianReaders:
  # Namespaces whose ServiceAccounts may `get` the Guardians of their own namespace, so that Guard
  # keeps its rules while guard-service is down. Each must exist, and a new one takes an upgrade.
  # Any pod there can then read the rules that guard it and its neighbours.
  namespaces: []
  # Lets every ServiceAccount `get` the Guardians of every namespace. It needs no upkeep, but any
  # pod in the cluster can then read any team's rules, and what Guard has learned of its requests.
  allNamespaces: false

viewers:
  # Groups to bind the ClusterRole `guard-defaults-view` to, so that they can read the policies and
  # run `preview` and `report -n`. A policy's spec and status can name any team's workloads.
  groups: []

health:
  # The plain HTTP port of `/healthz`, `/readyz` and `/metrics`, on the pods and the Service.
  port: 8080

tls:
  # A Secret in the release's namespace with `tls.crt`, `tls.key` and `ca.crt`, for the name
  # `guard-defaults.NAMESPACE.svc`. Empty lets the operator issue and rotate its own.
  existingSecret: ""

# Hooks to run, in order, by the names that they are installed under in the image. The built-in
# logic runs last, unless `builtin` is placed in the list.
hooks: []
# How long one hook may take. Keep the sum for all hooks under `webhook.timeoutSeconds`.
hookTimeout: 2s

# The least severe level that is logged.
logLevel: info
# More flags for `guard-defaults run`, taken literally. They come last, so they win. Set ports and
# the TLS Secret by their own values, which the Service, the probes and the roles follow.
extraArgs: []
# More environment variables, as in a container's `env`.
extraEnv: []

# Every replica answers reviews; one of them also writes.
replicaCount: 2

# The container's resources. There is no CPU limit, since throttling would delay deploys.
resources:
  requests:
    cpu: 50m
    memory: 160Mi
  limits:
    memory: 256Mi

podDisruptionBudget:
  # Keeps a drain of nodes from evicting every replica at once.
  enabled: true
  # A number, or a percentage such as `50%`.
  maxUnavailable: 1

# How the pods are spread. A constraint with no `labelSelector` gets the pods' own. The default
# prefers separate nodes, and still fits a cluster of one.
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
# The pods' PriorityClass. A high one keeps deploys working on a full cluster.
priorityClassName: ""

# Runs the pods on the nodes' network, for a control plane that cannot reach pod addresses. Each
# replica then needs a node of its own with both ports free, and the namespace must allow
# privileged pods.
hostNetwork: false

# More labels for everything in the release.
commonLabels: {}
# More labels for the pods.
podLabels: {}
# Annotations for the pods.
podAnnotations: {}

# The pods' security context. It names no UID, so that a platform can assign one.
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
  # Makes a ServiceMonitor. The Prometheus Operator's CRDs must be installed.
  enabled: false
  # The labels by which your Prometheus selects it.
  labels: {}
  # How often to scrape. Empty leaves it to Prometheus.
  interval: ""

networkPolicy:
  # Makes a NetworkPolicy that lets only the traffic below in and out of the pods.
  enabled: false
  # Who may reach `webhook.port`, as NetworkPolicy peers. Empty admits anyone, since the address
  # that the API server calls from differs by platform.
  webhookFrom: []
  # Who may reach `health.port`, as NetworkPolicy peers. Empty admits anyone.
  metricsFrom: []
  # Egress rules. The default allows the usual ports of the API server and of DNS, and the port
  # of guard-service's pods, whose certificate the operator checks.
  egress:
    - ports:
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 6443}
        - {protocol: TCP, port: 8888}
        - {protocol: TCP, port: 53}
        - {protocol: UDP, port: 53}
