"""Which Guardian holds the rules for a Revision, and what Guard does when a request breaks them.

A Guardian is Security-Guard's own resource. We only read it. Guard takes the Guardian that has the
Service's name, or else `ns-NAMESPACE`, or else a built-in default that learns and alerts. With the
option `use-crd: false` it reads the same spec from a ConfigMap named `guardian.NAME` instead.
"""

import json
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self

from guard_defaults.api import durations, qpoptions
from guard_defaults.api.names import Object
from guard_defaults.api.qpoptions import GUARD_USE_CRD
from guard_defaults.api.unstructured import get, items
from guard_defaults.cli.times import parse_time
from guard_defaults.cluster.resources import CONFIG_MAPS, GUARDIANS
from guard_defaults.connection.resource import Resource
from guard_defaults.coverage.installation import GUARD_SERVICE
from guard_defaults.coverage.protection import as_guard_reads
from guard_defaults.coverage.transforms import Revision
from guard_defaults.policy.normalized import normalize

GuardianAction = Literal["none", "alert", "unknown", "block"]

CONFIG_MAP_PREFIX = "guardian."
_SWITCHES = ("alert", "auto", "block", "force", "learn")

_SYNC_INTERVAL = f"{qpoptions.GUARD_CONFIG}guardian-sync-interval"
_DEFAULT_SYNC_SECONDS = 60
# Guard leaves out a sync that would come within this time of the one before.
_SYNC_GAP_SECONDS = 5


class Behaviour(NamedTuple):
    """What a Guardian's spec makes Guard do (Security-Guard's pkg/guard-gate/state.go)."""

    action: GuardianAction
    blocks_while_learning: bool = False

    @classmethod
    def of(cls, spec: object) -> Self:
        auto, block, learn = (get(spec, "control", k) is True for k in ("auto", "block", "learn"))
        action: GuardianAction = "none"
        # Guard applies one of the two sets of rules, and ignores the other.
        if get(spec, "learned" if auto else "configured", "active") is True:
            # Guard never reads `control.alert`: active rules always alert.
            action = "block" if block else "alert"
        return cls(action, blocks_while_learning=block and learn and auto)


class Guardian(NamedTuple):
    """The Guardian that Guard uses for one Revision."""

    behaviour: Behaviour
    name: str | None = None
    """None where there is no such object, as for Guard's built-in default."""
    is_config_map: bool = False
    is_namespace_wide: bool = False
    """Whether it is `ns-NAMESPACE`."""
    overrides_blocking: bool = False
    """Whether it does not block, and takes the place of an `ns-NAMESPACE` that does."""
    blocks_from: datetime | None = None
    """If it blocks, and some pod may not have fetched it yet: the time by which all will have."""
    awaits_restart: bool = False
    """Whether it blocks, but guard-service is not known to have restarted since it was edited."""

    @property
    def action(self) -> GuardianAction:
        return self.behaviour.action


NO_GUARDIAN = Guardian(Behaviour("none"))
UNKNOWN_GUARDIAN = Guardian(Behaviour("unknown"))
_GUARDS_DEFAULT = Behaviour("alert")


class _Stored(NamedTuple):
    """What is kept of a Guardian or its ConfigMap."""

    behaviour: Behaviour | None
    """None if it has no spec."""
    changed: datetime
    is_unwatched_edit: bool
    """Whether it was edited, and is `ns-NAMESPACE` or a ConfigMap. guard-service passes an edit of
    those on to the pods only once it has restarted."""


class Guardians:
    """The behaviour of every Guardian that was listed. Their rules are large, and not kept."""

    def __init__(
        self, forbidden: Collection[Resource] = (), not_served: Collection[Resource] = ()
    ) -> None:
        """The two collections name the sources that cannot be listed, and may grow later."""
        self.has_unwatched_edits = False
        self.service_started: datetime | None = None
        """When guard-service last started. It matters only if there are such edits."""
        self._forbidden = forbidden
        self._not_served = not_served
        self._stored: dict[tuple[Resource, str, str], _Stored] = {}

    def add(self, source: Resource, obj: Object) -> None:
        """Take a Guardian, or any ConfigMap."""
        namespace, name = obj["metadata"]["namespace"], obj["metadata"]["name"]
        spec = obj.get("spec")
        if source == CONFIG_MAPS:
            if not name.startswith(CONFIG_MAP_PREFIX):
                return
            name = name.removeprefix(CONFIG_MAP_PREFIX)
            spec = _parse_spec(get(obj, "data", "Guardian") or "")
            # Guard passes over a ConfigMap that it cannot parse.
            if spec is None:
                return
        behaviour = None if spec is None else Behaviour.of(spec)
        changed = _last_change(obj)
        is_edited = changed != parse_time(obj["metadata"]["creationTimestamp"])
        is_unwatched_edit = is_edited and (source == CONFIG_MAPS or name == f"ns-{namespace}")
        self.has_unwatched_edits |= is_unwatched_edit
        self._stored[source, namespace, name] = _Stored(behaviour, changed, is_unwatched_edit)

    def of(self, namespace: str, revision: Revision, now: datetime) -> Guardian:
        """The Guardian of a Revision on which Guard runs. `now` is the API server's time."""
        source = source_of(revision)
        if source in self._forbidden:
            return UNKNOWN_GUARDIAN
        if source in self._not_served:
            return NO_GUARDIAN

        shared_name = f"ns-{namespace}"
        own = self._stored.get((source, namespace, revision.guardian_name))
        shared = self._stored.get((source, namespace, shared_name))
        shared_blocks = bool(shared and shared.behaviour and shared.behaviour.action == "block")
        chosen = own or shared
        # For a Guardian with no spec, Guard goes straight to its default.
        if chosen is None or chosen.behaviour is None:
            return Guardian(_GUARDS_DEFAULT, overrides_blocking=shared_blocks)
        blocks = chosen.behaviour.action == "block"
        # Whoever may edit the object can also put the time of its change far in the future.
        served_from, awaits_restart = min(chosen.changed, now), chosen.is_unwatched_edit
        if awaits_restart and self.service_started and self.service_started > served_from:
            served_from, awaits_restart = self.service_started, False
        fetched = served_from + _longest_wait_for_sync(revision)
        return Guardian(
            chosen.behaviour,
            revision.guardian_name if own else shared_name,
            is_config_map=source == CONFIG_MAPS,
            is_namespace_wide=own is None,
            overrides_blocking=shared_blocks and not blocks,
            blocks_from=fetched if blocks and now < fetched and not awaits_restart else None,
            awaits_restart=blocks and awaits_restart,
        )


def source_of(revision: Revision) -> Resource:
    """The kind of object in which Guard looks for this Revision's rules."""
    use_crd = [as_guard_reads(GUARD_USE_CRD, value) for value in _values(revision, GUARD_USE_CRD)]
    return CONFIG_MAPS if "false" in use_crd else GUARDIANS


def _values(revision: Revision, option: str) -> Iterable[str]:
    """An option has several values if it is spelt in several ways, and Guard may take any."""
    return normalize(revision.template.values).get(option, {}).values()


def _longest_wait_for_sync(revision: Revision) -> timedelta:
    """How long a pod of this Revision may go without fetching its Guardian."""
    # Guard ignores a sign, and takes its default in place of a value that it cannot parse.
    texts = [qpoptions.as_read(value).lstrip("+-") for value in _values(revision, _SYNC_INTERVAL)]
    intervals = [durations.seconds(text) or _DEFAULT_SYNC_SECONDS for text in texts]
    return timedelta(seconds=int(max(intervals, default=_DEFAULT_SYNC_SECONDS)) + _SYNC_GAP_SECONDS)


def _last_change(obj: Object) -> datetime:
    """When anyone but guard-service last changed the rules or switches, by the API server's clock.

    guard-service stores what it has learned every few minutes, and changes no switch in doing so.
    If its writes counted, a Revision that syncs less often than that would never be said to block.
    """
    times = [obj["metadata"]["creationTimestamp"]]
    for entry in items(obj, "metadata", "managedFields"):
        has_rules = any(get(entry, "fieldsV1", part) is not None for part in ("f:spec", "f:data"))
        if has_rules and entry.get("manager") != GUARD_SERVICE:
            times.append(entry.get("time"))
    return max(filter(None, map(parse_time, times)))


def _parse_spec(text: str) -> Object | None:
    """A ConfigMap's spec as Go decodes it, or None if Go would fail on a field that we read."""
    try:
        spec = json.loads(text, object_pairs_hook=_decode_like_go)
    except (ValueError, RecursionError):
        return None
    structs = [spec, *(get(spec, field) for field in ("control", "configured", "learned"))]
    booleans = [get(spec, "control", switch) for switch in _SWITCHES]
    booleans += [get(spec, rules, "active") for rules in ("configured", "learned")]
    if not all(isinstance(value, dict | None) for value in structs):
        return None
    if not all(isinstance(value, bool | None) for value in booleans):
        return None
    return spec or {}


def _decode_like_go(pairs: list[tuple[str, object]]) -> Object:
    """Go matches a struct's fields in any letter case, and decodes a repeated one over the first.

    Whoever may edit the ConfigMap could otherwise show us `block: true` and Guard `Block: false`.
    """
    fields: Object = {}
    _merge(fields, pairs)
    return fields


def _merge(fields: Object, pairs: Iterable[tuple[str, object]]) -> None:
    for key, value in pairs:
        name = key.casefold()
        earlier = fields.get(name)
        if isinstance(earlier, dict) and isinstance(value, dict):
            _merge(earlier, value.items())
        # A null leaves a boolean as it was.
        elif value is not None or not isinstance(earlier, bool):
            fields[name] = value
