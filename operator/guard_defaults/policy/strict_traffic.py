"""What `spec.strict` asks of a write that moves traffic.

A policy acts on templates, so an old Revision may lack the enforced values. Under a strict policy,
no write may *promote* such a Revision: give it a share or a tag, when it had neither. Traffic moves
freely among the Revisions that are reachable already, so that a canary can be aborted.
"""

import json
import shlex
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from guard_defaults.api import names, rules
from guard_defaults.api.names import Object
from guard_defaults.api.qpoptions import extension_configured_by, is_for_extensions
from guard_defaults.api.unstructured import get, items
from guard_defaults.knative import TOKEN, revision_name
from guard_defaults.policy import revisions
from guard_defaults.policy.enforcement import Violation, violations
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.policies import Policy, Resolution

_LONGEST_NAME = 253


def followed_configurations(obj: Object) -> set[str]:
    """The Configurations to whose latest Ready Revision a Service or Route sends traffic."""
    return {
        _configuration_of(target, obj)
        for target in _reachable_targets(obj)
        if not target.get("revisionName")
    }


def promoted_revisions(
    obj: Object, stored: Object | None, latest: Mapping[str, str | None]
) -> list[str]:
    """The names of the Revisions that a write to a Service, Configuration or Route promotes.

    `latest` holds the latest Ready Revision of each Configuration that the traffic follows.
    """
    promoted = _reachable(obj, latest)
    # If the template takes the name of an existing Revision, Knative reuses that Revision, whatever
    # the template's annotations say now.
    named = revision_name(obj)
    if named and named != revision_name(stored or {}):
        promoted.insert(0, named)
    before = {*_reachable(stored, latest), *serving_revisions(stored)} if stored else set()
    return [name for name in dict.fromkeys(promoted) if name not in before]


def serving_revisions(obj: Object) -> list[str]:
    """The Revisions that have a share or a tag now, by the status of a Service or Route."""
    targets = filter(_is_reachable, items(obj, "status", "traffic"))
    return [str(target.get("revisionName")) for target in targets]


def first_violation(
    resolution: Resolution, revision: StoredTemplate
) -> tuple[Policy, Violation] | None:
    """The first strict policy that forbids promoting this Revision, and why. None if none does."""
    if not resolution.strict:
        return None
    for violation in violations(resolution, revision.pod):
        # Only what decides how an extension runs may stand in the way of a rollback.
        if violation.key != TOKEN and not is_for_extensions(violation.key):
            continue
        # Nor may an option that we wrote ourselves, for a policy that has changed since.
        spelling = violation.found and violation.found[0]
        if extension_configured_by(violation.key) and spelling in revision.from_policies:
            continue
        for policy in resolution.strict:
            # The violation may be of a stronger policy that is not strict, and that won the key.
            # If the strict policy sets that key too, it still forbids the promotion.
            if violation.policy == policy.name or violation.key in policy.annotations_with_pod_info:
                return policy, violation
    return None


def rollout_would_mend(resolution: Resolution, revision: StoredTemplate) -> bool:
    """Whether the Revision could be promoted once `guard-defaults rollout` has been over it."""
    changes = revisions.in_place(resolution, revision, {})
    return first_violation(resolution, revisions.after_changes(changes, revision)) is None


def rollback_exemption_command(resolution: Resolution, workload: str, now: datetime) -> str | None:
    """The shell command with which an admin lets one workload roll back, for an hour.

    `workload` is namespace/name, and `resolution` what the policies ask of it. The result is None
    for a name that `spec.workloads` cannot hold, such as the empty one of a Revision that has no
    Configuration.
    """
    namespace, _, name = workload.partition("/")
    if len(name) > _LONGEST_NAME or rules.first_broken(rules.WORKLOAD, workload):
        return None
    # The priority of the policy that refused is not enough: a stronger one may refuse next.
    priorities = [policy.priority for policy in resolution.matched if policy.mode == "Enforce"]
    spec: Object = {"mode": "Exempt", "priority": max(priorities, default=0)}
    spec["workloads"] = [workload]
    spec["expires"] = f"{now.astimezone(UTC) + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}"
    spec["reason"] = "Send traffic back to an earlier Revision"
    exemption = {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": {"name": f"back.{namespace}.{name}"[:_LONGEST_NAME].rstrip(".-")},
        "spec": spec,
    }
    manifest = json.dumps(exemption, separators=(",", ":"))
    return f"echo {shlex.quote(manifest)} | kubectl apply -f -"


def _reachable(obj: Object, latest: Mapping[str, str | None]) -> list[str]:
    """The Revisions to which the spec gives a share or a tag."""
    names = (
        target.get("revisionName") or latest.get(_configuration_of(target, obj))
        for target in _reachable_targets(obj)
    )
    return [name for name in names if name]


def _is_reachable(target: Object) -> bool:
    return bool(get(target, "percent") or get(target, "tag"))


def _reachable_targets(obj: Object) -> list[Object]:
    """The entries of `spec.traffic` that have a share or a tag."""
    # A Service without that field sends everything to its latest Revision.
    implied = [{"percent": 100}] if obj.get("kind") == "Service" else []
    targets = get(obj, "spec", "traffic") or implied
    return list(filter(_is_reachable, targets))


def _configuration_of(target: Object, obj: Object) -> str:
    """A Route's target names its Configuration. A Service's has the Service's own name."""
    return str(target.get("configurationName") or get(obj, "metadata", "name"))
