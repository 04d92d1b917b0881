"""The pure decision, called with plain specs."""

from guard_defaults.api.validation import validate
from guard_defaults.policy.policies import Policy, PolicySet
from tests.support.objects import POD_INFO, RECORD


def spelled_out(short):
    """Annotations from the short keys of the tables of scenarios."""

    def key(text):
        text = text.replace("Q/", "qpoption.knative.dev/").replace("G/", "guard.knative.dev/")
        return {"POD": POD_INFO, "RECORD": RECORD}.get(text, text)

    return {key(name): value for name, value in short.items()}


def policy_set(specs):
    """`specs` maps each policy's name to its spec."""
    reports = {name: validate(spec) for name, spec in specs.items()}
    assert not any(report.errors for report in reports.values()), reports
    return PolicySet(Policy.of(name, report.spec) for name, report in reports.items())


def resolution(specs, namespace_labels=None, labels=None, name=""):
    return policy_set(specs).resolve(namespace_labels or {}, labels or {}, name)
