"""A condition before it has a type and a time."""

from guard_defaults.policy.verdict import Verdict, false, true, unknown

__all__ = ["Verdict", "false", "true", "unknown"]
