"""Metrics of the reconcilers. Only the leader reports those of policies."""

from prometheus_client import Counter, Gauge

LEADER = Gauge("guard_defaults_leader", "1 on the replica that holds the Lease.")
READY = Gauge("guard_defaults_ready", "1 while this replica passes /readyz.")
CERTIFICATE_EXPIRY = Gauge(
    "guard_defaults_certificate_expiry_timestamp_seconds",
    "When the certificate that this replica serves expires.",
)
COVERAGE = Gauge(
    "guard_defaults_policy_workloads", "Workloads by policy and state.", ["policy", "state"]
)
CONDITIONS = Gauge(
    "guard_defaults_policy_condition",
    "1 where a policy's condition is True, 0 where it is False, -1 where it is Unknown.",
    ["policy", "condition"],
)
REGISTRATIONS = Counter(
    "guard_defaults_webhook_configuration_writes", "Writes to our two webhook configurations."
)
EXPIRY = Gauge(
    "guard_defaults_policy_expiry_timestamp_seconds", "When an exemption expires.", ["policy"]
)
NATIVE = Gauge("guard_defaults_native_policies_enabled", "1 if the native layer is switched on.")
OUTAGE_SAFE = Gauge("guard_defaults_outage_safe", "1 on the leader while OutageSafe is True.")
