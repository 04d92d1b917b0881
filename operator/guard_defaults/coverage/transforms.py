"""Informer transforms, which reduce Knative's objects to the summaries that coverage needs.

The leader holds a summary of every Service, Configuration, Route and Revision, so they must be
small, whatever a tenant stores. A summary has only the labels and annotations that the decision
reads. A cluster has few distinct templates and many copies of each, and the encoding uses that:

- A mapping is kept as JSON text, which is smaller than a dict and can be hashed.
- The object's own name is replaced by a marker wherever it recurs. The traffic of the Services
  "cart" and "shop", `{"cart-00001": 100}` and `{"shop-00001": 100}`, is then the same text.
- Equal texts, and equal summaries, share one Python object, which a *pool* (an LRU cache) finds.

Only this module knows the encoding. Other modules read an `encoded_*` field through the summary's
methods, to which they pass the object's name so that it can be put back.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import orjson

from guard_defaults import knative
from guard_defaults.api import qpoptions
from guard_defaults.api.models import MAX_VALUE
from guard_defaults.api.names import POD_INFO, RECORD, SERVING, Object
from guard_defaults.api.text import printable
from guard_defaults.api.unstructured import MalformedError, get, items
from guard_defaults.knative import PodTemplate
from guard_defaults.policy import record, shorthand
from guard_defaults.policy.decision import size_of
from guard_defaults.policy.ownership import StoredTemplate, tool_of
from guard_defaults.policy.policies import PolicySet

MAX_TARGETS = 1000

_MAX_NAME_LENGTH = 253
_MAX_POOLED_LENGTH = 2048
_POOL_SIZE = 2048
# JSON escapes this character and no Kubernetes name has it, so it cannot be mistaken for data.
_NAME_MARKER = "\0"

_Encoded: TypeAlias = str
T = TypeVar("T")

TOO_LARGE = StoredTemplate(PodTemplate({}, True), {})
"""Stands for a template that was too large to keep, and must be read from the cluster again."""


class Revision(NamedTuple):
    """What decides whether a queue-proxy extension runs on a Revision. An unset name is empty."""

    name: str
    template: StoredTemplate
    automount_token: bool | None
    """The pod's automountServiceAccountToken, or None if it is not set."""
    service_account: str
    configuration: str
    service: str
    """The label `serving.knative.dev/service`."""
    app: str
    """The label `app`, kept only if the Revision has no Service."""
    failure: str | None
    """Knative's reason, if it says that the Revision's pods fail."""
    expected_service: str = ""
    """What `service` should be. Only the index can tell, since it depends on other objects."""

    @property
    def guardian_name(self) -> str:
        """The name under which guard-service looks for the rules of this Revision's pods."""
        return self.service or self.app or self.name

    @property
    def is_relabelled(self) -> bool:
        """Whether its label was changed, so that it gets other rules than its Service's."""
        return self.service != self.expected_service


class MalformedObject(NamedTuple):
    """Takes the place of the summary of an object whose fields have the wrong shape."""

    encoded_labels: _Encoded
    cause: str


class TemplateSummary(NamedTuple):
    """The template of a Service or Configuration, or the same parts of a Revision."""

    encoded_annotations: _Encoded
    encoded_defaults: _Encoded
    unread_bytes: int
    """The size of the annotations that were left out, which count towards Kubernetes' limit."""
    digest: bytes | None
    """Takes the place of annotations that are too large to keep, so that a change still shows."""
    automount_token: bool | None

    def decode(self) -> StoredTemplate:
        if self.digest:
            return TOO_LARGE
        annotations = orjson.loads(self.encoded_annotations)
        if self.unread_bytes:
            # One filler of the same size, under a key that no annotation can have.
            annotations[""] = " " * self.unread_bytes
        ours = {
            key: record.Entry(value, record.source_of(source))
            for key, value, source in orjson.loads(self.encoded_defaults)
        }
        return StoredTemplate(PodTemplate(annotations, self.automount_token is not False), ours)


class WorkloadSummary(NamedTuple):
    """A Service or a Configuration."""

    encoded_labels: _Encoded
    template: TemplateSummary
    encoded_service_account: _Encoded
    encoded_tool: _Encoded
    encoded_newest_revision: _Encoded
    encoded_traffic: _Encoded
    owned_by_service: bool
    """Whether it is a Configuration whose owner reference names the Service of the same name."""
    deleting: bool
    names_revision: bool

    def service_account(self, own_name: str) -> str:
        return _restore_name(self.encoded_service_account, own_name)

    def tool(self, own_name: str) -> str | None:
        return _restore_name(self.encoded_tool, own_name) or None

    def newest_revision(self, own_name: str) -> str:
        return _restore_name(self.encoded_newest_revision, own_name)


class RouteSummary(NamedTuple):
    """A Route."""

    encoded_traffic: _Encoded


class RevisionSummary(NamedTuple):
    """A Revision.

    In the last four fields the marker stands for the Revision's prefix ("cart" of "cart-00002"),
    not its whole name, so that the Revisions of similar Services share one summary.
    """

    encoded_labels: _Encoded
    """Empty if a Configuration owns it, since policies then select by the Configuration's."""
    template: TemplateSummary
    failure: str
    encoded_service_account: _Encoded
    encoded_configuration: _Encoded
    encoded_service: _Encoded
    encoded_app: _Encoded

    def decode(self, name: str) -> Revision:
        prefix = prefix_of(name)
        return Revision(
            name,
            self.template.decode(),
            self.template.automount_token,
            _restore_name(self.encoded_service_account, prefix),
            _restore_name(self.encoded_configuration, prefix),
            _restore_name(self.encoded_service, prefix),
            _restore_name(self.encoded_app, prefix),
            self.failure or None,
        )

    def other_configuration(self, key: str) -> str | None:
        """The Configuration that its owner or label names, unless that is simply its prefix."""
        if self.encoded_configuration in ("", _NAME_MARKER):
            return None
        return _restore_name(self.encoded_configuration, prefix_of(key.partition("/")[2]))


ObjectSummary = WorkloadSummary | RouteSummary | RevisionSummary | MalformedObject


def prefix_of(revision: str) -> str:
    """A Revision's name or key without its last part: "shop/cart" of "shop/cart-00002".

    Knative names a Revision after its Configuration, so this is usually the Configuration's.
    """
    namespace, slash, name = revision.rpartition("/")
    return namespace + slash + (name.rpartition("-")[0] or name)


def labels_in(
    summary: WorkloadSummary | RevisionSummary | MalformedObject, name: str
) -> dict[str, str]:
    return cast(dict[str, str], orjson.loads(_restore_name(summary.encoded_labels, name)))


def traffic_in(summary: ObjectSummary | None, key: str) -> Mapping[str, int]:
    """The percentage that a Service or Route gives each Revision, by key. A tag alone gives 0."""
    if isinstance(summary, WorkloadSummary | RouteSummary):
        return _decode_traffic(summary.encoded_traffic, key)
    return {}


@dataclass
class Summarizer:
    """Makes summaries that answer for the policies which it has learned."""

    max_excess_bytes: float = math.inf
    """A template is TOO_LARGE if what must be kept of it exceeds what the policies could give by
    this much. The decision reads every qpoption and all that the record lists, however many."""
    _label_keys: set[str] = field(default_factory=set)
    _annotation_keys: set[str] = field(default_factory=set)

    def learn(self, policies: PolicySet) -> bool:
        """Keep what these policies read too. Returns whether earlier summaries may lack that."""
        labels = policies.object_keys.keys()
        annotations = {key for policy in policies.policies for key in policy.annotations}
        new_annotations = annotations - self._annotation_keys
        is_new = labels - self._label_keys or not all(map(_is_always_read, new_annotations))
        self._label_keys.update(labels)
        self._annotation_keys.update(annotations)
        return bool(is_new)

    def summarize(self, kind: str, obj: Object) -> ObjectSummary:
        """No object that a tenant stores makes this raise."""
        name = obj["metadata"]["name"]
        try:
            if kind == "Route":
                return _pooled(RouteSummary(_encode_traffic(obj, name)), kind)
            if kind == "Revision":
                return _pooled(self._revision(obj, name), kind)
            return _pooled(self._workload(kind, obj, name), kind)
        except Exception as error:
            labels = get(obj, "metadata", "labels")
            readable = isinstance(labels, dict) and all(isinstance(v, str) for v in labels.values())
            return MalformedObject(self._labels(labels if readable else {}, name), str(error))

    def _workload(self, kind: str, obj: Object, name: str) -> WorkloadSummary:
        return WorkloadSummary(
            self._labels(knative.labels_of(obj), name),
            self._template(kind, obj),
            _encode_name(knative.service_account_of(knative.pod_spec_of(obj)), name),
            _encode_name(tool_of(obj), name),
            _encode_name(get(obj, "status", "latestCreatedRevisionName"), name),
            _encode_traffic(obj if kind == "Service" else {}, name),
            kind == "Configuration" and knative.controller_of(obj, "Service") == name,
            bool(get(obj, "metadata", "deletionTimestamp")),
            bool(knative.revision_name(obj)),
        )

    def _revision(self, obj: Object, name: str) -> RevisionSummary:
        labels, prefix = knative.labels_of(obj), prefix_of(name)
        service = labels.get(f"{SERVING}/service")
        return RevisionSummary(
            self._labels({} if knative.controller_of(obj, "Configuration") else labels, name),
            self._template("Revision", obj),
            _failure(obj),
            _encode_name(knative.service_account_of(get(obj, "spec")), prefix),
            _encode_name(knative.configuration_of(obj), prefix),
            _encode_name(service, prefix),
            _encode_name(None if service else labels.get("app"), prefix),
        )

    def _labels(self, labels: Mapping[str, str], name: str) -> _Encoded:
        return _encode_json({key: labels[key] for key in labels if key in self._label_keys}, name)

    def _template(self, kind: str, obj: Object) -> TemplateSummary:
        # The items of a list need not say their kind.
        obj = obj | {"kind": kind}
        template = StoredTemplate.of(obj)
        users = template.users.annotations
        # A value that the user has pinned is still in the record, and may be ours on a Revision.
        recorded = record.read(knative.pod_template_of(obj).annotations.get(RECORD)) or {}
        kept = {
            key: value
            for key, value in users.items()
            if key in self._annotation_keys or key in recorded or _is_always_read(key)
        }
        ours = [(key, value, printable(by)) for key, (value, by) in sorted(template.ours.items())]
        # Nothing depends on a Revision's size, and it varies with Knative's own annotations.
        unread_bytes = 0 if kind == "Revision" else size_of(users) - size_of(kept)
        token = knative.token_setting(knative.pod_spec_of(obj))
        encoded, defaults = _encode_json(kept), _pooled(orjson.dumps(ours).decode(), "defaults")
        if self._excess_bytes([*kept.items(), *ours]) > self.max_excess_bytes:
            digest = hashlib.sha256((encoded + defaults).encode()).digest()
            return TemplateSummary("", "", unread_bytes, digest, token)
        return _pooled(TemplateSummary(encoded, defaults, unread_bytes, None, token), "templates")

    def _excess_bytes(self, rows: Iterable[tuple[str, ...]]) -> int:
        """The size of those rows, each a key and a value first, that no policy could have given."""
        return sum(
            len(orjson.dumps(row))
            for row in rows
            if row[0] not in self._annotation_keys or len(row[1]) > MAX_VALUE
        )


def _is_always_read(key: str) -> bool:
    """Whether the decision reads this annotation, whatever the policies are."""
    return key == POD_INFO or qpoptions.lower(key).startswith((qpoptions.PREFIX, shorthand.PREFIX))


def _failure(revision: Object) -> str:
    for condition in items(revision, "status", "conditions"):
        if get(condition, "type") == "Ready" and get(condition, "status") == "False":
            return printable(str(condition.get("reason") or "NotReady")[:_MAX_NAME_LENGTH])
    return ""


def _encode_traffic(obj: Object, name: str) -> _Encoded:
    """Read the status, which says what is in effect and resolves `latestRevision` to a name."""
    targets = get(obj, "status", "traffic") or []
    if not isinstance(targets, list) or len(targets) > MAX_TARGETS:
        raise MalformedError(f"status.traffic must be a list of at most {MAX_TARGETS} targets")
    percents: Counter[str] = Counter()
    for target in targets:
        revision, percent = get(target, "revisionName") or "", get(target, "percent") or 0
        if not (isinstance(revision, str) and isinstance(percent, int)):
            raise MalformedError("status.traffic has a target that is not a name and a number")
        if revision and (percent or get(target, "tag")):
            percents[revision[:_MAX_NAME_LENGTH]] += max(0, min(percent, 100))
    return _encode_json(percents, name)


@lru_cache(64)
def _decode_traffic(traffic: _Encoded, key: str) -> Mapping[str, int]:
    namespace, _, name = key.partition("/")
    percents = orjson.loads(_restore_name(traffic, name))
    return {f"{namespace}/{revision}": percent for revision, percent in percents.items()}


def _encode_name(value: object, own_name: str) -> _Encoded:
    return _pooled(str(value or "")[:_MAX_NAME_LENGTH].replace(own_name, _NAME_MARKER), "names")


def _encode_json(value: object, own_name: str = _NAME_MARKER) -> _Encoded:
    return _pooled(orjson.dumps(value).decode().replace(own_name, _NAME_MARKER), "json")


def _restore_name(text: _Encoded, own_name: str) -> str:
    return text.replace(_NAME_MARKER, own_name)


def clear_caches() -> None:
    """Free the cached values, each of which can hold on to a whole block of Python's memory."""
    _pool.cache_clear()
    _decode_traffic.cache_clear()


def _pooled(value: T, pool: str) -> T:
    """An equal value that is already in memory, if the pool saw one lately, or else this one.

    There are several pools, so that values which never recur do not push out those that do.
    A pool keeps its values after their objects are deleted, so it takes no large one.
    `sys.intern` cannot do this job: on Python 3.12 it never frees a string.
    """
    parts = value if isinstance(value, tuple) else (value,)
    length = sum(len(part) for part in parts if isinstance(part, str))
    return cast(T, _pool(pool)(value)) if length <= _MAX_POOLED_LENGTH else value


@cache
def _pool(name: str) -> Callable[[Any], Any]:
    """The identity function behind an LRU cache, which returns the first of all equal values."""
    return lru_cache(_POOL_SIZE)(lambda value: value)
