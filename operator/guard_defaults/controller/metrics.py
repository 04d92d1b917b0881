"""Metrics of one replica and its reconcilers. Those of reviews are in admission/metrics.py."""

import contextlib
from collections.abc import Iterator

from prometheus_client import REGISTRY, Counter, Gauge
from prometheus_client.registry import Collector

LEADER = Gauge("guard_defaults_leader", "1 on the replica that holds the Lease.")
READY = Gauge("guard_defaults_ready", "1 while this replica passes /readyz.")
CERTIFICATE_EXPIRY = Gauge(
    "guard_defaults_certificate_expiry_timestamp_seconds",
    "When the certificate that this replica serves expires.",
)
REGISTRATIONS = Counter(
    "guard_defaults_webhook_configuration_writes", "Writes to our two webhook configurations."
)


@contextlib.contextmanager
def exported(collector: Collector) -> Iterator[None]:
    """Export a collector's metrics within this block, as for those that only the leader has."""
    REGISTRY.register(collector)
    try:
        yield
    finally:
        REGISTRY.unregister(collector)
