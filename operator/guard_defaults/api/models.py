"""The spec of a GuardDefaults, as Pydantic models from which the CRD is generated.

An *extension* is a plug-in of Knative's queue-proxy sidecar, and Security-Guard ("Guard") is one.
A *qpoption* is a `qpoption.knative.dev/*` annotation that switches one on or configures it. A
*Guardian* is the object that holds Guard's rules for one Service.

The docstring under each field is what `kubectl explain` and docs/reference.md show. A new field
must default to None: an older release ignores a policy that has a field which it does not know,
and a default in the CRD would put the field into every policy.
"""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from guard_defaults.api.qpoptions import DISABLE, ENABLE, PREFIX
from guard_defaults.api.rules import NAME

MAX_ENTRIES = 64
MAX_VALUE = 1024
MAX_APIS = 16
MAX_WORKLOADS = 256

Mode = Literal["Default", "Enforce", "Audit", "Exempt"]
SelectorOperator = Literal["In", "NotIn", "Exists", "DoesNotExist"]
Value = Annotated[str, Field(max_length=MAX_VALUE)]
LabelValue = Annotated[str, Field(max_length=63, pattern=f"^(?:{NAME})?$")]
# A namespace of 63 characters, a slash, and a name of 253.
WorkloadName = Annotated[str, Field(max_length=317)]
Group = Annotated[str, Field(max_length=253, pattern="^(?:[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?)?$")]
Version = Annotated[str, Field(max_length=63, pattern="^[a-z][-a-z0-9]*$")]
Kind = Annotated[str, Field(max_length=63, pattern="^[A-Za-z][-A-Za-z0-9]*$")]


class Model(BaseModel):
    """The base of the spec and the status: camelCase in JSON, immutable, and with no coercion."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        strict=True,
        use_attribute_docstrings=True,
    )


class Expression(Model):
    """One requirement on one label."""

    key: Annotated[str, Field(max_length=317)]
    """The label to look at."""
    operator: SelectorOperator
    """How the label relates to the values."""
    values: list[LabelValue] = Field(default_factory=list, max_length=256)
    """At least one for In and NotIn; none for Exists and DoesNotExist."""


class LabelSelector(Model):
    """A Kubernetes label selector."""

    match_labels: dict[str, LabelValue] = Field(default_factory=dict, max_length=MAX_ENTRIES)
    """Labels that must all be present, with these values."""
    match_expressions: list[Expression] = Field(default_factory=list, max_length=MAX_ENTRIES)
    """Expressions that must all hold."""

    @property
    def is_empty(self) -> bool:
        """An empty selector matches everything."""
        return not (self.match_labels or self.match_expressions)


class Guard(Model):
    """Security-Guard's options. Each field stands for one qpoption."""

    enabled: bool | None = None
    """Switches Guard on or off. Writes guard-activate: enable or disable."""
    pod_monitor_interval: Value | None = None
    """How often Guard checks the pod: a Go duration of 2s or more.
    Writes guard-config-pod-monitor-interval."""
    guardian_sync_interval: Value | None = None
    """How often Guard syncs its Guardian: a Go duration of 1s or more.
    Writes guard-config-guardian-sync-interval."""
    monitor_pod: bool | None = None
    """Whether Guard checks the pod at all. Writes guard-config-monitor-pod."""
    guardian_source: Literal["CRD", "ConfigMap"] | None = None
    """Where Guardians are kept. Writes guard-config-use-crd: true or false."""
    url: Value | None = None
    """The http or https address of guard-service, with no slash at its end; "" stands for Guard's
    built-in one. Writes guard-config-guard-url."""

    def options(self) -> dict[str, str]:
        """The qpoptions that the fields which are set stand for."""
        given = self.model_dump(by_alias=True, exclude_none=True)
        return {
            GUARD_FIELDS[field].option: GUARD_FIELDS[field].words.get(value, value)
            for field, value in given.items()
        }


class GuardField(NamedTuple):
    """The qpoption that a field of `guard` writes."""

    option: str
    words: dict[bool | str, str]
    """The qpoption's value for each value of the field. Empty if the value is copied as it is."""


GUARD_FIELDS = {
    "enabled": GuardField("guard-activate", {True: ENABLE, False: DISABLE}),
    "podMonitorInterval": GuardField("guard-config-pod-monitor-interval", {}),
    "guardianSyncInterval": GuardField("guard-config-guardian-sync-interval", {}),
    "monitorPod": GuardField("guard-config-monitor-pod", {True: "true", False: "false"}),
    "guardianSource": GuardField("guard-config-use-crd", {"CRD": "true", "ConfigMap": "false"}),
    "url": GuardField("guard-config-guard-url", {}),
}


class RequiredAPI(Model):
    """APIs of which the cluster must serve any one."""

    groups: list[Group] = Field(min_length=1, max_length=MAX_APIS)
    """API groups; "" is the core group. Required."""
    versions: list[Version] = Field(min_length=1, max_length=MAX_APIS)
    """API versions. Required."""
    kinds: list[Kind] = Field(min_length=1, max_length=MAX_APIS)
    """Kinds, spelled as in a manifest. Required."""


Alternatives = Annotated[list[RequiredAPI], Field(min_length=1, max_length=MAX_APIS)]


class Spec(Model):
    """What a policy sets, where, and how strictly."""

    mode: Mode = "Default"
    """Default fills in what the user left out. Enforce also refuses any other value. Audit changes
    nothing, and warns of what Enforce would do. Exempt frees workloads from the policies of its
    own priority or lower, and needs workloads or a selector that is not empty."""
    priority: int = Field(default=0, ge=-(2**31), le=2**31 - 1)
    """Decides each key that several policies set: the highest priority wins, then Enforce over
    Default, then the first name in alphabetical order."""
    namespace_selector: LabelSelector = Field(default_factory=LabelSelector)
    """Selects namespaces by their labels. Absent or empty matches all."""
    object_selector: LabelSelector = Field(default_factory=LabelSelector)
    """Selects Services and Configurations by their own labels. Absent or empty matches all."""
    workloads: list[WorkloadName] | None = Field(
        default=None, min_length=1, max_length=MAX_WORKLOADS
    )
    """Narrows the selectors to these Services and Configurations, each as namespace/name. Unlike a
    label, a name cannot be copied to another Service."""
    strict: bool | None = None
    """For Enforce and Audit, and true unless written as false. Also refuses a user's own option for
    an activated extension, and a write that makes a Revision without the enforced values
    reachable."""
    expires: Annotated[str, Field(max_length=40)] | None = None
    """For Exempt. The time at which the policy stops applying, such as 2030-03-01T00:00:00Z."""
    keep_defaults: bool | None = None
    """For Exempt, and true unless written as false. The policies that the exemption covers act as
    Default: users may opt out or roll back, and an ordinary deploy keeps its extensions. With false
    those policies are hidden, and the next deploy loses their values."""
    reason: Value | None = None
    """Why the policy exists. For people only."""
    contact: Annotated[str, Field(max_length=256)] | None = None
    """Where users can get help. Shown in the policy's refusals and warnings."""
    guard: Guard = Field(default_factory=Guard)
    """Security-Guard's options in plain terms. An omitted field writes nothing."""
    qpoptions: dict[str, Value] = Field(default_factory=dict, max_length=MAX_ENTRIES)
    """Options of any queue-proxy extension, without the qpoption.knative.dev/ prefix:
    `<extension>-activate` (enable or disable) and `<extension>-config-<key>`."""
    template_annotations: dict[str, Value] = Field(default_factory=dict, max_length=MAX_ENTRIES)
    """Any other annotations for the template. Keys in knative.dev and its subdomains are refused:
    Knative validates those, so one bad value would stop every deploy."""
    required_apis: list[Alternatives] | None = Field(
        default=None, alias="requiredAPIs", min_length=1, max_length=MAX_APIS
    )
    """Keeps the policy inactive until the cluster serves these APIs. Every outer item must hold,
    and one entry of its inner list is enough. An entry stands for any combination of its groups,
    versions and kinds."""

    def annotations(self) -> dict[str, str]:
        """The template annotations that the spec itself sets. Pod info is not added here."""
        options = self.guard.options() | self.qpoptions
        annotations = {PREFIX + key: value for key, value in options.items()}
        return dict(sorted((annotations | self.template_annotations).items()))

    def qpoption_fields(self) -> Iterator[tuple[tuple[str, ...], str, str]]:
        """Each qpoption that the spec sets: the field's path, the unprefixed key, and the value."""
        from_guard = self.guard.options()
        for field, (option, _) in GUARD_FIELDS.items():
            if option in from_guard:
                yield ("spec", "guard", field), option, from_guard[option]
        for option, value in self.qpoptions.items():
            yield ("spec", "qpoptions", option), option, value
