"""Whether Knative is set up so that an activated extension really runs."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from guard_defaults.api.qpoptions import GUARD_ACTIVATE, GUARD_URL
from guard_defaults.cluster import resources
from guard_defaults.cluster.client import ApiError, Cluster
from guard_defaults.controller.verdict import Verdict, false, true, unknown
from guard_defaults.policy.policies import Policy

GUARD_SERVICE = "guard-service"
GUARD_WEBHOOK = "webhook.services.guard.security.knative.dev"

_STOCK_IMAGE = re.compile(r"(^|/)knative(\.dev)?[-/]serving[-/](cmd[-/])?queue($|[:@])")
_INSTALL_GUARD = "or in a KnativeServing set spec.security.securityGuard.enabled: true"


class Unreadable(NamedTuple):
    cause: str


class Setup(NamedTuple):
    """What we could read of Knative's and Guard's installation. None: it does not exist."""

    namespace: str
    features: Mapping[str, str] | Unreadable | None
    deployment: Mapping[str, str] | Unreadable | None
    guard_service: Mapping[str, str] | Unreadable | None
    has_guard_webhook: bool


async def read(cluster: Cluster, namespace: str) -> Setup:
    async def data(path: str) -> Mapping[str, str] | Unreadable | None:
        try:
            found = await cluster.find(path)
        except ApiError as error:
            if error.status != 403:
                raise
            return Unreadable(str(error))
        return None if found is None else found.get("data") or {}

    return Setup(
        namespace,
        await data(resources.CONFIG_MAPS.path("config-features", namespace)),
        await data(resources.CONFIG_MAPS.path("config-deployment", namespace)),
        await data(resources.CORE_SERVICES.path(GUARD_SERVICE, namespace)),
        isinstance(await data(resources.MUTATING.path(GUARD_WEBHOOK)), Mapping),
    )


def verdict(policy: Policy, setup: Setup) -> Verdict:
    if not policy.activations:
        return true("NotNeeded", "the policy activates no extension")
    findings = [*_pod_info(setup), *_queue_proxy(policy, setup)]
    # Without Knative's ConfigMaps we may be looking in the wrong namespace.
    if GUARD_ACTIVATE in policy.activations and (setup.features, setup.deployment) != (None, None):
        findings += _guard_service(policy, setup)
    if not findings:
        return true(
            "Configured",
            "pod info is mounted and the queue-proxy image is not Knative's stock one; "
            "what that image contains is not checked",
        )
    findings.sort(key=lambda finding: finding.status != "False")
    return findings[0]._replace(message=". ".join(finding.message for finding in findings))


def _cannot_tell(name: str, found: Unreadable | None, setup: Setup) -> Verdict:
    if found:
        return unknown("CannotRead", f"Cannot read {name}: {found.cause}; grant the operator get")
    return unknown(
        "KnativeConfigNotFound",
        f"There is no ConfigMap {setup.namespace}/{name}: install Knative Serving, or tell the "
        "operator its namespace",
    )


def _how(setup: Setup, config: str, key: str, value: str) -> str:
    return (
        f"set {key}: {value} in ConfigMap {setup.namespace}/config-{config}, "
        f"or under spec.config.{config} of the KnativeServing"
    )


def _pod_info(setup: Setup) -> Iterator[Verdict]:
    key = "queueproxy.mount-podinfo"
    if not isinstance(setup.features, Mapping):
        yield _cannot_tell("config-features", setup.features, setup)
    elif setup.features.get(key, "").lower() not in ("enabled", "allowed"):
        how = _how(setup, "features", key, "allowed")
        yield false("PodInfoDisabled", f"Extensions cannot see their annotations: {how}")


def _queue_proxy(policy: Policy, setup: Setup) -> Iterator[Verdict]:
    config = setup.deployment
    if not isinstance(config, Mapping):
        yield _cannot_tell("config-deployment", config, setup)
        return
    image = config.get("queue-sidecar-image") or config.get("queueSidecarImage")
    how = _how(setup, "deployment", "queue-sidecar-image", "<an image built with the extension>")
    if not image:
        yield unknown("ImageUnknown", f"No queue-proxy image is named: {how}")
    elif _STOCK_IMAGE.search(image.strip()):
        yield false("StockQueueProxy", f"Knative's stock queue-proxy has no extensions: {how}")
    key = "queue-sidecar-token-audiences"
    audiences = [audience.strip() for audience in config.get(key, "").split(",")]
    if GUARD_ACTIVATE in policy.activations and GUARD_SERVICE not in audiences:
        how = _how(setup, "deployment", key, ",".join(filter(None, [*audiences, GUARD_SERVICE])))
        yield false("TokenAudienceMissing", f"Guard has no token for {GUARD_SERVICE}: {how}")


def _guard_service(policy: Policy, setup: Setup) -> Iterator[Verdict]:
    host = _host(policy.annotations.get(GUARD_URL, ""))
    if host and not f"{host}.".startswith(f"{GUARD_SERVICE}.{setup.namespace}."):
        yield unknown(
            "GuardServiceElsewhere",
            f"The policy points Guard at {host}, which we do not check: make sure that it answers",
        )
    elif setup.guard_service is None:
        yield false(
            "GuardServiceMissing",
            f"There is no Service {setup.namespace}/{GUARD_SERVICE}: install Security-Guard, "
            + _INSTALL_GUARD,
        )
    elif isinstance(setup.guard_service, Unreadable):
        yield _cannot_tell(GUARD_SERVICE, setup.guard_service, setup)


def _host(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:  # Brackets around what is no IPv6 address.
        return url
