"""The policies in force, and which of them wins each annotation for a workload.

An *exemption* is a policy in Exempt mode. It *relaxes* the policies of its own priority or lower:
they go on adding defaults, and refuse nothing. With `keepDefaults: false` it *hides* them.

A policy is *dormant* if it would set values, but is invalid or inactive.

An *extension* is a plug-in of Knative's queue-proxy, and an *activation* is the annotation that
switches one on. Each needs the *pod info* annotation too, or it cannot read its options. A policy
is *strict* if it is in Enforce or Audit mode, and does not have `strict: false`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

from guard_defaults.api import qpoptions
from guard_defaults.api.models import Mode, Spec
from guard_defaults.api.names import NAMESPACE_NAME
from guard_defaults.api.text import printable
from guard_defaults.policy.normalized import same_value
from guard_defaults.policy.record import Record
from guard_defaults.policy.selectors import OTHER, Labels, Selector, Term

_CACHED_MATCHES = 4096
# A workload's name is matched as if it were one more label, under a key that no label can have.
NAME_LABEL = "/name"

_LabelPairs = frozenset[tuple[str, str]]


@dataclass(frozen=True)
class Policy:
    """The spec of one valid GuardDefaults, in the form that decisions use."""

    name: str
    mode: Mode
    priority: int
    namespaces: Selector
    objects: Selector
    annotations: Mapping[str, str]
    """The template annotations that it sets, by their full keys."""
    workloads: frozenset[str] = frozenset()
    """The workloads that it is limited to, each as namespace/name. Empty means no limit."""
    strict: bool = False
    expires: datetime | None = None
    contact: str = ""
    reason: str = ""
    keep_defaults: bool = False

    def __hash__(self) -> int:
        return hash(self.name)

    @classmethod
    def of(cls, name: str, spec: Spec) -> Self:
        return cls(
            name=name,
            mode=spec.mode,
            priority=spec.priority,
            namespaces=Selector.of(spec.namespace_selector),
            objects=Selector.of(spec.object_selector),
            annotations=spec.annotations(),
            workloads=frozenset(spec.workloads or ()),
            strict=spec.mode in ("Enforce", "Audit") and spec.strict is not False,
            expires=datetime.fromisoformat(spec.expires) if spec.expires else None,
            contact=spec.contact or "",
            reason=spec.reason or "",
            keep_defaults=spec.mode == "Exempt" and spec.keep_defaults is not False,
        )

    def has_expired(self, now: datetime) -> bool:
        return self.expires is not None and self.expires <= now

    def with_contact(self, message: str) -> str:
        """A refusal or a warning, followed by where to get help if the policy says so."""
        return f"{message} (contact: {printable(self.contact)})" if self.contact else message

    @cached_property
    def named_namespaces(self) -> Selector:
        """The namespace selector, narrowed to the namespaces that `workloads` names."""
        if not self.workloads:
            return self.namespaces
        names = frozenset(workload.partition("/")[0] for workload in self.workloads)
        return Selector((*self.namespaces.terms, Term(NAMESPACE_NAME, "In", names)))

    @cached_property
    def named_objects(self) -> Selector:
        """The object selector, narrowed to the names in `workloads` by way of NAME_LABEL."""
        if not self.workloads:
            return self.objects
        return Selector((*self.objects.terms, Term(NAME_LABEL, "In", self.workloads)))

    @property
    def rank(self) -> tuple[int, bool, bool, str]:
        """A sort key that puts the stronger policy first.

        The higher priority is stronger. At equal priority an exemption comes first, since it covers
        its own priority too, then Enforce, and then the names decide in alphabetical order.
        """
        return -self.priority, self.mode != "Exempt", self.mode != "Enforce", self.name

    @property
    def writes(self) -> bool:
        """Whether it adds annotations to templates, which Audit and Exempt never do."""
        return self.mode in ("Default", "Enforce")

    @cached_property
    def activations(self) -> dict[str, str]:
        """The name of each extension that it switches on, by the annotation key that does so."""
        return {
            key: extension
            for key, value in self.annotations.items()
            if value == qpoptions.ENABLE and (extension := qpoptions.extension_activated_by(key))
        }

    @cached_property
    def annotations_with_pod_info(self) -> dict[str, str]:
        return {**self.annotations, **qpoptions.required_by(self.activations)}

    @cached_property
    def as_default(self) -> "Policy":
        """How it acts under an exemption that keeps defaults: it adds them, and refuses nothing."""
        return replace(self, mode="Default", strict=False) if self.mode == "Enforce" else self


class Dormant(NamedTuple):
    """A dormant policy. It gives nothing, but what it gave stays, so no slip takes Guard off."""

    name: str
    priority: int


class Resolution:
    """What the policies that select one workload ask of it, once priorities are applied."""

    def __init__(
        self, matched: Iterable[Policy], dormant: Iterable[Dormant] = (), kept: Record | None = None
    ) -> None:
        self.matched = tuple(sorted(matched, key=lambda policy: policy.rank))
        """Every policy that selects the workload, as written, the strongest first."""
        self.hidden_by: Policy | None = None
        """The strongest exemption with `keepDefaults: false`. It hides all that rank below it."""
        self.relaxed_by: Policy | None = None
        """The strongest exemption that keeps defaults. Below it, Enforce acts as Default."""
        self.audits: list[Policy] = []
        """The Audit policies that no exemption silences."""
        self.winners: dict[str, Policy] = {}
        """The policy that wins each annotation key, in the mode in which it acts here."""
        self.strict: list[Policy] = []
        """The strict Enforce policies that no exemption covers."""
        for policy in self.matched:
            if policy.mode == "Exempt" and not policy.keep_defaults:
                self.hidden_by = policy
                break
            if policy.mode == "Exempt":
                self.relaxed_by = self.relaxed_by or policy
            elif policy.writes:
                self._add(policy.as_default if self.relaxed_by else policy)
            elif not self.relaxed_by:
                self.audits.append(policy)
        hidden_up_to = self.hidden_by.priority if self.hidden_by else -math.inf
        self.dormant = [policy for policy in dormant if policy.priority > hidden_up_to]
        """The dormant policies that no exemption hides."""
        self.kept: Record = kept or {}
        """The values that the workload keeps from those: see `keeping`."""
        self.enforced = {key: by for key, by in self.winners.items() if by.mode == "Enforce"}
        """The part of `winners` that allows no other value."""
        # The pod info annotation is attributed to the policy of the first activation. The union
        # puts the enforced keys first, so that this is an Enforce policy if there is one.
        self.activations = {
            key: by for key, by in (self.enforced | self.winners).items() if key in by.activations
        }
        """The part of `winners` that switches an extension on."""

    def _add(self, policy: Policy) -> None:
        """Give the policy each of its keys that no stronger one has won."""
        if policy.strict:
            self.strict.append(policy)
        for key, value in policy.annotations.items():
            winner = self.winners.setdefault(key, policy)
            # A Default policy that merely repeats an enforced value does not hand it to the teams.
            outranks_enforce = (winner.mode, policy.mode) == ("Default", "Enforce")
            if outranks_enforce and same_value(key, winner.annotations[key], value):
                self.winners[key] = policy

    def keeping(self, ours: Record) -> "Resolution":
        """The same for a workload with these values of ours, which keeps dormant policies'."""
        names = {policy.name for policy in self.dormant}
        kept = {key: entry for key, entry in ours.items() if entry.source in names}
        return self if kept == self.kept else Resolution(self.matched, self.dormant, kept)

    def exemption_from(self, policy: Policy) -> Policy | None:
        """The exemption that hides or relaxes this one of the `matched` policies, if any does."""
        for exemption in (self.hidden_by, self.relaxed_by):
            if exemption and exemption.priority >= policy.priority:
                return exemption
        return None

    @cached_property
    def exemption(self) -> Policy | None:
        """The one exemption to show in reports: one that hides a policy, or else any."""
        hiding = self.hidden_by
        others = (policy for policy in self.matched if policy.mode != "Exempt")
        if hiding and any(self.exemption_from(policy) is hiding for policy in others):
            return hiding
        return self.relaxed_by or hiding

    @cached_property
    def without_exemptions(self) -> "Resolution":
        """What would be asked of the workload if it had no exemption."""
        return Resolution(policy for policy in self.matched if policy.mode != "Exempt")

    def with_contact(self, key: str, warning: str) -> str:
        """The warning, with the contact of the policy that wins this key."""
        return self.winners[key].with_contact(warning) if key in self.winners else warning

    @cached_property
    def wanted(self) -> dict[str, str]:
        """The annotations that a deploy gets if the user sets none."""
        values = {key: policy.annotations[key] for key, policy in self.winners.items()}
        return {**values, **qpoptions.required_by(self.activations)}

    @cached_property
    def closed_extensions(self) -> dict[str, Policy]:
        """The extensions that take no option of the user's own, each with its strict policy."""
        return {
            extension: policy
            for policy in reversed(self.strict)
            for key, extension in policy.activations.items()
            if key in self.enforced and key in self.activations
        }

    @cached_property
    def trials(self) -> dict[str, "Resolution"]:
        """For each Audit policy, the resolution there would be if it alone moved to Enforce."""
        others = [policy for policy in self.matched if policy.mode != "Audit"]
        return {
            audit.name: Resolution(
                [*others, replace(audit, mode="Enforce")], self.dormant, self.kept
            )
            for audit in self.audits
        }


NO_POLICIES = Resolution([])


class PolicySet:
    """The valid, active policies of a cluster, with a cache of what they ask of workloads."""

    def __init__(self, policies: Iterable[Policy], dormant: Iterable[Dormant] = ()) -> None:
        self.dormant = tuple(sorted(dormant))
        self.policies = tuple(sorted(policies, key=lambda policy: policy.rank))
        self.namespace_keys = _values_by_key(policy.namespaces for policy in self.policies)
        """Each label key that a namespace selector reads, with the values that it names."""
        self.object_keys = _values_by_key(policy.objects for policy in self.policies)
        self._object_keys_and_name = _values_by_key(p.named_objects for p in self.policies)
        # The first cache makes a review cost the same however many policies there are. The second
        # lets all workloads that the same policies select share one Resolution.
        self._resolution_for_labels = lru_cache(_CACHED_MATCHES)(self._match)
        self._resolution_of = lru_cache(_CACHED_MATCHES)(Resolution)

    @property
    def reads_namespace_labels(self) -> bool:
        """Whether any policy selects namespaces by more than their names."""
        return not self.namespace_keys.keys() <= {NAMESPACE_NAME}

    def strict_in(self, namespace_labels: Labels) -> list[Policy]:
        """The strict policies that may select a workload of this namespace, the strongest first."""
        strict = (policy for policy in self.policies if policy.strict)
        return [policy for policy in strict if policy.named_namespaces.matches(namespace_labels)]

    def resolve(
        self, namespace_labels: Labels, object_labels: Labels, name: str = ""
    ) -> Resolution:
        """What the policies ask of the Service or Configuration with these labels and this name."""
        if NAME_LABEL in self._object_keys_and_name:
            workload = f"{namespace_labels.get(NAMESPACE_NAME)}/{name}"
            object_labels = {**object_labels, NAME_LABEL: workload}
        return self._resolution_for_labels(
            _cache_key(namespace_labels, self.namespace_keys),
            _cache_key(object_labels, self._object_keys_and_name),
        )

    def _match(self, namespace_pairs: _LabelPairs, object_pairs: _LabelPairs) -> Resolution:
        namespace, labels = dict(namespace_pairs), dict(object_pairs)
        matched = tuple(
            policy
            for policy in self.policies
            if policy.namespaces.matches(namespace) and policy.named_objects.matches(labels)
        )
        return self._resolution_of(matched, self.dormant)


def _values_by_key(selectors: Iterable[Selector]) -> dict[str, set[str]]:
    """For each label key that the selectors read, the values that they name."""
    values: dict[str, set[str]] = {}
    for selector in selectors:
        for term in selector.terms:
            values.setdefault(term.key, set()).update(term.values)
    return values


def _cache_key(labels: Labels, named: Mapping[str, set[str]]) -> _LabelPairs:
    """The labels, reduced to what the selectors can tell apart, so that more lookups hit.

    A key that no selector reads is left out. A value that no selector names becomes OTHER.
    """
    read = [(key, value) for key, value in labels.items() if key in named]
    return frozenset([(key, value if value in named[key] else OTHER) for key, value in read])
