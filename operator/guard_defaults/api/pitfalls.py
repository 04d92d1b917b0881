"""Specs that are valid, but probably do not do what their author meant.

An *extension* is a plug-in of Knative's queue-proxy sidecar, and Security-Guard ("Guard") is one.
A *qpoption* is a pod annotation that switches an extension on or configures it.

A pitfall is the path of a field, and a message that says what happens and what to do. None is an
error, because a stored policy that turned invalid would stop enforcing its other values too.
"""

from collections.abc import Iterator

from guard_defaults.api import durations, qpoptions
from guard_defaults.api.models import Spec
from guard_defaults.api.text import quoted

Pitfall = tuple[tuple[str, ...], str]

_SHORTEST_SYNC_SECONDS = 5


def warnings(spec: Spec) -> Iterator[Pitfall]:
    for path, option, value in spec.qpoption_fields():
        if message := _warning_for_any_extension(value):
            yield path, message
        guard_key = option.removeprefix("guard-config-")
        if guard_key != option and (message := _warning_for_guard(guard_key, value)):
            yield path, message
    if spec.mode == "Exempt":
        yield from _too_wide_an_exemption(spec)
    if spec.mode == "Enforce":
        yield from _ways_round_enforce(spec)


def guard_url_fault(url: str) -> str | None:
    """Why Guard cannot reach guard-service at this URL, without a subject. None if it may.

    Guard appends `/sync` to the text, and guard-service answers at exactly that path.
    """
    url = qpoptions.as_read(url)
    if "?" in url or "#" in url:
        return "has a query or a fragment"
    return "ends in a slash" if url.endswith("/") else None


def _too_wide_an_exemption(spec: Spec) -> Iterator[Pitfall]:
    if (
        not spec.workloads
        and spec.namespace_selector.is_empty
        and not spec.object_selector.is_empty
    ):
        message = (
            "any user can copy these labels to exempt another Service; "
            "name them in workloads, or select by namespace"
        )
        yield ("spec", "objectSelector"), message


def _ways_round_enforce(spec: Spec) -> Iterator[Pitfall]:
    if not spec.object_selector.is_empty:
        message = "users can relabel their Service to escape Enforce; select by namespace instead"
        yield ("spec", "objectSelector"), message
    annotations = spec.annotations()
    activates_guard = annotations.get(qpoptions.GUARD_ACTIVATE) == qpoptions.ENABLE
    # Enforcing `url` would stop users too, but we do not advise it: a strict policy lets traffic go
    # back only to a Revision that has every enforced annotation.
    if activates_guard and spec.strict is False and qpoptions.GUARD_URL not in annotations:
        message = (
            "is not enforced, so users can point Guard at a service of their own; "
            "remove strict: false, which allows that"
        )
        yield ("spec", "guard", "url"), message
    for path, option, value in spec.qpoption_fields():
        # `guard.guardianSource` writes this option. It says where Guard's rules are kept: "true"
        # for a custom resource, and "false" for a ConfigMap.
        is_guardian_source = qpoptions.PREFIX + option == qpoptions.GUARD_USE_CRD
        if is_guardian_source and qpoptions.as_read(value) == "false":
            message = (
                "keeps Guard's rules in a ConfigMap, which any user with the edit role can write "
                "to switch blocking off; use guardianSource: CRD"
            )
            yield path, message


def _warning_for_any_extension(value: str) -> str | None:
    """A warning if an extension would not get the value as it is written, or else None."""
    as_read = qpoptions.as_read(value)
    if "=" in value:
        return (
            f'the extension cuts a value at its first "=" and reads {quoted(as_read)}; '
            'leave "=" out'
        )
    if '"' in value or "\\" in value or not value.isprintable():
        return "quotes, backslashes and line breaks reach the extension escaped; leave them out"
    if as_read != value:
        return f"the extension lower-cases values and reads {quoted(as_read)}; use lower case"
    return None


def _warning_for_guard(key: str, value: str) -> str | None:
    """A warning if Guard would ignore or change this `guard-config-<key>`, or else None."""
    as_read = qpoptions.as_read(value)
    if key in ("use-crd", "monitor-pod") and as_read not in ("true", "false"):
        taken_as = "true" if key == "use-crd" else "false"
        return f'Guard takes {quoted(value)} as "{taken_as}"; use "true" or "false"'
    if key == "guard-url" and (fault := guard_url_fault(value)):
        return f"{fault}, so Guard cannot fetch its rules and blocks nothing; remove that"
    if key == "analyze-body" and as_read != "true":
        return "Guard cannot switch this off; remove it"
    if key in ("pod-monitor-interval", "guardian-sync-interval"):
        seconds = durations.seconds(value) or 0
        if key == "guardian-sync-interval" and seconds < _SHORTEST_SYNC_SECONDS:
            shortest = f"{_SHORTEST_SYNC_SECONDS}s"
            return f'Guard syncs at most every {shortest}; use "{shortest}" or more'
        if seconds % 1:
            return f'Guard cuts intervals to whole seconds; use "{int(seconds)}s"'
    return qpoptions.unknown_guard_key_warning(key)
