"""Assessing a workload: which policies select it, and whether it complies with them.

A *workload* is a Service, or a Configuration that no Service owns. A namespace is *excluded* if the
operator's webhook does not select it, so that no policy applies there.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from guard_defaults.api import names
from guard_defaults.api.names import NAMESPACE_NAME
from guard_defaults.coverage.compliance import Compliance, compliance
from guard_defaults.coverage.index import NO_VALUES, Workload
from guard_defaults.coverage.transforms import Revision
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.policies import NO_POLICIES, PolicySet, Resolution
from guard_defaults.policy.selectors import Labels, Selector, Term


def all_but(namespaces: Iterable[str]) -> Selector:
    """A namespace selector that matches every namespace except these."""
    return Selector((Term(NAMESPACE_NAME, "NotIn", frozenset(namespaces)),))


_REVIEWED_BY_DEFAULT = all_but(names.default_exclusions())


class Assessment(NamedTuple):
    """What the policies make of one workload."""

    resolution: Resolution
    """With the values that the workload keeps from an invalid or inactive policy."""
    compliance: Compliance
    exclusion: str | None
    """Why the operator never sees writes in the workload's namespace, or None if it does."""


@dataclass(frozen=True)
class Assessor:
    """Assesses workloads against one set of policies, read from a cluster or from files."""

    policies: PolicySet
    namespaces: Mapping[str, Labels]
    """Each namespace's labels."""
    reviewed: Selector | None = None
    """The webhook's namespace selector. If it is None, the default exclusions are assumed."""
    not_in_force: Mapping[str, str] = field(default_factory=dict)
    """The invalid or inactive policies that were left out of `policies`, each with the reason."""
    tokenless: Container[str] = frozenset()
    """The ServiceAccounts with automountServiceAccountToken: false, as namespace/name."""

    def labels(self, namespace: str) -> Labels:
        """A namespace's labels, with the one for its name that Kubernetes gives every namespace."""
        return {**self.namespaces.get(namespace, {}), NAMESPACE_NAME: namespace}

    def exclusion(self, namespace: str) -> str | None:
        """Why the operator never sees this namespace's writes, or None if it does."""
        unmet = (self.reviewed or _REVIEWED_BY_DEFAULT).unmet(self.labels(namespace))
        if unmet is None:
            return None
        if self.reviewed is None:
            return "the namespace is taken to be excluded, as it is by default"
        if (unmet.key, unmet.operator) == (NAMESPACE_NAME, "NotIn"):
            return "the namespace is excluded"
        return f"the namespace is excluded: the operator's webhook asks for {unmet}"

    def resolve(self, namespace: str, labels: Labels, name: str) -> Resolution:
        """What the policies ask of a workload with these labels and this name."""
        if self.exclusion(namespace):
            return NO_POLICIES
        return self.policies.resolve(self.labels(namespace), labels, name)

    def assess(self, workload: Workload) -> Assessment:
        if exclusion := self.exclusion(workload.namespace):
            # Nothing is changed in an excluded namespace, not even to withdraw what we once added.
            untouched = workload._replace(stored=NO_VALUES, reachable=[], newest=None)
            return Assessment(NO_POLICIES, compliance(NO_POLICIES, untouched), exclusion)

        resolution = self.resolve(workload.namespace, workload.labels, workload.known_as)
        newest = workload.newest.template if workload.newest else NO_VALUES
        resolution = resolution.keeping({**newest.ours, **workload.stored.ours})
        return Assessment(resolution, compliance(resolution, self._with_tokens(workload)), None)

    def _with_tokens(self, workload: Workload) -> Workload:
        """The workload, with each template saying whether its ServiceAccount withholds a token."""

        def with_token(template: StoredTemplate, account: str | None) -> StoredTemplate:
            if account is None or f"{workload.namespace}/{account}" not in self.tokenless:
                return template
            users = template.users._replace(has_token=False, withheld_by=account)
            return template._replace(users=users)

        def of_revision(revision: Revision) -> StoredTemplate:
            account = revision.service_account if revision.automount_token is None else None
            return with_token(revision.template, account)

        stored = with_token(workload.stored, workload.service_account)
        return workload.with_revision_templates(of_revision)._replace(stored=stored)
