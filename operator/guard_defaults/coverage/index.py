"""The workload index: which workloads there are, and which Revisions get their traffic.

A *summary* is the small form of an object that an informer caches. A Revision's *prefix* is its
name without the last part: "cart" of "cart-00002".

Objects are keyed by namespace/name. Knative gives a Service's Configuration and Route the name of
the Service, and begins the names of its Revisions with it, so related objects are usually found
from the key alone. The work for one change therefore does not grow with the cluster.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from guard_defaults.coverage.transforms import (
    MalformedObject,
    ObjectSummary,
    Revision,
    RevisionSummary,
    RouteSummary,
    WorkloadSummary,
    labels_in,
    prefix_of,
    traffic_in,
)
from guard_defaults.knative import PodTemplate
from guard_defaults.policy.ownership import StoredTemplate

KINDS = ("Service", "Configuration", "Route", "Revision")
NO_VALUES = StoredTemplate(PodTemplate({}, True), {})


class Reachable(NamedTuple):
    """A Revision to which some Service or Route gives a share of its traffic, or a tag."""

    name: str
    percent: int
    """The largest share that any of them gives it. 0 if it is reached only by a tag."""
    revision: Revision | MalformedObject | None
    """None if the Revision does not exist."""
    is_own: bool = True
    """False if it is another workload's, whose policies then give it its values."""


class Workload(NamedTuple):
    """One thing that is counted, which is usually a Service or a standalone Configuration.

    So that no traffic escapes the count, a reachable Revision that belongs to neither is a
    workload too, and so is a Route that is too malformed to tell where it sends traffic.
    """

    kind: str
    namespace: str
    name: str
    labels: Mapping[str, str]
    """Those that a policy selects by."""
    stored: StoredTemplate
    reachable: list[Reachable]
    newest: Revision | None = None
    """The Revision that Knative made last."""
    tool: str | None = None
    """The tool that owns the template, in words. Only the Revisions get our values then."""
    service_account: str | None = None
    """The ServiceAccount that decides on the template's token. None if the template does."""
    names_revision: bool = False
    """Whether the template gives its Revision a name."""
    problem: str | None = None
    """What is wrong with the object, if it is malformed."""

    @property
    def has_template(self) -> bool:
        return self.kind != "Revision" and not self.problem

    @property
    def known_as(self) -> str:
        """The name by which `spec.workloads` selects it. A Revision goes by its Configuration's."""
        judged = self.judged if self.kind == "Revision" else ()
        return judged[0][0].configuration if judged else self.name

    @property
    def judged(self) -> list[tuple[Revision, bool]]:
        """The Revisions that its state is about, each with whether it is the workload's own.

        These are the reachable ones, and if none of those is its own, the newest.
        """
        judged = [
            (r.revision, r.is_own) for r in self.reachable if isinstance(r.revision, Revision)
        ]
        if self.newest and not any(is_own for _, is_own in judged):
            judged.append((self.newest, True))
        return judged

    def unreadable(self, problem: str) -> "Workload":
        """What is counted in its place if it cannot be assessed."""
        return self._replace(stored=NO_VALUES, reachable=[], newest=None, problem=problem)

    def with_revision_templates(self, of: Callable[[Revision], StoredTemplate]) -> "Workload":
        """A copy in which each Revision has the template that this function gives for it."""

        def replaced(revision: Any) -> Any:
            is_readable = isinstance(revision, Revision)
            return revision._replace(template=of(revision)) if is_readable else revision

        reachable = [each._replace(revision=replaced(each.revision)) for each in self.reachable]
        return self._replace(reachable=reachable, newest=replaced(self.newest))


@dataclass
class WorkloadIndex:
    """Joins four informers' caches into workloads.

    The index does not copy the caches. Call `record_change` after each change to one of them.
    """

    services: Mapping[str, WorkloadSummary | MalformedObject]
    configurations: Mapping[str, WorkloadSummary | MalformedObject]
    routes: Mapping[str, RouteSummary | MalformedObject]
    revisions: Mapping[str, RevisionSummary | MalformedObject]
    _links: defaultdict[str, Counter[str]] = field(
        init=False, default_factory=lambda: defaultdict(Counter)
    )
    """For each key, the related keys that cannot be derived from its name (see `_links_of`), each
    with the number of objects that make the link. In most clusters this is empty."""

    def of_kind(self, kind: str) -> Mapping[str, ObjectSummary]:
        return (self.services, self.configurations, self.routes, self.revisions)[KINDS.index(kind)]

    def record_change(self, kind: str, key: str, old: ObjectSummary | None) -> None:
        """Update the links after an object was added, changed or deleted. It used to be `old`."""
        for source, target in _links_of(key, self.of_kind(kind).get(key)):
            self._links[source][target] += 1
        for source, target in _links_of(key, old):
            targets = self._links[source]
            targets[target] -= 1
            if not targets[target]:
                del targets[target]
            if not targets:
                del self._links[source]

    def affected(self, key: str, old: ObjectSummary | None) -> set[str]:
        """The keys whose workloads may differ after the change that was just recorded.

        Too many keys only cost a little work, so this does not ask which kind of object changed.
        """
        # The object itself, and the Revisions that it routed to, routes to, or is linked with.
        touched = {key, *traffic_in(old, key), *self._traffic_of(key), *self._links.get(key, ())}
        affected = touched | _configurations_of(key, old)
        # Any of those may be a Revision, which counts for its Configurations and its Routes.
        for revision in touched:
            affected.add(prefix_of(revision))
            affected.update(self._configurations_of(revision), self._links.get(revision, ()))
        return affected

    def workload(self, kind: str, key: str) -> Workload | None:
        """The object as a workload, or None if it does not exist or does not count by itself."""
        summary = self.of_kind(kind).get(key)
        if summary is None or isinstance(summary, RouteSummary):
            return None
        claims_a_service = isinstance(summary, WorkloadSummary) and summary.owned_by_service
        if claims_a_service and key in self.services:
            return None
        if kind == "Revision" and not self._is_orphan(key):
            return None

        namespace, _, name = key.partition("/")
        identity = kind, namespace, name, labels_in(summary, name)
        reachable = [self._reachable(key, each) for each in self._reachable_keys(kind, key)]
        if isinstance(summary, MalformedObject):
            return Workload(*identity, NO_VALUES, reachable, problem=summary.cause)
        if isinstance(summary, RevisionSummary):
            return Workload(*identity, summary.template.decode(), reachable)
        if summary.deleting and not reachable:
            return None
        return Workload(
            *identity,
            summary.template.decode(),
            reachable,
            self._newest(key),
            summary.tool(name),
            summary.service_account(name) if summary.template.automount_token is None else None,
            summary.names_revision,
        )

    def revision(self, key: str) -> Revision | MalformedObject | None:
        summary = self.revisions.get(key)
        if not isinstance(summary, RevisionSummary):
            return summary
        revision = summary.decode(key.partition("/")[2])
        # Knative begins a Revision's name with its Configuration's, which gives a false owner away.
        for owner in self._owners_of(key):
            name = owner.partition("/")[2]
            if revision.name.startswith(f"{name}-"):
                has_service = owner in self.services or revision.service == name
                return revision._replace(expected_service=name if has_service else "")
        # It was made by hand, or has outlived its Configuration.
        return revision._replace(expected_service=revision.service and revision.configuration)

    def owner_of(self, revision: str) -> str | None:
        """The key of the workload whose policies apply to a Revision, if there is one."""
        return next(iter(self._owners_of(revision)), None)

    def labels_of(self, key: str) -> Mapping[str, str] | None:
        """The labels of the Service or else the Configuration with this key, if there is one."""
        summary = self.services.get(key) or self.configurations.get(key)
        return labels_in(summary, key.partition("/")[2]) if summary else None

    def routes_to(self, revision: str) -> dict[str, int]:
        """The keys of the Services and Routes that reach a Revision, with the share of each."""
        shares = {}
        for key in {prefix_of(revision), *self._links.get(revision, ())}:
            # The same as `_traffic_of(key)`, without a copy of up to 1,000 targets for each one.
            percent = traffic_in(self.routes.get(key), key).get(revision)
            if percent is None:
                percent = traffic_in(self.services.get(key), key).get(revision)
            if percent is not None:
                shares[key] = percent
        return shares

    def _traffic_of(self, key: str) -> dict[str, int]:
        """A Service's status repeats that of its Route. Either may lag, so both count."""
        return {**traffic_in(self.services.get(key), key), **traffic_in(self.routes.get(key), key)}

    def _reachable_keys(self, kind: str, key: str) -> list[str]:
        """What a Service routes to, and a workload's own Revisions that anything routes to."""
        if kind == "Revision":
            return [key]
        if kind == "Route":
            return []
        targets = self._traffic_of(key)
        linked = sorted(self._links.get(key, {}).keys() - targets.keys())
        return [
            revision
            for revision in [*targets, *linked]
            if (kind == "Service" and revision in targets)
            or (key in self._configurations_of(revision) and self.routes_to(revision))
        ]

    def _reachable(self, key: str, revision: str) -> Reachable:
        name, percent = revision.partition("/")[2], max(self.routes_to(revision).values())
        is_own = self.owner_of(revision) in (key, None)
        return Reachable(name, percent, self.revision(revision), is_own)

    def _newest(self, key: str) -> Revision | None:
        """A Service's status repeats that of its Configuration, and may lag."""
        namespace, _, name = key.partition("/")
        for summary in (self.configurations.get(key), self.services.get(key)):
            if isinstance(summary, WorkloadSummary):
                newest = f"{namespace}/{summary.newest_revision(name)}"
                revision = self.revision(newest)
                if isinstance(revision, Revision) and self.owner_of(newest) == key:
                    return revision
        return None

    def _is_orphan(self, revision: str) -> bool:
        """Whether a Revision is reachable, but counts under no Service or Configuration."""
        if self.owner_of(revision):
            return False
        routes = self.routes_to(revision)
        return bool(routes) and not any(key in self.services for key in routes)

    def _owners_of(self, revision: str) -> list[str]:
        """The workloads that a Revision counts under. As in the webhook, the one it names leads."""
        keys = sorted(self._configurations_of(revision), key=lambda key: key == prefix_of(revision))
        return [key for key in keys if key in self.services or key in self.configurations]

    def _configurations_of(self, revision: str) -> set[str]:
        return _configurations_of(revision, self.revisions.get(revision))


def _configurations_of(revision: str, summary: ObjectSummary | None) -> set[str]:
    """The keys of the Configurations that a Revision counts under.

    A user can remove or forge a Revision's owner and its label, but cannot rename it. So one that
    is named as Knative would name it, PREFIX-NUMBER, always counts under its prefix as well.
    """
    prefix = prefix_of(revision)
    other = summary.other_configuration(revision) if isinstance(summary, RevisionSummary) else None
    if other is None:
        return {prefix}
    declared = f"{revision.partition('/')[0]}/{other}"
    is_numbered = revision[len(prefix) + 1 :].isdecimal()
    return {declared, prefix} if is_numbered else {declared}


def _links_of(key: str, summary: ObjectSummary | None) -> Iterator[tuple[str, str]]:
    """The relations that an object makes and that no name shows, each as (from, to)."""
    if isinstance(summary, RevisionSummary):
        # The Revision "blue" belongs to the Configuration "cart".
        for configuration in _configurations_of(key, summary) - {prefix_of(key)}:
            yield configuration, key
    for revision in traffic_in(summary, key):
        if prefix_of(revision) != key:
            # The Route "front" reaches "cart-00001". The Revision must find the Route, and "cart"
            # must find the Revision, to which its own traffic may no longer lead.
            yield revision, key
            yield prefix_of(revision), revision
