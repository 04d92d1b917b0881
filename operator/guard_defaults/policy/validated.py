"""A GuardDefaults once it is validated, and which of them are in force."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from guard_defaults.api.models import Spec
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import get, identity_of
from guard_defaults.api.validation import ValidationResult, validate
from guard_defaults.policy import requirements
from guard_defaults.policy.policies import Dormant, Policy, PolicySet
from guard_defaults.policy.requirements import GroupVersion, Served


@dataclass(frozen=True, eq=False)
class ValidatedPolicy:
    """One generation of a GuardDefaults with the result of its validation, valid or not."""

    name: str
    identity: tuple[str | None, int | None]
    """Its UID and generation, which tell whether it must be validated again."""
    validation: ValidationResult
    """The errors and warnings in its spec."""
    policy: Policy | None
    """None if the spec is invalid."""
    required_versions: Set[GroupVersion]
    """The API versions that `requiredAPIs` names, which must be discovered to judge it."""
    if_dormant: Dormant | None
    """What is left of it while it is not in force. None if its mode sets no values."""

    @classmethod
    def of(cls, obj: Object) -> Self:
        """Validate a stored GuardDefaults."""
        name, spec = obj["metadata"]["name"], obj.get("spec")
        if_dormant = _if_dormant(name, get(spec, "mode"), get(spec, "priority"))
        return cls._build(name, identity_of(obj), validate(spec), if_dormant)

    @classmethod
    def of_spec(cls, name: str, spec: Spec) -> Self:
        """A policy from a file, whose spec is known to be valid."""
        if_dormant = _if_dormant(name, spec.mode, spec.priority)
        return cls._build(name, (None, None), ValidationResult(spec, [], []), if_dormant)

    @classmethod
    def _build(
        cls,
        name: str,
        identity: tuple[str | None, int | None],
        result: ValidationResult,
        if_dormant: Dormant | None,
    ) -> Self:
        if result.spec is None:
            return cls(name, identity, result, None, set(), if_dormant)
        required_versions = requirements.group_versions(result.spec)
        return cls(
            name, identity, result, Policy.of(name, result.spec), required_versions, if_dormant
        )

    def has_expired(self, now: datetime | None = None) -> bool:
        """`now` is the API server's time where that is known. By default it is this machine's."""
        return self.policy is not None and self.policy.has_expired(now or datetime.now(UTC))

    def unmet(self, served: Served) -> list[str]:
        """Each item of `requiredAPIs` that the cluster does not serve, in words."""
        return requirements.unmet(self.validation.spec, served) if self.validation.spec else []

    def why_not_in_force(self, served: Served | None, now: datetime | None = None) -> str | None:
        """The cause without its subject, such as "has expired", or None if it is in force.

        With no cluster to ask, `served` is None, and the required APIs are taken to be there.
        """
        if self.validation.errors:
            return f"is invalid: {self.validation.errors[0]}"
        if self.has_expired(now):
            return "has expired"
        if served is not None and (unmet := self.unmet(served)):
            return f"is inactive until the cluster serves {' and '.join(unmet)}"
        return None


def _if_dormant(name: str, mode: object, priority: object) -> Dormant | None:
    """The two fields are as they are stored, and may be what makes the spec invalid."""
    if mode in ("Audit", "Exempt"):
        return None
    return Dormant(name, priority if isinstance(priority, int) else 0)


def policy_set(
    policies: Iterable[ValidatedPolicy], served: Served | None, now: datetime | None = None
) -> PolicySet:
    """The policies that decide (valid, not expired, their APIs served), and the dormant ones."""
    in_force, dormant = [], []
    for each in policies:
        if each.policy and not each.why_not_in_force(served, now):
            in_force.append(each.policy)
        elif each.if_dormant:
            dormant.append(each.if_dormant)
    return PolicySet(in_force, dormant)


def not_in_force(
    policies: Iterable[ValidatedPolicy], served: Served | None, now: datetime | None = None
) -> dict[str, str]:
    """The name of each other policy, with the cause."""
    causes = {validated.name: validated.why_not_in_force(served, now) for validated in policies}
    return {name: cause for name, cause in causes.items() if cause}
