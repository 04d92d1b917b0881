"""Checking final values against Enforce. The record plays no part, so forging it gains nothing."""

from typing import NamedTuple

from guard_defaults.api.names import POD_INFO
from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.api.text import quoted
from guard_defaults.policy.policies import Resolution
from guard_defaults.policy.settings import differing, settings_of
from guard_defaults.policy.workloads import PodTemplate

TOKEN = "automountServiceAccountToken"


class Violation(NamedTuple):
    policy: str
    key: str
    wanted: str
    found: tuple[str, str] | None
    """The user's annotation and its value, or None if there is none."""

    @property
    def detail(self) -> str:
        if self.key == TOKEN:
            return f"Guard, which cannot start with {TOKEN}: false; remove that field"
        wanted = f"{self.key}: {quoted(self.wanted, 200)}"
        if self.found is None:
            return f"{wanted}, but it is missing; add it"
        spelling, value = self.found
        where = "it" if spelling == self.key else quoted(spelling, 200)
        return f"{wanted}, but {where} is {quoted(value, 200)}; remove that annotation or match it"

    def __str__(self) -> str:
        return f'GuardDefaults "{self.policy}" enforces {self.detail}, or ask for an exemption'


def violations(resolution: Resolution, pod: PodTemplate) -> list[Violation]:
    if not resolution.enforced:
        return []
    wanted = {key: (policy, policy.annotations[key]) for key, policy in resolution.enforced.items()}
    activations = {k: p for k, p in resolution.activations.items() if p.mode == "Enforce"}
    if activations:
        wanted[POD_INFO] = next(iter(activations.values())), "enabled"

    settings = settings_of(pod.annotations)
    found: list[Violation] = []
    for key, (policy, value) in wanted.items():
        if key not in settings:
            found.append(Violation(policy.name, key, value, None))
        found += (Violation(policy.name, key, value, at) for at in differing(settings, key, value))
    if GUARD_ACTIVATE in activations and not pod.has_token:
        found.append(Violation(activations[GUARD_ACTIVATE].name, TOKEN, "true", (TOKEN, "false")))
    return found


def new_violations(
    resolution: Resolution, before: PodTemplate, after: PodTemplate
) -> list[Violation]:
    """What an edit makes worse. To take off a wrong value is no worse."""
    earlier = violations(resolution, before)
    broken = {violation.key for violation in earlier}
    return [
        violation
        for violation in violations(resolution, after)
        if violation not in earlier and (violation.found or violation.key not in broken)
    ]
