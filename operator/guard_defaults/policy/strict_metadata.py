"""Knative's own bookkeeping, which a strict policy keeps users from writing.

Knative trusts it to say where traffic goes, and Security-Guard to say whose rules apply. So with it
a user could get requests served without the enforced values, while changing none of them.
"""

from guard_defaults import knative
from guard_defaults.api.names import KNATIVE_ROLLOUT, SERVING, Object
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import get
from guard_defaults.policy.policies import Policy


def refusals(policy: Policy | None, obj: Object, stored: Object | None) -> list[str]:
    """Why a strict policy refuses this write of a user's. What is stored already may stay."""
    problem = _problem(obj, stored) if policy else None
    if policy is None or problem is None:
        return []
    return [policy.with_contact(f'GuardDefaults "{policy.name}" is strict, and {problem}')]


def _problem(obj: Object, stored: Object | None) -> str | None:
    if obj.get("kind") == "Revision":
        return _changed_label(obj, stored) if stored else None
    path = "metadata", "annotations", KNATIVE_ROLLOUT
    if obj.get("kind") == "Configuration" or get(obj, *path) in (None, "", get(stored, *path)):
        return None
    return (
        f"refuses the annotation {KNATIVE_ROLLOUT}, which is Knative's own and can send traffic to "
        "any Revision; remove it, and use spec.traffic"
    )


def _changed_label(revision: Object, stored: Object) -> str | None:
    before, after = knative.labels_of(stored), knative.labels_of(revision)
    for key in sorted(before.keys() | after.keys()):
        if key.startswith(f"{SERVING}/") and before.get(key) != after.get(key):
            return (
                f"refuses a change of the label {quoted(key)}: the labels under {SERVING}/ "
                "decide a Revision's traffic and Guard's rules; leave them to Knative"
            )
    return None
