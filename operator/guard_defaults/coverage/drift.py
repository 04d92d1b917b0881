"""Drift: where a Revision's annotations differ from those that its workload would get now.

A Revision never changes, so it keeps the defaults of the day on which it was made. Its *record*,
an annotation, lists them.
"""

from guard_defaults.api.names import RECORD
from guard_defaults.coverage.assessment import Assessment
from guard_defaults.knative import PodTemplate
from guard_defaults.policy import record
from guard_defaults.policy.enforcement import violations
from guard_defaults.policy.normalized import has, normalize


def differences(assessment: Assessment, revision: PodTemplate) -> list[str]:
    """The keys in which a Revision has drifted. Only keys that we set or enforce are compared."""
    if assessment.exclusion:
        return []
    resolution, decision = assessment.resolution, assessment.compliance.decision
    expected, actual = normalize(decision.values), normalize(revision.annotations)
    drifted = {violation.key for violation in violations(resolution, revision)}

    # Where the workload's own template violates Enforce, a Revision is right to differ from it.
    refused = {violation.key for violation in decision.violations}
    governed = {*resolution.wanted, *decision.added} - refused
    for key in governed & expected.keys():
        if not any(has(actual, key, value) for value in expected[key].values()):
            drifted.add(key)

    # A default that has since been withdrawn lives on in the Revisions that got it.
    for key in record.read(revision.annotations.get(RECORD)) or ():
        if key in actual and key not in expected:
            drifted.add(key)
    return sorted(drifted)
