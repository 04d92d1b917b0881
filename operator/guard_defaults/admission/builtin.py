"""The operator's own link of the admission chain: defaults, Enforce, and checking policies.

For a Knative object it adds the policies' annotations and checks the enforced ones. For a
GuardDefaults it validates the spec.
"""

from guard_defaults.admission.facts import Facts, pinned_keys, resolve, running_values
from guard_defaults.admission.review import Phase, RefusedError, Review
from guard_defaults.api.text import at_most
from guard_defaults.api.unstructured import get
from guard_defaults.api.validation import validate
from guard_defaults.policy import strict_metadata, writes
from guard_defaults.policy.policies import Policy

NAME = "builtin"
"""What `--hooks` calls this link."""
_MAX_SPEC_ERRORS = 64


class BuiltIn:
    """Hands a review to the pure functions in `policy` and `api`, and applies their result."""

    def __init__(self, facts: Facts, controller: str) -> None:
        """`controller` is the user name of Knative's controller."""
        self._facts = facts
        self._controller = controller

    def wants(self, phase: Phase, review: Review) -> bool:
        if review.operation == "DELETE":
            return False
        if review.is_revision and review.operation == "CREATE" and phase == "mutate":
            return True
        if review.username == self._controller:
            return False
        is_checked = review.is_policy or review.is_revision or review.is_route
        return review.has_template or (is_checked and phase == "validate")

    async def run(self, phase: Phase, review: Review) -> None:
        if review.is_policy:
            self._check_policy(review)
        elif review.is_route:
            await self._check_route(review)
        else:
            await self._decide(phase, review)

    async def _decide(self, phase: Phase, review: Review) -> None:
        facts, obj, stored = self._facts, review.object, review.old
        resolution = await resolve(facts, review.namespace, obj, stored)
        write = writes.Write(
            resolution,
            obj,
            stored,
            facts.is_tokenless,
            facts.defaults_revisions,
            facts.explains_deploys,
        )
        if phase == "validate":
            outcome = writes.check(write)
        elif review.is_revision:
            pinned = await pinned_keys(facts, review.namespace, resolution, obj)
            outcome = writes.default(write._replace(pinned=pinned))
        else:
            running = await running_values(facts, review.namespace, resolution, stored)
            outcome = writes.default(write._replace(running=running))
        review.object = outcome.object
        review.warnings += outcome.warnings
        # Knative's controller cannot mend a Revision, and would only try it again and again.
        if outcome.refusals and review.username != self._controller:
            raise RefusedError("; ".join(outcome.refusals), violations=outcome.violations)

    async def _check_route(self, review: Review) -> None:
        """A Route can lead to any workload of its namespace, whatever its own name and labels."""
        labels = await self._facts.namespace_labels(review.namespace)
        if labels is None:
            return
        resolution = self._facts.policies.resolve(labels, {})
        strict = (
            resolution.strict if resolution.exemption else self._facts.policies.strict_in(labels)
        )
        enforcer = next((policy for policy in strict if policy.mode == "Enforce"), None)
        if refusals := strict_metadata.refusals(enforcer, review.object, review.old):
            raise RefusedError("; ".join(refusals))

    def _check_policy(self, review: Review) -> None:
        result = validate(review.object.get("spec"))
        review.warnings += map(str, result.warnings)
        if result.spec:
            name = get(review.object, "metadata", "name") or ""
            review.warnings += at_most(self._facts.policy_warnings(Policy.of(name, result.spec)))
            return
        errors = at_most(result.errors, _MAX_SPEC_ERRORS)
        # An invalid policy that got stored can still be edited, as long as it gets no worse.
        known = validate(review.old.get("spec")).errors if review.old else []
        if any(error not in known for error in result.errors):
            raise RefusedError("; ".join(errors), code=422)
        review.warnings += (f"the policy is still invalid: {error}" for error in errors)
