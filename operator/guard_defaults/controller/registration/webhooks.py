"""What the two webhook configurations should hold. No I/O.

Every field that the API server would default is given, so that comparing is enough to see an edit.

An entry is closed if its failurePolicy is Fail, and open if it is Ignore. A deploy is a write that
changes a template, a replica is an operator pod, and a hook is an admin's own Python function for
a review.
"""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Self

from guard_defaults.admission.review import TEMPLATED, Phase, is_templated
from guard_defaults.admission.server import PROBE_PREFIX
from guard_defaults.api import names, qpoptions
from guard_defaults.api.cel import all_of, any_of, negated
from guard_defaults.api.names import Object
from guard_defaults.cluster.resources import LEASES
from guard_defaults.controller.options import Options
from guard_defaults.controller.registration import match_conditions as match
from guard_defaults.controller.registration.match_rules import excluding_namespaces, rule, selector
from guard_defaults.hooks import Hook
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.selectors import Term

_WRITES = ("CREATE", "UPDATE")
_OPEN = "Ignore"
_PROBE_TIMEOUT_SECONDS = 3
# With hung replicas, a deploy waits out one entry of each configuration before it is stored, and
# again after a conflict. All of that must fit in the API server's 34 seconds for a request.
_OPEN_TIMEOUT_SECONDS = 4

MatchConditions = dict[str, str]
"""CEL expressions by name. The API server calls an entry only if all of them are true."""

_REVISIONS = names.SERVING, "revisions"
_NOT_A_CREATE = {"no-create": negated(match.IS_CREATE)}
_NOT_BY_ROLLOUT = {"not-rollout": negated(match.BY_ROLLOUT)}


@dataclass(frozen=True, kw_only=True)
class WebhookInputs:
    """All that the configurations depend on, besides the options and the hooks."""

    ca_bundle: bytes
    token: str
    """The end of the paths that only the API server may know."""
    reached: bool
    """The API server has called a replica at least once. Before that, nothing fails closed."""
    sets_values: bool
    """A Default or Enforce policy exists."""
    enforces: bool
    enforces_strictly: bool
    checks_traffic: bool
    """An Enforce or Audit policy is strict."""
    enforced_activations: frozenset[str]
    """The `-activate` key of each extension that any Enforce policy switches on."""
    other_keys: frozenset[str]
    """The keys of all policies' `templateAnnotations`."""

    @classmethod
    @lru_cache(1)  # Each policy's status asks, and the answer takes a pass over all policies.
    def of(cls, policies: PolicySet, ca_bundle: bytes, token: str, reached: bool) -> Self:
        enforcing = [policy for policy in policies.policies if policy.mode == "Enforce"]
        keys = {key for policy in policies.policies for key in policy.annotations}
        return cls(
            ca_bundle=ca_bundle,
            token=token,
            reached=reached,
            sets_values=bool(policies.dormant)
            or any(policy.writes for policy in policies.policies),
            enforces=bool(enforcing),
            enforces_strictly=any(policy.strict for policy in enforcing),
            checks_traffic=any(policy.strict for policy in policies.policies),
            enforced_activations=frozenset(key for p in enforcing for key in p.activations),
            other_keys=frozenset(key for key in keys if not key.startswith(qpoptions.PREFIX)),
        )


class Builder:
    """Builds the entries of the mutating or of the validating configuration."""

    def __init__(
        self, phase: Phase, options: Options, hooks: Sequence[Hook], inputs: WebhookInputs
    ) -> None:
        self._phase = phase
        self._options = options
        self._inputs = inputs
        self._hooks = [hook for hook in hooks if hook.mutates == (phase == "mutate")]
        self._closed = options.failure_policy if inputs.reached else _OPEN
        """The failure policy of an entry that is to fail closed, as far as the settings allow."""
        self._by_controller = match.by_user(options.controller)
        self._by_users = {"not-knative": negated(self._by_controller)}

    def build(self) -> tuple[list[Object], str]:
        """The entries, and the probe entry's URL path, which holds a digest of the others."""
        built_in = self._mutating_entries if self._phase == "mutate" else self._validating_entries
        # Hooks' entries go first. Our mutating entry may restore the stored template, after which
        # the same write would match a hook's entry for "no deploy" as well.
        entries = [*self._hook_entries(), *built_in()]
        path = f"{PROBE_PREFIX}{self._phase}-{_digest(entries)}"
        return [*entries, self._probe_entry(path)], path

    def _mutating_entries(self) -> Iterator[Object]:
        # It only draws a warning. It goes first for the same reason as the hooks' entries.
        conditions = {"no-deploy": negated(match.MAY_DEPLOY), "misplaced": match.MISPLACES_OPTION}
        yield self._open_entry("misplaced", _serving_rule(TEMPLATED), self._by_users | conditions)
        # With no value to set and no hook to run, there is nothing to protect by failing.
        has_work = self._inputs.sets_values or bool(self._template_hooks())
        yield from self._deploy_entries("defaults", self._closed if has_work else _OPEN)
        yield from self._new_revision_entries()

    def _validating_entries(self) -> Iterator[Object]:
        if self._inputs.enforces:
            yield from self._deploy_entries("enforce", self._closed)
            yield self._revisions_entry()
        if self._inputs.enforces_strictly:
            conditions = self._by_users | {"knative-rollout": match.SETS_KNATIVE_ROLLOUT}
            writes = _serving_rule(["routes", "services"])
            yield self._entry(_closed_name("routing"), writes, conditions, self._closed)
        if self._inputs.checks_traffic:
            yield self._traffic_entry()
        yield self._policies_entry()

    def _deploy_entries(self, name: str, failure_policy: str) -> Iterator[Object]:
        """A fix to a Service that already has its values ships, even with no replica answering."""
        inputs = self._inputs
        is_fix = match.fix_to_settled_template(inputs.enforced_activations, inputs.other_keys)
        for_no_hook = (negated(match.write_for(hook)) for hook in self._template_hooks())
        conditions = self._by_users | {"may-deploy": match.MAY_DEPLOY}
        settled = all_of([is_fix, *for_no_hook])
        return self._pair(name, _serving_rule(TEMPLATED), conditions, settled, failure_policy)

    def _new_revision_entries(self) -> Iterator[Object]:
        """Knative's controller can create a Revision that has its values, with no replica too."""
        is_settled = match.settled_revision(self._inputs.enforced_activations)
        settled = all_of([self._by_controller, is_settled])
        has_hook = any(_resource_of(hook) == _REVISIONS for hook in self._hooks)
        failure_policy = self._closed if self._inputs.sets_values or has_hook else _OPEN
        creates = rule(names.SERVING, ["v1"], ["revisions"], ["CREATE"])
        # The path is not /mutate, at which a pod of an earlier release would admit a Revision
        # unchanged.
        client_config = self._client_config(f"/revision/{self._inputs.token}")
        for entry in self._pair("revision-defaults", creates, {}, settled, failure_policy):
            yield entry | {"clientConfig": client_config}

    def _pair(
        self,
        name: str,
        writes: Object,
        conditions: MatchConditions,
        settled: str,
        failure_policy: str,
    ) -> Iterator[Object]:
        """An open entry for the writes that are `settled`, and one that may be closed for the rest.

        A replica gives both the same answer. Each entry's conditions see the object as the earlier
        ones left it, and most writes look settled once they are defaulted. So the open one goes
        first, or those would be sent twice.
        """
        yield self._open_entry(f"settled-{name}", writes, conditions | {"settled": settled})
        unsettled = conditions | {"not-settled": negated(settled)}
        yield self._entry(_closed_name(name), writes, unsettled, failure_policy)

    def _revisions_entry(self) -> Object:
        conditions = self._by_users | {"checked": self._checked_revisions} | _NOT_BY_ROLLOUT
        writes = _serving_rule(["revisions"])
        return self._entry(_closed_name("revisions"), writes, conditions, self._closed)

    @property
    def _checked_revisions(self) -> str:
        """The users' writes to Revisions that Enforce may refuse."""
        labels = [match.KNATIVE_LABELS_CHANGED] if self._inputs.enforces_strictly else []
        return any_of([match.ANNOTATIONS_CHANGED, *labels])

    def _traffic_entry(self) -> Object:
        """It fails open, so that a rollback works with no replica running."""
        conditions = self._by_users | {"moves-traffic": match.MAY_PROMOTE}
        entry = self._open_entry("traffic", _serving_rule([*TEMPLATED, "routes"]), conditions)
        return entry | {"clientConfig": self._client_config(f"/traffic/{self._inputs.token}")}

    def _policies_entry(self) -> Object:
        """It fails open, so that an admin can always repair a policy."""
        writes = rule(names.GROUP, [names.VERSION], [names.PLURAL], _WRITES)
        conditions = {"spec-changed": match.SPEC_CHANGED}
        entry = self._entry(f"policies.{names.GROUP}", writes, conditions, _OPEN)
        return entry | {"namespaceSelector": excluding_namespaces(())}

    def _template_hooks(self) -> list[Hook]:
        return [hook for hook in self._hooks if is_templated(hook.group, hook.resource)]

    def _hook_entries(self) -> Iterator[Object]:
        by_resource = groupby(sorted(self._hooks, key=_resource_of), key=_resource_of)
        for (group, resource), same_resource in by_resource:
            hooks = list(same_resource)
            suffix = f"{resource}.{group or 'core'}.hooks.{names.CLOSED_WEBHOOK_SUFFIX}"
            for prefix, conditions, failure_policy in self._unreviewed_writes(group, resource):
                conditions = self._by_users | conditions
                yield self._hook_entry(f"{prefix}.{suffix}", hooks, conditions, failure_policy)
            if for_controller := [hook for hook in hooks if hook.controller_writes]:
                conditions = {"by-knative": self._by_controller}
                if (group, resource) == _REVISIONS and self._phase == "mutate":
                    conditions |= _NOT_A_CREATE
                yield self._hook_entry(f"controller.{suffix}", for_controller, conditions, _OPEN)

    def _unreviewed_writes(
        self, group: str, resource: str
    ) -> Iterator[tuple[str, MatchConditions, str]]:
        """The users' writes to a resource that no built-in entry sends to us already.

        Each is the start of an entry's name, its match conditions and its failure policy.
        """
        validating = self._phase == "validate"
        if is_templated(group, resource):
            if validating and not self._inputs.enforces:
                yield "deploys", {"may-deploy": match.MAY_DEPLOY}, self._closed
            # A traffic shift or a delete must work with no replica running.
            yield "others", {"no-deploy": negated(match.MAY_DEPLOY)}, _OPEN
        elif (group, resource) == (names.GROUP, names.PLURAL):
            yield "others", {"same-spec": negated(match.SPEC_CHANGED)} if validating else {}, _OPEN
        elif (group, resource) == _REVISIONS and validating:
            others = {"not-checked": negated(self._checked_revisions)}
            yield "users", (others if self._inputs.enforces else {}) | _NOT_BY_ROLLOUT, self._closed
        elif (group, resource) == _REVISIONS:
            yield "users", _NOT_A_CREATE | _NOT_BY_ROLLOUT, self._closed
        else:
            yield "users", {}, self._closed

    def _hook_entry(
        self, name: str, hooks: Sequence[Hook], conditions: MatchConditions, failure_policy: str
    ) -> Object:
        """One entry for several hooks on the same resource."""
        group, resource = _resource_of(hooks[0])
        versions = {hook.version or "*" for hook in hooks}
        operations = {operation for hook in hooks for operation in hook.operations}
        writes = rule(group, ["*"] if "*" in versions else versions, [resource], operations)
        wanted = map(match.write_for, hooks)
        conditions = conditions | {"wanted": any_of(dict.fromkeys(wanted))}
        # Our own namespace is always left out, or a hook on pods could keep us from starting.
        namespaces = excluding_namespaces(self._options.excluded | {self._options.namespace})
        entry = self._entry(name, writes, conditions, failure_policy)
        return entry | {"namespaceSelector": namespaces}

    def _probe_entry(self, path: str) -> Object:
        """It matches only a dry run on our Lease, and fails closed so that we get the error."""
        conditions = {"probe": match.PROBE_DRY_RUN}
        updates = rule(LEASES.group, [LEASES.version], [LEASES.plural], ["UPDATE"])
        own_namespace = Term(names.NAMESPACE_NAME, "In", frozenset([self._options.namespace]))
        return self._entry(names.PROBE_WEBHOOK, updates, conditions, "Fail") | {
            "clientConfig": self._client_config(path),
            "namespaceSelector": selector(own_namespace),
            "timeoutSeconds": _PROBE_TIMEOUT_SECONDS,
        }

    def _open_entry(self, name: str, writes: Object, conditions: MatchConditions) -> Object:
        """An entry that always fails open, and soon gives up on a replica that hangs."""
        entry = self._entry(f"{name}.{names.GROUP}", writes, conditions, _OPEN)
        return entry | {"timeoutSeconds": open_timeout(self._options)}

    def _entry(
        self, name: str, writes: Object, conditions: MatchConditions, failure_policy: str
    ) -> Object:
        entry = {
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": self._client_config(f"/{self._phase}"),
            "rules": [writes],
            "matchPolicy": "Equivalent",
            "matchConditions": [
                {"name": key, "expression": cel} for key, cel in conditions.items()
            ],
            "namespaceSelector": excluding_namespaces(self._options.excluded),
            "objectSelector": {},
            "failurePolicy": failure_policy,
            "sideEffects": "NoneOnDryRun" if self._hooks else "None",
            "timeoutSeconds": self._options.webhook_timeout,
        }
        return entry | {"reinvocationPolicy": "IfNeeded"} if self._phase == "mutate" else entry

    def _client_config(self, path: str) -> Object:
        options = self._options
        config: Object = {"caBundle": base64.b64encode(self._inputs.ca_bundle).decode()}
        if options.webhook_url:
            return config | {"url": options.webhook_url.rstrip("/") + path}
        service = {"namespace": options.namespace, "name": options.webhook_service}
        return config | {"service": service | {"port": options.webhook_service_port, "path": path}}


def open_timeout(options: Options) -> int:
    """The seconds for which the API server waits on an entry that always fails open."""
    return min(options.webhook_timeout, _OPEN_TIMEOUT_SECONDS)


def _closed_name(name: str) -> str:
    return f"{name}.{names.CLOSED_WEBHOOK_SUFFIX}"


def _serving_rule(plurals: Sequence[str]) -> Object:
    return rule(names.SERVING, ["v1"], plurals, _WRITES)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _resource_of(hook: Hook) -> tuple[str, str]:
    return hook.group, hook.resource
