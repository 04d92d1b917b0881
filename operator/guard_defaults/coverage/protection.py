"""Whether Security-Guard ("Guard") runs in front of the Revisions that get a workload's traffic.

This is inferred from the cluster's objects. The status, the metrics and `report` all ask here.
"Guarded" means that Guard runs and can find its rules. Whether those rules block anything depends
on the object that holds them, the Guardian, which only `report` reads.

Guard is an *extension*: a plug-in of Knative's queue-proxy sidecar. Any other extension is judged
in the same way, given the `key` of the annotation that activates it. An extension sees its
annotations only if Knative mounts them in the pod, as *pod info*.
"""

from collections.abc import Callable, Container, Iterator, Set
from functools import lru_cache
from typing import Literal, NamedTuple, Self, get_args

from guard_defaults import knative
from guard_defaults.api import qpoptions
from guard_defaults.api.names import POD_INFO
from guard_defaults.api.pitfalls import guard_url_fault
from guard_defaults.api.qpoptions import GUARD_ACTIVATE, GUARD_URL, GUARD_USE_CRD
from guard_defaults.coverage.assessment import Assessment
from guard_defaults.coverage.index import Reachable, Workload
from guard_defaults.coverage.readiness import ClusterReadiness, Readiness
from guard_defaults.coverage.transforms import MalformedObject, Revision
from guard_defaults.policy.decision import decide
from guard_defaults.policy.normalized import (
    NormalizedAnnotations,
    differing,
    has,
    is_active,
    normalize,
)
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.policies import NO_POLICIES, Policy, PolicySet, Resolution
from guard_defaults.policy.record import FromPolicy

Level = Literal["guarded", "partly", "unguarded", "idle", "unknown"]
# The order matters, since the metrics count a workload under its first reason. The reasons that are
# someone's deliberate choice come first.
Reason = Literal[
    "excluded",
    "exempt",
    "opted-out",
    "no-policy",
    "not-deployed",
    "old-revision",
    "no-token",
    "redirected",
    "relabelled",
    "reserved-name",
    "cluster-not-ready",
    "failing",
    "unreadable",
]
LEVELS: tuple[Level, ...] = get_args(Level)
REASONS: tuple[Reason, ...] = get_args(Reason)

_DEFAULT_GUARD_URL = "https://guard-service.knative-serving"


class ProtectionInputs(NamedTuple):
    """What `protection` needs to know of the cluster. None stands for what cannot be read."""

    readiness: Callable[[Resolution, str], Readiness]
    """Whether Knative is set up for the extension that a key activates, under these policies."""
    mounts_pod_info: bool | None
    """Whether Knative mounts pod info even where no annotation asks for it."""
    tokenless: Container[str] | None
    """The ServiceAccounts with automountServiceAccountToken: false, as namespace/name."""
    sees_traffic: bool = True
    """False if Routes or Revisions cannot be read, so that more Revisions may be reachable."""

    @classmethod
    def of(
        cls,
        policies: PolicySet,
        cluster: ClusterReadiness,
        tokenless: Container[str],
        unreadable_kinds: Set[str],
    ) -> Self:
        @lru_cache(4096)
        def readiness(resolution: Resolution, key: str) -> Readiness:
            return cluster.under(_deciding_policy(policies, resolution, key), key)

        pod_info_mode = cluster.installation.pod_info_mode
        return cls(
            readiness,
            None if pod_info_mode is None else pod_info_mode == "enabled",
            None if "ServiceAccount" in unreadable_kinds else tokenless,
            sees_traffic=unreadable_kinds.isdisjoint(["Route", "Revision"]),
        )


class Protection(NamedTuple):
    """On how many of a workload's reachable Revisions Guard runs, and why not on the others."""

    level: Level
    reasons: tuple[Reason, ...] = ()

    @property
    def has_gap(self) -> bool:
        """Whether some request is known to reach a Revision without Guard."""
        return self.level in ("partly", "unguarded")


def protection(
    workload: Workload, assessment: Assessment, inputs: ProtectionInputs, key: str = GUARD_ACTIVATE
) -> Protection:
    """The workload's protection by the extension that `key` activates."""
    if workload.problem:
        return Protection("unguarded", ("unreadable",))
    checks_by_revision = [
        dict(_check_revision(workload, reachable, assessment, inputs, key))
        for reachable in workload.reachable
    ]
    failures_by_revision = [
        {reason for reason, passed in checks.items() if passed is False}
        for checks in checks_by_revision
    ]
    if not any(failures_by_revision):
        doubts = {r for checks in checks_by_revision for r, ok in checks.items() if ok is None}
        if doubts or not inputs.sees_traffic:
            return Protection("unknown", ("failing" if "failing" in doubts else "unreadable",))
        return Protection("guarded" if workload.reachable else "idle")

    reasons = set().union(*failures_by_revision)
    if exception := exception_for(assessment, key):
        reasons = reasons - {"no-policy"} | {exception}
    level: Level = "unguarded" if all(failures_by_revision) else "partly"
    return Protection(level, tuple(sorted(reasons, key=REASONS.index)))


def escapes_enforce(workload: Workload, assessment: Assessment, inputs: ProtectionInputs) -> bool:
    """Whether a reachable Revision lacks an enforced value, or an enforced Guard does not run."""
    resolution = assessment.resolution
    judged = (assessment.compliance.of_revision(each.name) for each in workload.reachable)
    if any(revision and revision.lacks_enforced for revision in judged):
        return True
    if GUARD_ACTIVATE not in resolution.enforced.keys() & resolution.activations.keys():
        return False
    verdict = protection(workload, assessment, inputs)
    return verdict.has_gap or "failing" in verdict.reasons


def exception_for(assessment: Assessment, key: str = GUARD_ACTIVATE) -> Reason | None:
    """The reason excluded or exempt, if an admin allows going without the extension."""
    if assessment.exclusion:
        return "excluded"
    resolution = assessment.resolution
    # A policy still activates the extension if it outranks the exemption, which then does not
    # count, or if the exemption keeps defaults, which does.
    activating = resolution.activations.get(key)
    exemption = resolution.exemption_from(activating) if activating else resolution.exemption
    return "exempt" if exemption else None


def as_guard_reads(key: str, value: str) -> str:
    """A value of `guard-url` or `use-crd` as Guard takes it. An empty one gives its default."""
    value = qpoptions.as_read(value)
    if key == GUARD_USE_CRD:
        return "false" if value == "false" else "true"
    return value or _DEFAULT_GUARD_URL


def _deciding_policy(policies: PolicySet, resolution: Resolution, key: str) -> Policy | None:
    """The policy whose prerequisites count for a workload.

    That is the one which gives Guard its URL, or else the one which activates the extension. A user
    may have activated the extension themselves, and then any policy that activates it is the best
    guide to how it is installed.
    """
    gives_url = resolution.winners.get(GUARD_URL)
    if key == GUARD_ACTIVATE and gives_url and gives_url.annotations[GUARD_URL]:
        return gives_url
    for policy in (resolution.activations.get(key), *resolution.matched, *policies.policies):
        if policy and key in policy.activations:
            return policy
    return None


def _check_revision(
    workload: Workload,
    reachable: Reachable,
    assessment: Assessment,
    inputs: ProtectionInputs,
    key: str,
) -> Iterator[tuple[Reason, bool | None]]:
    """For each check, the reason to give if it fails, and whether it passed (None: cannot tell)."""
    revision = reachable.revision
    if revision is None:
        # The pods of a deleted Revision may still run, if their Deployment was orphaned.
        yield "unreadable", None
        return
    if isinstance(revision, MalformedObject):
        yield "unreadable", False
        return
    if revision.failure:
        # Older pods may still serve, with annotations that the Revision no longer has.
        yield "failing", None
        return

    resolution, annotations = assessment.resolution, normalize(revision.template.values)
    if (is_on := _is_on(annotations, key, inputs)) is not True:
        yield _why_off(workload, assessment, inputs, key), is_on
    yield "cluster-not-ready", inputs.readiness(resolution, key).ready
    # Other extensions need neither a token nor rules.
    if key == GUARD_ACTIVATE:
        yield "no-token", _has_token(revision, workload.namespace, inputs)
        yield "redirected", not _is_redirected(revision, annotations, workload.stored, resolution)
        yield "relabelled", not revision.is_relabelled
        if _has_outdated_broken_url(revision, resolution):
            yield "old-revision", False
        yield "reserved-name", not _has_reserved_name(revision, workload.namespace)


def _is_on(annotations: NormalizedAnnotations, key: str, inputs: ProtectionInputs) -> bool | None:
    """Whether the annotations activate the extension, and it gets the pod info to read them."""
    if not is_active(annotations, key):
        return False
    return has(annotations, POD_INFO, "enabled") or inputs.mounts_pod_info


def _why_off(
    workload: Workload, assessment: Assessment, inputs: ProtectionInputs, key: str
) -> Reason:
    """Why a Revision does not activate the extension, judging by its workload's template."""
    if _is_on(normalize(assessment.compliance.decision.values), key, inputs):
        is_deployed = _is_on(normalize(workload.stored.values), key, inputs)
        return "old-revision" if is_deployed else "not-deployed"
    # Deciding with no policy only expands the user's `guard.knative.dev/*` annotations to options.
    users = normalize(decide(NO_POLICIES, workload.stored.users).values)
    switched_off = key in users and not is_active(users, key)
    withholds_pod_info = differing(users, POD_INFO, "enabled") and not inputs.mounts_pod_info
    return "opted-out" if switched_off or withholds_pod_info else "no-policy"


def _has_token(revision: Revision, namespace: str, inputs: ProtectionInputs) -> bool | None:
    if inputs.tokenless is None:
        return revision.automount_token
    account_gives_token = f"{namespace}/{revision.service_account}" not in inputs.tokenless
    return knative.gets_token(revision.automount_token, account_gives_token)


def _has_reserved_name(revision: Revision, namespace: str) -> bool:
    """Guard gives up on a name that begins "ns.", and gets no rules for the name ns-NAMESPACE."""
    name_in_pod = revision.service or revision.configuration
    reserved = f"ns-{namespace}"
    return name_in_pod.startswith("ns.") or reserved in (name_in_pod, revision.guardian_name)


def _has_outdated_broken_url(revision: Revision, resolution: Resolution) -> bool:
    """Whether it still has a URL from a policy that could not work, and has since been mended.

    The prerequisites vouch only for the policy's present URL. guard-service speaks either TLS or
    plain HTTP, so a URL with the other scheme does not reach it.
    """
    entry = revision.template.ours.get(GUARD_URL)
    if entry is None:
        return False
    old = as_guard_reads(GUARD_URL, entry.value)
    present = as_guard_reads(GUARD_URL, _policy_value(resolution, GUARD_URL))
    has_other_scheme = old.partition(":")[0] != present.partition(":")[0]
    return old != present and (has_other_scheme or bool(guard_url_fault(old)))


def _is_redirected(
    revision: Revision,
    annotations: NormalizedAnnotations,
    template: StoredTemplate,
    resolution: Resolution,
) -> bool:
    """Whether a `guard-url` or `use-crd` of the user's own points Guard away from its rules."""
    for key in {GUARD_URL, GUARD_USE_CRD} & annotations.keys():
        intended = as_guard_reads(key, _policy_value(resolution, key))
        is_default = _is_default(key, revision, template, resolution)
        for spelling, value in annotations[key].items():
            is_users = not (is_default and spelling == key)
            if is_users and as_guard_reads(key, value) != intended:
                return True
    return False


def _policy_value(resolution: Resolution, key: str) -> str:
    """The winner's value, or else that of an Audit or exempted policy. Empty if none sets one."""
    for policy in (resolution.winners.get(key), *resolution.matched):
        if policy and key in policy.annotations:
            return policy.annotations[key]
    return ""


def _is_default(
    key: str, revision: Revision, template: StoredTemplate, resolution: Resolution
) -> bool:
    """Whether a Revision's value came from a policy, which may have changed since.

    `ours` comes from the annotation in which we list our defaults, and a user can forge that. So it
    is believed only if a policy sets this key now, or the workload has or keeps the same.
    """
    entry = revision.template.ours.get(key)
    if entry is None or not isinstance(entry.source, FromPolicy):
        return False
    return key in resolution.winners or entry in (template.ours.get(key), resolution.kept.get(key))
