"""Why a workload is as it is, in the words that `report` prints. Each workload has one cause."""

from enum import Enum, IntEnum

from guard_defaults.knative import TOKEN


class Urgency(IntEnum):
    """The order of the advice. Among equally urgent causes, the one with more workloads leads."""

    WHOLE_CLUSTER = 0
    """Nothing else helps until it is fixed. It is said once, and not in each row."""
    WORKLOAD = 1
    NOT_YET_BLOCKING = 2
    """The column GUARD or the note on an Audit policy says it, so NOTES does not repeat it."""
    ALLOWED = 3
    """An admin has decided so, and there is nothing to fix."""
    NONE = 4


class Cause(Enum):
    """Each has a `label` of a few words, for NOTES and the advice's heading, and a `remedy`."""

    def __init__(self, urgency: Urgency, label: str, remedy: str) -> None:
        self.urgency = urgency
        self.label = label
        self.remedy = remedy

    CLUSTER_NOT_READY = (
        Urgency.WHOLE_CLUSTER,
        "Knative is not set up for Guard",
        "Guard cannot work until this is done:",
    )
    CLUSTER_UNCHECKED = Urgency.WHOLE_CLUSTER, "Knative may not be set up for Guard", "To find out:"
    NO_POLICY_AT_ALL = (
        Urgency.WHOLE_CLUSTER,
        "no policy switches Guard on",
        "Apply a GuardDefaults with spec.guard.enabled: true. That changes no running Service.",
    )

    HIDDEN_REVISIONS = (
        Urgency.WHOLE_CLUSTER,
        "Revisions cannot be read",
        "Requests are served by Revisions. Have an admin grant you Kubernetes' role view here.",
    )
    REFUSED = (
        Urgency.WORKLOAD,
        "next deploy refused",
        "The Service keeps running, but cannot be deployed until this is mended:",
    )
    WOULD_BE_REFUSED = (
        Urgency.WORKLOAD,
        "Enforce would refuse it",
        "Edit the template, or give an exemption, before you switch the Audit policy to Enforce.",
    )
    LOSES_EXTENSION = (
        Urgency.WORKLOAD,
        "next deploy drops an extension",
        "To keep it, restore the policy that gave it, or remove keepDefaults: false from the "
        "exemption. To take it off now, run rollout with --include switch-off,exempt.",
    )
    NEEDS_ROLLOUT = (
        Urgency.WORKLOAD,
        "needs a rollout",
        "A rollout replaces the Revisions' pods and ships no new code. It asks first. It changes a "
        "Revision that is scaled to zero only once some pods run with the new values.",
    )
    NEEDS_ROLLOUT_WHILE_IDLE = (
        Urgency.WORKLOAD,
        "needs a rollout",
        "A rollout ships no new code, and asks first. These Revisions have no pods to try the new "
        "values on, so a value that crashes queue-proxy would show only at their next request.",
    )
    OTHERS_REVISION = (
        Urgency.WORKLOAD,
        "uses another's Revision",
        "That Revision takes its values from its own workload. Follow the advice for that one:",
    )
    NEEDS_DEPLOY = (
        Urgency.WORKLOAD,
        "needs a new Revision",
        "These values come with the next deploy. A Service whose Revisions Knative names, and that "
        "no tool owns, can also ask for them now. That resolves its image tags again. "
        "Traffic that is pinned to an older Revision must then be moved.",
    )
    OLD_REVISION = (
        Urgency.WORKLOAD,
        "old Revision in use",
        "A rollout cannot mend this. Move the Revision's traffic and tags to a newer one.",
    )
    REVISIONS_OWN_VALUE = (
        Urgency.WORKLOAD,
        "a Revision has its own value",
        "The template does not have this annotation. Take it off the Revision too, and roll out.",
    )
    NO_TOKEN = (
        Urgency.WORKLOAD,
        "pods get no token",
        f"Guard cannot start without a ServiceAccount token. Remove {TOKEN}: false. Only new pods "
        "get a token, so a deploy, a rollout or Knative must then replace the pods.",
    )
    OPTED_OUT = (
        Urgency.WORKLOAD,
        "opted out",
        "The Service's own annotation keeps Guard off. Remove it from the template, and deploy.",
    )
    NOT_SELECTED = (
        Urgency.WORKLOAD,
        "no policy adds Guard",
        "Widen the selectors of a policy that has spec.guard.enabled: true, or add such a policy.",
    )
    REDIRECTED = (
        Urgency.WORKLOAD,
        "rules redirected",
        "The Service's own annotation points Guard away from its rules. Remove it from the "
        "template, and deploy. An Enforce policy refuses such annotations.",
    )
    RELABELLED = (
        Urgency.WORKLOAD,
        "has another's Guardian",
        "Guard finds its rules by a label of the Revision, which was changed. Put it back:",
    )
    RESERVED_NAME = (
        Urgency.WORKLOAD,
        "name reserved by Guard",
        'Guard finds no rules for a name that is ns-NAMESPACE or begins "ns.". Use another name.',
    )
    FAILING = (
        Urgency.WORKLOAD,
        "new pods not ready",
        "Older pods may still serve, with other values. Unless a rollout is under way, mend what "
        "Knative reports. If the cause is a policy's value, change that and roll out again.",
    )
    UNREADABLE = (
        Urgency.WORKLOAD,
        "cannot be checked",
        "Mend or delete the object, or take the Revision out of the traffic.",
    )

    AUDIT_ONLY = (
        Urgency.NOT_YET_BLOCKING,
        "only audited",
        "An Audit policy changes nothing. When you agree with what Enforce would do, set its mode "
        "to Enforce: in Helm's values or in Git if the policy comes from there, or else with:",
    )
    NO_RULES = (
        Urgency.NOT_YET_BLOCKING,
        "has no rules",
        "Guard runs, but neither blocks nor alerts. To learn rules, switch auto, learn and force "
        "on, and block off, in spec.control of the Guardian. To use your own, switch auto off and "
        "set spec.configured.active.",
    )
    ALERTS_ONLY = (
        Urgency.NOT_YET_BLOCKING,
        "alerts only",
        "Guard logs a bad request and lets it through. Once it has learned from enough clean "
        "traffic, follow docs/blocking.md. Too early, Guard would refuse sound requests.",
    )
    WILL_BLOCK = (
        Urgency.NOT_YET_BLOCKING,
        "will block",
        "The Guardian blocks, but a pod may not have fetched it yet. Send no bad request before "
        "this time, or Guard may learn it and allow it for good:",
    )

    AWAITS_RESTART = (
        Urgency.NOT_YET_BLOCKING,
        "will block after a restart",
        "An edit of ns-NAMESPACE, or of a Guardian in a ConfigMap, reaches no pod until "
        "guard-service restarts. Restart it. To see that, report must be able to list its pods.",
    )
    EXEMPT = Urgency.ALLOWED, "exempt", ""
    EXCLUDED = Urgency.ALLOWED, "namespace excluded", "The operator leaves the namespace alone."
    OVERRIDDEN = Urgency.ALLOWED, "overrides a default", ""
    NOTHING_WRONG = Urgency.NONE, "", ""
