# Example alerts, for the Prometheus Operator. Add the labels that your Prometheus selects rules by.
# Without that operator, what is under `spec` is a plain rules file.
# Each `runbook` is a section of the manual, which comes with the source.
# Only a policy for the whole cluster is named in the metrics. The rest share the name "(others)".
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: guard-defaults
  namespace: guard-defaults
spec:
  groups:
    - name: guard-defaults
      rules:
        - alert: GuardDefaultsDown
          expr: absent(guard_defaults_ready == 1)
          for: 2m
          labels:
            severity: critical
          annotations:
            runbook: docs/outages.md#find-the-cause
            summary: No replica is ready, so Knative deploys that need a decision are refused.
            description: A pod's /readyz says why it is not ready.
        - alert: GuardDefaultsUnreachable
          expr: max(guard_defaults_policy_condition{condition="WebhooksReady"}) < 1
          for: 2m
          labels:
            severity: critical
          annotations:
            runbook: docs/troubleshooting.md#webhooksready
            summary: The API server does not reach the webhooks, or they are paused.
            description: See WebhooksReady in `kubectl describe guarddefaults`.
        - alert: GuardDefaultsNoLeader
          expr: max(guard_defaults_leader) == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            runbook: docs/outages.md#find-the-cause
            summary: No replica leads, so nothing is repaired, renewed or reported.
            description: Look in the logs for failures to renew the Lease.
        - alert: GuardDefaultsReviewsFailing
          expr: sum(increase(guard_defaults_reviews_total{result=~"error|unready"}[5m])) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            runbook: docs/monitoring.md#logs
            summary: Some reviews get no decision, and fall to the failure policy.
            description: The logs name the object, and the hook if one failed.
        - alert: GuardDefaultsReviewsSlow
          expr: >-
            histogram_quantile(0.99,
            sum by (le) (rate(guard_defaults_review_duration_seconds_bucket[5m]))) > 1
          for: 15m
          labels:
            severity: warning
          annotations:
            runbook: docs/monitoring.md#metrics
            summary: One review in a hundred takes over a second.
            description: Look for a slow hook, or for pods that are short of CPU.
        - alert: GuardDefaultsCertificateExpiring
          expr: min(guard_defaults_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
          for: 15m
          labels:
            severity: warning
          annotations:
            runbook: docs/operations.md#certificates
            summary: A replica serves a certificate that expires within a week.
            description: Check for a paused webhook configuration, or the issuer of your own Secret.
        - alert: GuardDefaultsWebhooksContested
          expr: sum(increase(guard_defaults_webhook_configuration_writes_total[10m])) > 30
          for: 10m
          labels:
            severity: warning
          annotations:
            runbook: docs/operations.md#self-repair-and-pausing
            summary: Something keeps changing the webhook configurations, and they keep being repaired.
            description: The managedFields of zz-guard-defaults, or the audit log, name the writer.
        - alert: GuardDefaultsPolicyNotReady
          expr: max by (policy) (guard_defaults_policy_condition{condition="Ready"}) < 1
          for: 15m
          labels:
            severity: warning
          annotations:
            runbook: docs/troubleshooting.md#ready
            summary: The policy {{ $labels.policy }} is not in effect.
            description: Find it with `kubectl get guarddefaults`, and describe it.
        - alert: GuardDefaultsExemptionExpiring
          expr: min(guard_defaults_policy_expiry_timestamp_seconds) - time() > 0 < 7 * 86400
          for: 5m
          labels:
            severity: warning
          annotations:
            runbook: docs/enforce.md#exceptions
            summary: An exemption expires in {{ $value | humanizeDuration }}.
            description: >-
              `kubectl get guarddefaults -o wide` shows which. Its workloads then fall under the
              other policies. Fix them, or move spec.expires.
        - alert: GuardDefaultsPrerequisitesUnmet
          expr: max by (policy) (guard_defaults_policy_condition{condition="PrerequisitesMet"}) == 0
          for: 15m
          labels:
            severity: warning
          annotations:
            runbook: docs/troubleshooting.md#prerequisitesmet
            summary: Knative is not set up to run what the policy {{ $labels.policy }} activates.
            description: Find it with `kubectl get guarddefaults`, and describe it.
        - alert: GuardDefaultsWorkloadsViolating
          expr: max by (policy) (guard_defaults_policy_workloads{state="violating"}) > 0
          for: 1h
          labels:
            severity: info
          annotations:
            runbook: docs/troubleshooting.md#coverage
            summary: "{{ $value }} workloads contradict the policy {{ $labels.policy }}."
            description: "`guard-defaults report -A` names them."
        # The reasons that are left out are someone's choice.
        - alert: GuardDefaultsWorkloadsUnguarded
          expr: >-
            max by (reason)
            (guard_defaults_unguarded_workloads{reason!~"exempt|opted-out|excluded|no-policy"}) > 0
          for: 1h
          labels:
            severity: warning
          annotations:
            runbook: docs/troubleshooting.md#a-service-is-not-guarded
            summary: "{{ $value }} workloads serve requests without Guard: {{ $labels.reason }}."
            description: >-
              `guard-defaults report -A --unguarded` names them. On the other workloads Guard runs,
              which does not mean that it blocks: the same command without the flag tells.
        - alert: GuardDefaultsWorkloadsUnknown
          expr: max(guard_defaults_workloads{protection="unknown"}) > 0
          for: 1h
          labels:
            severity: info
          annotations:
            runbook: docs/troubleshooting.md#a-service-is-not-guarded
            summary: For {{ $value }} workloads it cannot be told whether Guard runs.
            description: "`guard-defaults report -A` says why. A Revision's pods may be failing."
        - alert: GuardDefaultsCountsStale
          expr: min(guard_defaults_policy_condition{condition="Counted"}) < 1
          for: 15m
          labels:
            severity: warning
          annotations:
            runbook: docs/troubleshooting.md#counted
            summary: The counts of workloads are stale or missing, so other alerts may not fire.
            description: See Counted in `kubectl describe guarddefaults`.
        - alert: GuardDefaultsReportingFailing
          expr: sum by (loop) (increase(guard_defaults_reporting_errors_total[10m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            runbook: docs/monitoring.md#logs
            summary: "Reporting keeps failing: {{ $labels.loop }}. Deploys are not affected."
            description: The leader's log has the error.
        - alert: GuardDefaultsPolicyReportsFailing
          expr: sum(increase(guard_defaults_policy_report_write_failures_total[10m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            runbook: docs/monitoring.md#policy-reports
            summary: Some PolicyReports cannot be written, and are out of date.
            description: The leader's log has the error, and a policy's Counted names a namespace.
