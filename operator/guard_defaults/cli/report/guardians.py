"""Which Guardian holds the rules for a Revision, and what Guard does when a request breaks them.

A Guardian is Security-Guard's own resource. We only read it. Guard takes the Guardian that has the
Service's name, or else `ns-NAMESPACE`, or else a built-in default that learns and alerts. With the
option `use-crd: false` it reads the same spec from a ConfigMap named `guardian.NAME` instead.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple, Self

from guard_defaults.api.names import Object
from guard_defaults.api.qpoptions import GUARD_USE_CRD
from guard_defaults.api.unstructured import get
from guard_defaults.cluster.resources import CONFIG_MAPS, GUARDIANS
from guard_defaults.connection.resource import Resource
from guard_defaults.coverage.index import Reachable, Workload
from guard_defaults.coverage.protection import as_guard_reads
from guard_defaults.coverage.transforms import Revision
from guard_defaults.policy.normalized import normalize

GuardianAction = Literal["none", "alert", "unknown", "block"]

CONFIG_MAP_PREFIX = "guardian."
_SWITCHES = ("alert", "auto", "block", "force", "learn")


class Behaviour(NamedTuple):
    """What a Guardian's spec makes Guard do (Security-Guard's pkg/guard-gate/state.go)."""

    action: GuardianAction
    rules: Literal["learned", "configured"] = "learned"
    """The set of rules that Guard applies. It ignores the other."""
    blocks_while_learning: bool = False

    @classmethod
    def of(cls, spec: object) -> Self:
        auto, block, learn = (get(spec, "control", k) is True for k in ("auto", "block", "learn"))
        rules: Literal["learned", "configured"] = "learned" if auto else "configured"
        action: GuardianAction = "none"
        if get(spec, rules, "active") is True:
            # Guard never reads `control.alert`: active rules always alert.
            action = "block" if block else "alert"
        return cls(action, rules, blocks_while_learning=block and learn and auto)


class Guardian(NamedTuple):
    """The Guardian that Guard uses for one Revision."""

    source: Resource
    """GUARDIANS or CONFIG_MAPS."""
    name: str | None
    """None where there is no such object, as for Guard's built-in default."""
    behaviour: Behaviour
    is_namespace_wide: bool = False
    """Whether it is `ns-NAMESPACE`."""
    overrides_blocking: bool = False
    """Whether it does not block, and takes the place of an `ns-NAMESPACE` that does."""

    @property
    def action(self) -> GuardianAction:
        return self.behaviour.action


class Guardians:
    """The behaviour of every Guardian that was listed. Their rules are large, and not kept."""

    def __init__(
        self, forbidden: Collection[Resource] = (), not_served: Collection[Resource] = ()
    ) -> None:
        """The two collections name the sources that cannot be listed, and may grow later."""
        self._forbidden = forbidden
        self._not_served = not_served
        # None stands for a Guardian that has no spec.
        self._behaviours: dict[tuple[Resource, str, str], Behaviour | None] = {}

    def add(self, source: Resource, obj: Object) -> None:
        """Take a Guardian, or any ConfigMap."""
        namespace, name = obj["metadata"]["namespace"], obj["metadata"]["name"]
        if source == GUARDIANS:
            spec = obj.get("spec")
            self._behaviours[source, namespace, name] = None if spec is None else Behaviour.of(spec)
        elif name.startswith(CONFIG_MAP_PREFIX):
            spec = _parse_spec(get(obj, "data", "Guardian") or "")
            # Guard passes over a ConfigMap that it cannot parse.
            if spec is not None:
                key = source, namespace, name.removeprefix(CONFIG_MAP_PREFIX)
                self._behaviours[key] = Behaviour.of(spec)

    def of(self, workload: Workload, reachable: Reachable | None) -> Guardian:
        """The Guardian of one Revision, or with None that of the workload's next Revision."""
        source, own_name = _first_choice(workload, reachable)
        if source in self._forbidden or workload.problem:
            return Guardian(source, None, Behaviour("unknown"))
        if source in self._not_served:
            return Guardian(source, None, Behaviour("none"))

        shared_name = f"ns-{workload.namespace}"
        shared = self._behaviours.get((source, workload.namespace, shared_name))
        own_key = source, workload.namespace, own_name
        if own_key in self._behaviours and own_name != shared_name:
            own = self._behaviours[own_key]
            # For a Guardian with no spec, Guard goes straight to its default.
            behaviour = own or Behaviour("alert")
            overrides = bool(shared and shared.action == "block") and behaviour.action != "block"
            return Guardian(source, own_name if own else None, behaviour, False, overrides)
        if shared:
            return Guardian(source, shared_name, shared, is_namespace_wide=True)
        return Guardian(source, None, Behaviour("alert"))


def sources_of(workload: Workload) -> Iterator[Resource]:
    """The kinds of object in which Guard looks for this workload's rules."""
    if not workload.reachable:
        yield _first_choice(workload, None)[0]
    for reachable in workload.reachable:
        yield _first_choice(workload, reachable)[0]


def _first_choice(workload: Workload, reachable: Reachable | None) -> tuple[Resource, str]:
    """The kind and the name of the object that Guard looks for first."""
    if reachable and isinstance(reachable.revision, Revision):
        annotations, name = reachable.revision.template.values, reachable.revision.guardian_name
    else:
        annotations, name = workload.stored.values, workload.name
    use_crd = normalize(annotations).get(GUARD_USE_CRD, {}).values()
    uses_config_map = any(as_guard_reads(GUARD_USE_CRD, value) == "false" for value in use_crd)
    return CONFIG_MAPS if uses_config_map else GUARDIANS, name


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
