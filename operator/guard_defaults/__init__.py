"""Cluster-wide defaults for Knative's queue-proxy extensions.

Only `guard_defaults.hooks` and `guard_defaults.testing` are public.
"""

__version__ = "0.4.0"
