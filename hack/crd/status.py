"""The status of a GuardDefaults. The fields' docstrings become the CRD's descriptions."""

from pydantic import Field

from guard_defaults.api.models import Model
from guard_defaults.api.status import MAX_CONFLICTS, SAMPLE_SIZE, Truth


class StatusCondition(Model):
    """One aspect of the policy's state."""

    type: str
    """Ready, which sums up Accepted, RequirementsMet and WebhooksReady; PrerequisitesMet; or
    Counted."""
    status: Truth
    """Whether the condition holds."""
    reason: str
    """The cause, in one word."""
    message: str
    """What to do first, if anything, and why."""
    observed_generation: int
    """The generation of the spec that the condition is about."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When status last changed."""


class Sample(Model):
    """Names of some of the counted workloads."""

    outdated: list[str] | None = Field(default=None, max_length=SAMPLE_SIZE)
    """Some of the outdated workloads."""
    overridden: list[str] | None = Field(default=None, max_length=SAMPLE_SIZE)
    """Some of the overridden workloads."""
    violating: list[str] | None = Field(default=None, max_length=SAMPLE_SIZE)
    """Some of the violating workloads."""
    unguarded: list[str] | None = Field(default=None, max_length=SAMPLE_SIZE)
    """Some of the unguarded workloads."""


class CoverageCounts(Model):
    """Numbers of workloads, by how they compare with the policy."""

    matched: int
    """The Services and standalone Configurations that the policy selects, or that still carry a
    value of its. The sum of current, outdated, overridden and violating."""
    current: int
    """Those whose reachable Revisions have the policy's values."""
    outdated: int
    """Those with a reachable Revision that lacks a value, or has one that is no longer given."""
    overridden: int
    """Those where the user or another policy gives a key another value."""
    violating: int
    """Those whose next deploy is refused. Under Audit, those that Enforce would refuse."""
    unguarded: int | None = None
    """The selected workloads, exempt or not, with a reachable Revision that does not run an
    extension which the policy activates. No part of matched. Guard can run and block nothing."""
    sample: Sample | None = None
    """The first few names, as namespace/name."""


class Conflict(Model):
    """An annotation that the policy loses to another of equal priority."""

    key: str
    """The annotation."""
    lost_to: str
    """The policy that wins it."""


class Status(Model):
    """What the operator last observed. Only its leader writes this."""

    observed_generation: int | None = None
    """The generation of the spec that the status is about."""
    reason: str | None = None
    """The reason of the condition that most needs attention, or Active."""
    conditions: list[StatusCondition] | None = Field(
        default=None,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """The state of the policy."""
    annotations: dict[str, str] | None = None
    """The exact annotations that the policy stands for."""
    coverage: CoverageCounts | None = None
    """How many workloads have the policy's values."""
    conflicts: list[Conflict] | None = Field(default=None, max_length=MAX_CONFLICTS)
    """Keys that the policy loses to another of equal priority, wherever both match."""
