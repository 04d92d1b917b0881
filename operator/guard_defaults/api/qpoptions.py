"""How an extension reads its options, as Security-Guard's `pkg/qpoption` does it.

An *extension* is a plug-in of Knative's queue-proxy sidecar, and Security-Guard ("Guard") is one.
Its options, the *qpoptions*, are pod annotations. `qpoption.knative.dev/<extension>-activate` with
the value `enable` switches it on, and `qpoption.knative.dev/<extension>-config-<key>` configures
it.
"""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

from guard_defaults.api.names import POD_INFO

PREFIX = "qpoption.knative.dev/"
ENABLE = "enable"
DISABLE = "disable"

GUARD_ACTIVATE = f"{PREFIX}guard-activate"
GUARD_CONFIG = f"{PREFIX}guard-config-"
GUARD_URL = f"{GUARD_CONFIG}guard-url"
GUARD_USE_CRD = f"{GUARD_CONFIG}use-crd"
# Each `<key>` that Guard reads in `guard-config-<key>`.
GUARD_KEYS = (
    "analyze-body",
    "guard-url",
    "guardian-sync-interval",
    "monitor-pod",
    "pod-monitor-interval",
    "podname",
    "rootca",
    "use-crd",
)


def required_by(activations: Collection[str]) -> Mapping[str, str]:
    """The annotations that must come with these `<extension>-activate` keys.

    An extension reads the pod's annotations from a Downward API volume, "pod info", which Knative
    mounts if the template asks for it.
    """
    return {POD_INFO: "enabled"} if activations else {}


def lower(text: str) -> str:
    """Lower-case the text as Go does, which turns the Turkish dotted capital I into a plain `i`.

    Kubernetes accepts that letter in an annotation key, so it is one more way to spell an option.
    """
    return text.lower() if text.isascii() else text.replace("\u0130", "i").lower()


def option_of(key: str) -> str | None:
    """The canonical key of the option that an annotation sets, or None if it sets none."""
    key = lower(key)
    if not key.startswith(PREFIX):
        return None
    extension, *rest = key[len(PREFIX) :].split("-", 2)
    if rest[:1] == ["activate"]:
        # An extension ignores whatever follows, so `guard-activate-x` activates Guard too.
        return f"{PREFIX}{extension}-activate"
    return key if len(rest) == 2 and rest[0] == "config" else None


def extension_activated_by(option: str) -> str | None:
    """The extension that this `-activate` option switches on or off, or None for any other key."""
    if not option.startswith(PREFIX):
        return None
    extension, _, action = option[len(PREFIX) :].partition("-")
    return extension if action == "activate" else None


def extension_configured_by(key: str) -> str | None:
    """The extension that reads this key as a setting, or None for any other key."""
    if not key.startswith(PREFIX):
        return None
    extension, *rest = key[len(PREFIX) :].split("-", 2)
    return extension if len(rest) == 2 and rest[0] == "config" else None


def extension_of(option: str) -> str | None:
    """The extension that reads this option, or None for any other key."""
    return extension_activated_by(option) or extension_configured_by(option)


def title_of(activation: str) -> str:
    """What a message calls the extension that this `-activate` option is for."""
    return "Guard" if activation == GUARD_ACTIVATE else f"extension {extension_of(activation)}"


def is_for_extensions(key: str) -> bool:
    """Whether the annotation is an option or pod info, which decide how an extension runs."""
    return key == POD_INFO or option_of(key) is not None


def as_read(value: str) -> str:
    """The value as the extension sees it: lower-cased, and cut at the first `=`."""
    return lower(value).partition("=")[0]


def unknown_guard_key_warning(key: str) -> str | None:
    """A warning that Guard ignores `guard-config-<key>`, or None if it reads that key."""
    if key in GUARD_KEYS:
        return None
    if close := get_close_matches(key, GUARD_KEYS, n=1):
        return f'Guard does not know this key; did you mean "{close[0]}"?'
    return f"Guard does not know this key; it reads {', '.join(GUARD_KEYS)}"
