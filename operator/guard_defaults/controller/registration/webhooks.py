"""What our two webhook configurations should hold. No I/O.

Every field that the API server would default is given, so that comparing is enough to see an edit.
The entries of one configuration exclude each other: a write is sent to us once per phase.
"""

import base64
import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from guard_defaults.admission.review import TEMPLATED, Phase, is_templated
from guard_defaults.admission.server import PROBE_PREFIX
from guard_defaults.api import names
from guard_defaults.api.names import Object
from guard_defaults.cluster import resources
from guard_defaults.controller.runtime.options import Options
from guard_defaults.hooks import Hook
from guard_defaults.policy.cel import match_conditions as conditions
from guard_defaults.policy.cel.syntax import any_of, negated

PROBE_WEBHOOK = f"probe.{names.GROUP}"

_WRITES = ("CREATE", "UPDATE")
_OPEN = "Ignore"
_PROBE_SECONDS = 3


@dataclass(frozen=True, kw_only=True)
class Needs:
    """All that the registration depends on, besides the options and the hooks."""

    ca_bundle: bytes
    reached: bool
    """The API server has reached us once."""
    writes: bool
    """A Default or Enforce policy is active."""
    enforces: bool


class Builder:
    def __init__(self, phase: Phase, options: Options, hooks: Sequence[Hook], needs: Needs) -> None:
        self._phase = phase
        self._options = options
        self._needs = needs
        self._hooks = [hook for hook in hooks if hook.mutates == (phase == "mutate")]
        self._closed = options.failure_policy if needs.reached else _OPEN
        self._by_controller = conditions.by_user(options.controller)
        self._by_others = negated(self._by_controller)

    def build(self) -> tuple[list[Object], str]:
        """The entries, and the path of the probe, which is different for any other entries."""
        # Hooks' entries go first: ours may restore a template, and make a write match theirs too.
        entries = [*self._for_hooks(), *self._built_in()]
        digest = hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()[:16]
        path = f"{PROBE_PREFIX}{self._phase}-{digest}"
        return [*entries, self._probe(path)], path

    def _built_in(self) -> Iterator[Object]:
        deploy = {"not-knative": self._by_others, "may-deploy": conditions.MAY_DEPLOY}
        templates = _rule(names.SERVING, ["v1"], TEMPLATED, _WRITES)
        if self._phase == "mutate":
            hooked = any(is_templated(hook.group, hook.resource) for hook in self._hooks)
            policy = self._closed if self._needs.writes or hooked else _OPEN
            yield self._entry(names.DEFAULTS_WEBHOOK, templates, deploy, policy)
            return
        if self._needs.enforces:
            yield self._entry(f"enforce.{names.GROUP}", templates, deploy, self._closed)
            yield self._entry(
                f"revisions.{names.GROUP}",
                _rule(names.SERVING, ["v1"], ["revisions"], _WRITES),
                {"not-knative": self._by_others, "annotated": conditions.ANNOTATIONS_CHANGED},
                self._closed,
            )
        # Open, so that an admin can always repair a policy.
        yield self._entry(
            f"policies.{names.GROUP}",
            _rule(names.GROUP, [names.VERSION], [names.PLURAL], _WRITES),
            {"spec-changed": conditions.SPEC_CHANGED},
            _OPEN,
        ) | {"namespaceSelector": _outside(())}

    def _for_hooks(self) -> Iterator[Object]:
        ordered = sorted(self._hooks, key=_target)
        for (group, resource), same in groupby(ordered, key=_target):
            hooks = list(same)
            suffix = f"{resource}.{group or 'core'}.hooks.{names.GROUP}"
            for prefix, only, policy in self._unreviewed(group, resource):
                tests = {"not-knative": self._by_others} | only
                yield self._hook_entry(f"{prefix}.{suffix}", hooks, tests, policy)
            if eager := [hook for hook in hooks if hook.controller_writes]:
                tests = {"by-knative": self._by_controller}
                yield self._hook_entry(f"controller.{suffix}", eager, tests, _OPEN)

    def _unreviewed(self, group: str, resource: str) -> Iterator[tuple[str, dict[str, str], str]]:
        """The users' writes to a resource that no built-in entry brings us already."""
        validating = self._phase == "validate"
        if is_templated(group, resource):
            if validating and not self._needs.enforces:
                yield "deploys", {"may-deploy": conditions.MAY_DEPLOY}, self._closed
            # Open, since a traffic shift or a delete must work with the operator down.
            yield "others", {"no-deploy": negated(conditions.MAY_DEPLOY)}, _OPEN
        elif (group, resource) == (names.GROUP, names.PLURAL):
            rest = {"same-spec": negated(conditions.SPEC_CHANGED)} if validating else {}
            yield "others", rest, _OPEN
        elif (group, resource) == (names.SERVING, "revisions") and validating:
            rest = {"not-annotated": negated(conditions.ANNOTATIONS_CHANGED)}
            yield "users", rest if self._needs.enforces else {}, self._closed
        else:
            yield "users", {}, self._closed

    def _hook_entry(
        self, name: str, hooks: Sequence[Hook], tests: dict[str, str], policy: str
    ) -> Object:
        versions = {hook.version or "*" for hook in hooks}
        rule = _rule(
            hooks[0].group,
            ["*"] if "*" in versions else versions,
            [hooks[0].resource],
            {operation for hook in hooks for operation in hook.operations},
        )
        wanted = (conditions.write_of(h.operations, h.version, h.selector) for h in hooks)
        entry = self._entry(name, rule, tests | {"wanted": any_of(dict.fromkeys(wanted))}, policy)
        # Our own namespace always: a hook on pods, say, must not keep us from starting.
        entry["namespaceSelector"] = _outside(self._options.excluded | {self._options.namespace})
        return entry

    def _probe(self, path: str) -> Object:
        """Matches only a dry run on our Lease. It fails closed so that we learn why it failed."""
        leases = resources.LEASES
        rule = _rule(leases.group, [leases.version], [leases.plural], ["UPDATE"])
        entry = self._entry(
            PROBE_WEBHOOK, rule, {"probe": conditions.dry_run_of(names.LEASE)}, "Fail"
        )
        return entry | {
            "clientConfig": self._client(path),
            "namespaceSelector": _by_name("In", [self._options.namespace]),
            "timeoutSeconds": _PROBE_SECONDS,
        }

    def _entry(self, name: str, rule: Object, tests: dict[str, str], policy: str) -> Object:
        entry = {
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": self._client(f"/{self._phase}"),
            "rules": [rule],
            "matchPolicy": "Equivalent",
            "matchConditions": [{"name": key, "expression": test} for key, test in tests.items()],
            "namespaceSelector": _outside(self._options.excluded),
            "objectSelector": {},
            "failurePolicy": policy,
            "sideEffects": "NoneOnDryRun" if self._hooks else "None",
            "timeoutSeconds": self._options.webhook_timeout,
        }
        return entry | {"reinvocationPolicy": "IfNeeded"} if self._phase == "mutate" else entry

    def _client(self, path: str) -> Object:
        options = self._options
        client: Object = {"caBundle": base64.b64encode(self._needs.ca_bundle).decode()}
        if options.webhook_url:
            return client | {"url": options.webhook_url.rstrip("/") + path}
        service = {"namespace": options.namespace, "name": options.webhook_service}
        return client | {"service": service | {"port": options.webhook_service_port, "path": path}}


def _target(hook: Hook) -> tuple[str, str]:
    return hook.group, hook.resource


def _rule(
    group: str, versions: Iterable[str], plurals: Iterable[str], operations: Iterable[str]
) -> Object:
    return {
        "apiGroups": [group],
        "apiVersions": sorted(versions),
        "resources": sorted(plurals),
        "operations": sorted(operations),
        "scope": "*",
    }


def _outside(namespaces: Collection[str]) -> Object:
    return _by_name("NotIn" if namespaces else "Exists", namespaces)


def _by_name(operator: str, namespaces: Collection[str]) -> Object:
    """Always one term, even for all namespaces, which tells it from those that a platform adds."""
    values = {"values": sorted(namespaces)} if namespaces else {}
    return {"matchExpressions": [{"key": names.NAMESPACE_NAME, "operator": operator, **values}]}
