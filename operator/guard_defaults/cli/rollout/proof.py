"""Which values are proven: some pod runs with them, so they do not crash queue-proxy.

A Revision that is scaled to zero has no pod to try a value on, and gets only those that are proven.
An *extension* is a plug-in of queue-proxy, and *pod info* is the volume that holds its options.
"""

from collections.abc import Container, Iterable
from typing import NamedTuple

from guard_defaults import knative
from guard_defaults.api import qpoptions
from guard_defaults.api.names import POD_INFO
from guard_defaults.cli.deployments import Deployment
from guard_defaults.knative import Annotations
from guard_defaults.policy.normalized import has, is_active, normalize


class Setting(NamedTuple):
    """One value on a pod."""

    key: str
    value: str
    is_read: bool
    """False for an option of an extension that does not run, which can crash nothing."""


def settings_in(values: Annotations) -> set[Setting]:
    """What a pod with these values needs proof of. What is safe when read is safe unread too."""
    normalized, settings = normalize(values), set()
    for key, value in values.items():
        settings.add(Setting(key, value, is_read=False))
        extension = qpoptions.extension_of(key)
        if extension and is_active(normalized, f"{qpoptions.PREFIX}{extension}-activate"):
            settings.add(Setting(key, value, is_read=True))
    return settings


def settings_among(pods: Iterable[Annotations]) -> set[Setting]:
    """What pods that run with these values prove. One without pod info reads none of them."""
    settings: set[Setting] = set()
    # Most pods have one of a few sets of values.
    for values in map(dict, {frozenset(values.items()) for values in pods}):
        has_pod_info = has(normalize(values), POD_INFO, "enabled")
        settings |= {each for each in settings_in(values) if has_pod_info or not each.is_read}
    return settings


def proven_by(deployments: Iterable[Deployment], tokenless: Container[str] = ()) -> set[Setting]:
    """The settings with which some pod is known to run.

    Guard gives up at once in a pod that has no token, so such a pod proves nothing. `tokenless`
    holds the ServiceAccounts that withhold it, as namespace/name.
    """
    return settings_among(
        each.values
        for each in deployments
        if each.has_pods
        and not each.is_replacing
        and knative.gets_token(each.token_setting, each.service_account not in tokenless)
    )
