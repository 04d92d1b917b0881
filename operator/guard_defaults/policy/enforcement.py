"""Checking a pod's annotations against the Enforce policies, and wording the refusals.

Only the values count. Our own annotation that lists which of them we added plays no part, so
forging it gains nothing.

An *extension* is a plug-in of Knative's queue-proxy, such as Security-Guard ("Guard"). It ignores
letter case in its annotations' keys, so a user can write one key in several *spellings*. A policy
is *strict* unless it has `strict: false`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from guard_defaults.api.qpoptions import GUARD_ACTIVATE, extension_configured_by, required_by
from guard_defaults.api.text import at_most, quoted
from guard_defaults.knative import TOKEN, PodTemplate
from guard_defaults.policy.normalized import differing, normalize
from guard_defaults.policy.policies import Policy, Resolution

_LONGEST_QUOTE = 200
_ACCOUNT = "serviceAccountName"


class Violation(NamedTuple):
    """One way in which a pod breaks an Enforce policy."""

    by: Policy
    key: str
    """The annotation key in its usual spelling, or the field `automountServiceAccountToken`."""
    wanted: str | None
    """The enforced value. None where a strict policy allows no value at all."""
    found: tuple[str, str] | None
    """The offending annotation as the user spelled it, and its value. None if it is missing."""

    @property
    def policy(self) -> str:
        return self.by.name

    @property
    def problem(self) -> str:
        """What is asked and what was found. It completes 'GuardDefaults "x" enforces ...'."""
        if self.key == TOKEN:
            return f"Guard, which cannot start with {self._token_setting}"
        if self.found is None:
            return f"{self.key}: {_quote(self.wanted)}, but it is missing"
        spelling, value = self.found
        if self.wanted is None:
            return f"the extension's options strictly, and no policy sets {_quote(spelling)}"
        subject = "it" if spelling == self.key else _quote(spelling)
        return f"{self.key}: {_quote(self.wanted)}, but {subject} is {_quote(value)}"

    @property
    def detail(self) -> str:
        """The problem, and how to fix it in a template that gets defaults."""
        return f"{self.problem}; {self._remedy(gets_defaults=True)}"

    @property
    def in_revision(self) -> str:
        """What is wrong with an existing Revision. It completes "Revision x, which ..."."""
        if self.key == TOKEN:
            return f"has {self._token_setting}, so that Guard cannot start"
        if self.found is None:
            return f"lacks {self.key}: {_quote(self.wanted)}"
        spelling, value = self.found
        if self.wanted is None:
            return f"has {_quote(spelling)}, an option that no policy sets"
        return f"has {self.key}: {_quote(value)} in place of {_quote(self.wanted)}"

    @property
    def _account(self) -> str | None:
        """The ServiceAccount that withholds the token, unless the pod itself declines it."""
        return self.found[1] if self.found and self.found[0] == _ACCOUNT else None

    @property
    def _token_setting(self) -> str:
        where = f" on ServiceAccount {_quote(self._account)}" if self._account else ""
        return f"{TOKEN}: false{where}"

    def refusal(self, gets_defaults: bool = True) -> str:
        remedy = self._remedy(gets_defaults)
        return self.by.with_contact(
            f'GuardDefaults "{self.policy}" enforces {self.problem}; {remedy}, '
            "or ask for an exemption"
        )

    def _remedy(self, gets_defaults: bool) -> str:
        if self.key == TOKEN:
            return "change that or name another account" if self._account else "remove that field"
        if self.wanted is None:
            return "remove it"
        if self.found is None:
            return "add it"
        # Removing a wrong value helps only where the enforced one is then filled in.
        return "remove that annotation or match it" if gets_defaults else "match it"

    def __str__(self) -> str:
        return self.refusal()


def _quote(text: str | None) -> str:
    return quoted(text or "", _LONGEST_QUOTE)


def violations(resolution: Resolution, pod: PodTemplate) -> list[Violation]:
    """Every way in which the pod, exactly as given, breaks the Enforce policies."""
    if not resolution.enforced:
        return []
    wanted = {key: (policy, policy.annotations[key]) for key, policy in resolution.enforced.items()}
    activations = {key: by for key, by in resolution.activations.items() if by.mode == "Enforce"}
    for key, value in required_by(activations).items():
        wanted[key] = next(iter(activations.values())), value

    annotations = normalize(pod.annotations)
    result: list[Violation] = []
    for key, (policy, value) in wanted.items():
        if key not in annotations:
            result.append(Violation(policy, key, value, None))
        for wrong in differing(annotations, key, value):
            result.append(Violation(policy, key, value, wrong))
    if GUARD_ACTIVATE in activations and not pod.has_token:
        found = (_ACCOUNT, pod.withheld_by) if pod.withheld_by else (TOKEN, "false")
        result.append(Violation(activations[GUARD_ACTIVATE], TOKEN, "true", found))
    if not resolution.closed_extensions:
        return result

    # A strict policy also forbids each option of its extension that no policy sets.
    for key, spellings in annotations.items():
        strict = resolution.closed_extensions.get(extension_configured_by(key) or "")
        if strict and key not in resolution.winners:
            kept = resolution.kept.get(key)
            own = (pair for pair in spellings.items() if not kept or pair != (key, kept.value))
            result += (Violation(strict, key, None, pair) for pair in own)
    return result


def new_violations(
    resolution: Resolution, before: PodTemplate, after: PodTemplate
) -> list[Violation]:
    """The violations that an edit brings in. Taking off a value that was wrong is not one."""
    earlier = set(violations(resolution, before))
    already_broken = {violation.key for violation in earlier}
    return [
        violation
        for violation in violations(resolution, after)
        if violation not in earlier and (violation.found or violation.key not in already_broken)
    ]


def refusals_for(violations: Sequence[Violation], why_missing: str) -> list[str]:
    """The messages of the validating step, after which no missing annotation can be added.

    `why_missing` says why the mutating step did not add one, and what the user can do.
    """
    wrong = [violation for violation in violations if violation.found]
    missing = [violation for violation in violations if not violation.found]
    messages = at_most(violation.refusal(gets_defaults=False) for violation in wrong)
    if not missing:
        return messages

    first = missing[0]
    others = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
    message = f'GuardDefaults "{first.policy}" enforces {first.problem}{others}: {why_missing}'
    return [*messages, first.by.with_contact(message)]
