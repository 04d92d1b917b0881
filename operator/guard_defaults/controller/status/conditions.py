"""What a policy's status should say, as a pure function of what the leader knows."""

from collections.abc import Sequence
from typing import NamedTuple

from guard_defaults.api.conditions import Condition, false, true, unknown
from guard_defaults.api.names import Object
from guard_defaults.api.status import MAX_CONFLICTS
from guard_defaults.api.text import at_most
from guard_defaults.cluster.policy_cache import PolicySnapshot
from guard_defaults.controller.coverage.count import PolicyCount
from guard_defaults.controller.coverage.counter import OUT_OF_MEMORY
from guard_defaults.coverage import prerequisites
from guard_defaults.coverage.installation import GUARD_WEBHOOK, Installation
from guard_defaults.policy.conflicts import Tie, ties_lost_by
from guard_defaults.policy.policies import Policy
from guard_defaults.policy.validated import ValidatedPolicy

_MAX_MESSAGE_LENGTH = 4096
_NOT_ACCEPTED = unknown(
    "NotAccepted", "Fix the spec as Accepted says, because this is not checked while it is invalid"
)
_NOT_CHECKED = unknown("NotChecked", "Wait a moment, because the leader has yet to check this")
_EFFECT_OF_MODE = {
    "Default": "The defaults reach each matching workload at its next deploy, or by a rollout",
    "Enforce": "Each deploy of a matching workload gets these values, or is refused",
    "Audit": "Each deploy of a matching workload is warned of what Enforce would do",
    "Exempt": "Matching workloads still get the defaults of the policies of this priority or "
    "lower, but may opt out or roll back",
}
_EFFECT_OF_HIDING = (
    "Matching workloads are free of the policies of this priority or lower, and lose their "
    "defaults at the next deploy"
)
_WHILE_NOT_IN_FORCE = (
    "Until then the policy is not applied or enforced, but workloads keep any values that they "
    "already have from it"
)


class StatusInputs(NamedTuple):
    """What the leader knows that goes into one policy's status."""

    snapshot: PolicySnapshot
    webhooks_ready: Condition
    installation: Installation | None
    """None if it has not been read. PrerequisitesMet then stays as it is stored."""
    policy_count: PolicyCount
    has_knative: bool = True
    exemption_warnings: Sequence[str] = ()
    """For an exemption, one for each Enforce policy that outranks it on a workload."""


def status_for(
    validated: ValidatedPolicy, inputs: StatusInputs, previous: Object, now: str
) -> Object:
    """The whole status. It equals `previous`, the stored one, unless something has changed."""
    policy, (_, generation) = validated.policy, validated.identity
    # Stored counts and prerequisites are reused only if they are about this generation.
    of_this_spec = previous if previous.get("observedGeneration") == generation else {}
    ties = ties_lost_by(policy, inputs.snapshot.policies)[:MAX_CONFLICTS] if policy else []
    count = inputs.policy_count
    # With the count given up, old figures would stand for a long time and pass for true.
    old_coverage = None if count.condition.reason == OUT_OF_MEMORY else of_this_spec.get("coverage")

    parts_of_ready = {
        "Accepted": _accepted(validated, ties, inputs),
        "RequirementsMet": _requirements_met(validated, inputs.snapshot),
        "WebhooksReady": _webhooks_ready(inputs),
    }
    conditions = {
        **parts_of_ready,
        "PrerequisitesMet": _prerequisites_met(policy, inputs.installation, of_this_spec),
        "Counted": count.condition,
        "Ready": _ready(validated, inputs.snapshot, list(parts_of_ready.values())),
    }
    status = {
        "observedGeneration": generation,
        "reason": _most_urgent(conditions).reason,
        "conditions": [
            _as_json(type_, condition, generation, previous, now)
            for type_, condition in conditions.items()
        ],
        "annotations": policy.annotations_with_pod_info if policy else None,
        "coverage": count.coverage or old_coverage,
        "conflicts": [{"key": key, "lostTo": winner.name} for key, winner in ties],
    }
    return {field: value for field, value in status.items() if value}


def _find(status: Object, type_: str) -> Object:
    return next((item for item in status.get("conditions") or () if item["type"] == type_), {})


def _as_json(
    type_: str, condition: Condition, generation: int | None, previous: Object, now: str
) -> Object:
    """As in all of Kubernetes, lastTransitionTime follows the status, and not the reason."""
    stored = _find(previous, type_)
    has_flipped = stored.get("status") != condition.status
    return {
        "type": type_,
        "status": condition.status,
        "reason": condition.reason,
        "message": condition.message[:_MAX_MESSAGE_LENGTH],
        "observedGeneration": generation,
        "lastTransitionTime": now if has_flipped else stored["lastTransitionTime"],
    }


def _most_urgent(conditions: dict[str, Condition]) -> Condition:
    """The condition whose reason `kubectl get` shows."""
    for type_ in ("Ready", "PrerequisitesMet"):
        if conditions[type_].status != "True":
            return conditions[type_]
    # Counted is Unknown for a moment after every edit, which needs no attention.
    return conditions["Counted" if conditions["Counted"].status == "False" else "Ready"]


def _ready(
    validated: ValidatedPolicy, snapshot: PolicySnapshot, parts: Sequence[Condition]
) -> Condition:
    spec = validated.validation.spec
    if spec and validated.name in snapshot.expired:
        fix = "Delete this exemption or set a later spec.expires"
        return false("Expired", f"{fix}, because it stopped applying at {spec.expires}")
    for part in parts:
        if part.status != "True":
            return part
    assert spec, "Accepted is False for an invalid spec"
    hides = spec.mode == "Exempt" and not Policy.of(validated.name, spec).keep_defaults
    effect = _EFFECT_OF_HIDING if hides else _EFFECT_OF_MODE[spec.mode]
    return true("Active", f"{effect}, until {spec.expires}" if spec.expires else effect)


def _accepted(validated: ValidatedPolicy, ties: Sequence[Tie], inputs: StatusInputs) -> Condition:
    result = validated.validation
    if result.errors:
        errors = "; ".join(map(str, result.errors))
        return false("InvalidSpec", f"Fix {errors}. {_WHILE_NOT_IN_FORCE}")
    sentences = [warning[0].upper() + warning[1:] for warning in inputs.exemption_warnings]
    if missing := inputs.policy_count.missing_workloads:
        names = ", ".join(at_most(missing))
        sentences.append(f"Check spec.workloads, because no such workload exists: {names}")
    sentences += [
        f'Give this policy or "{winner.name}" a higher priority, because at equal priority this '
        f"one loses {key} where both match"
        for key, winner in ties
    ]
    sentences += [f"Check {warning}" for warning in result.warnings]
    return true("Valid", ". ".join([*sentences, "The spec is valid"]))


def _requirements_met(validated: ValidatedPolicy, snapshot: PolicySnapshot) -> Condition:
    if validated.policy is None:
        return _NOT_ACCEPTED
    if not validated.required_versions:
        return true("NoneRequired", "The policy requires no API")
    if unmet := validated.unmet(snapshot.served):
        cause = f"the policy is inactive until the cluster serves {', and '.join(unmet)}"
        message = f"Install the API or change requiredAPIs, because {cause}"
        return false("APIMissing", f"{message}. {_WHILE_NOT_IN_FORCE}")
    if unreachable := sorted(
        "/".join(api) for api in validated.required_versions & snapshot.unreachable
    ):
        fix = f"Check the APIService of {', '.join(unreachable)}"
        return true("APIUnreachable", f"{fix}, because it does not answer. It counts as served")
    return true("Served", "The cluster serves the required APIs")


def _webhooks_ready(inputs: StatusInputs) -> Condition:
    """Whether the API server reaches the webhooks, with advice on other obstacles to defaults."""
    advice = []
    if not inputs.has_knative:
        advice.append(
            "Install Knative for the policy to apply, because Knative Serving is not installed"
        )
    if inputs.installation and inputs.installation.has_guard_webhook:
        advice.append(
            f"Delete the MutatingWebhookConfiguration {GUARD_WEBHOOK}, because it is "
            "Security-Guard's own and overwrites template annotations"
        )
    probed = inputs.webhooks_ready
    sentences = [*advice, probed.message] if probed.status == "True" else [probed.message, *advice]
    return probed._replace(message=". ".join(sentences))


def _prerequisites_met(
    policy: Policy | None, installation: Installation | None, previous: Object
) -> Condition:
    if policy is None:
        return _NOT_ACCEPTED
    if installation is None:
        stored = _find(previous, "PrerequisitesMet")
        return Condition.of(stored) if stored else _NOT_CHECKED
    return prerequisites.condition_for(policy, installation)
