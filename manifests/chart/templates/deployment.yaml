{{- if eq (int .Values.webhook.port) (int .Values.health.port) }}
  {{- fail "webhook.port and health.port must differ" }}
{{- end }}
{{- if eq (int .Values.webhook.servicePort) (int .Values.health.port) }}
  {{- fail "webhook.servicePort and health.port must differ" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "guard-defaults.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  selector:
    matchLabels:
      {{- include "guard-defaults.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- /* On the host's network, a new pod may find no node with free ports until an old one goes. */}}
      maxSurge: {{ ternary 0 1 .Values.hostNetwork }}
      maxUnavailable: {{ ternary 1 0 .Values.hostNetwork }}
  template:
    metadata:
      labels:
        {{- include "guard-defaults.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: guard-defaults
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      {{- $own := dict "matchLabels" (include "guard-defaults.selector" $ | fromYaml) }}
      topologySpreadConstraints:
        {{- range . }}
        {{- set (deepCopy .) "labelSelector" (.labelSelector | default $own) | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "guard-defaults.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "guard-defaults.args" . | trim | nindent 12 }}
          env:
            - name: GUARD_DEFAULTS_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- /* The leader stops counting workloads before it reaches this. With no limit, it is the node's. */}}
            - name: GUARD_DEFAULTS_MEMORY_LIMIT
              valueFrom:
                resourceFieldRef:
                  resource: limits.memory
                  divisor: "1"
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: webhook
              containerPort: {{ int .Values.webhook.port }}
            - name: health
              containerPort: {{ int .Values.health.port }}
          startupProbe:
            httpGet:
              path: /healthz
              port: health
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          {{- /* A pod that cannot start says why in its last line, which `kubectl describe` then shows. */}}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        {{- /* The TLS key passes through a file here, and must not reach the node's disk. */}}
        - name: tmp
          emptyDir:
            medium: Memory
            sizeLimit: 16Mi
