"""Changes to a template's or a Revision's values, as `report` and `rollout` show them.

An extension is a plug-in of the queue-proxy sidecar, such as Security-Guard, which a
`qpoption.knative.dev/NAME-activate` annotation switches on.
"""

from collections.abc import Iterable

from guard_defaults.api import qpoptions
from guard_defaults.api.names import POD_INFO, Object
from guard_defaults.api.text import quoted
from guard_defaults.knative import Annotations
from guard_defaults.policy.normalized import has, is_active, normalize
from guard_defaults.policy.revisions import Change


def changes_as_data(changes: Iterable[Change]) -> list[Object]:
    return [
        {
            "key": change.key,
            "from": change.before.value if change.before else None,
            "to": change.after.value if change.after else None,
            "sources": sorted(change.sources),
        }
        for change in changes
    ]


def change_in_words(change: Change) -> str:
    """As in `add qpoption.knative.dev/guard-activate: "enable"`."""
    key, before, after = change
    if before and after:
        return f"change {key} from {quoted(before.value)} to {quoted(after.value)}"
    if after:
        return f"add {key}: {quoted(after.value)}"
    return f"remove {key}"


def short_key(key: str) -> str:
    """An annotation's key without the prefixes that nearly all of ours have."""
    return key.removeprefix(qpoptions.PREFIX).removeprefix("features.knative.dev/")


def extensions_lost(before: Annotations, after: Annotations) -> set[str]:
    """The extensions that run with the annotations `before`, and not with those `after`."""
    old, new = normalize(before), normalize(after)
    # An extension reads its annotations from a downward-API volume, which Knative mounts when the
    # annotation POD_INFO asks for it. Without that volume no extension runs.
    loses_pod_info = has(old, POD_INFO, "enabled") and not has(new, POD_INFO, "enabled")
    return {
        extension
        for key in old
        if (extension := qpoptions.extension_activated_by(key))
        and is_active(old, key)
        and (loses_pod_info or not is_active(new, key))
    }


def extensions_gained(before: Annotations, after: Annotations) -> set[str]:
    return extensions_lost(after, before)
