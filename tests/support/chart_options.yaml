# Every value of the chart, set to something other than its default, and everything switched on.
image:
  repository: registry.example.com:5000/team/guard-defaults
  tag: "1.10"
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  pullPolicy: Always
imagePullSecrets: [{name: pull}]
defaults:
  priority: 1000000
  guard: {enabled: false, url: ""}
  templateAnnotations: {example.com/on: "true"}
excludedNamespaces: [legacy, "123"]
knative: {namespace: serving, controllerUser: "system:serviceaccount:serving:other"}
webhook: {failurePolicy: Ignore, timeoutSeconds: 5, port: 10260, servicePort: 8443}
flowSchema: {enabled: true}
policyReports: {enabled: true}
guardianReaders: {namespaces: [default], allNamespaces: true}
viewers: {groups: [developers]}
health: {port: 10261}
tls: {existingSecret: issued.tls}
hooks: [labels, builtin, registry]
hookTimeout: 500ms
logLevel: debug
extraArgs: [--shutdown-delay=9s]
extraEnv: [{name: GUARD_DEFAULTS_CA_LIFETIME, value: 1h}]
replicaCount: 3
resources: {limits: {cpu: 1, memory: 1Gi}}
podDisruptionBudget: {maxUnavailable: 50%}
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 2, whenUnsatisfiable: DoNotSchedule}
  - topologyKey: rack
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {tier: control}}
nodeSelector: {pool: system}
tolerations: [{key: dedicated, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
priorityClassName: system-cluster-critical
hostNetwork: true
commonLabels: {team: platform}
podLabels: {tier: control}
podAnnotations: {sidecar.istio.io/inject: "false"}
podSecurityContext: {runAsUser: 1000620000}
securityContext: {runAsGroup: 0}
serviceMonitor: {enabled: true, labels: {release: prometheus}, interval: 30s}
networkPolicy:
  enabled: true
  webhookFrom: [{ipBlock: {cidr: 192.0.2.0/28}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {role: monitoring}}}]
  egress: [{to: [{ipBlock: {cidr: 192.0.2.0/28}}]}]
