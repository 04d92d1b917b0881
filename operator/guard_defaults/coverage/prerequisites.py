"""The condition PrerequisitesMet: whether Knative is set up so that an extension really runs.

An *extension* is a plug-in of Knative's queue-proxy sidecar. It reads its options from a Downward
API volume, *pod info*. Security-Guard ("Guard") is one, and also fetches its rules, a *Guardian*,
from guard-service.

Each check yields a Condition for each problem that it finds. The worst one gives PrerequisitesMet
its status and reason, and the message has one sentence for each: "Do this, because that is wrong".
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from guard_defaults.api.conditions import Condition, false, true, unknown
from guard_defaults.api.names import Object
from guard_defaults.api.pitfalls import guard_url_fault
from guard_defaults.api.qpoptions import GUARD_ACTIVATE, GUARD_URL, GUARD_USE_CRD, as_read
from guard_defaults.api.unstructured import get
from guard_defaults.coverage.installation import (
    CERTIFIED_NAME,
    GUARD_SERVICE,
    ROOT_CA,
    CannotRead,
    Handshake,
    Installation,
)
from guard_defaults.policy.policies import Policy

NO_ENDPOINT = "GuardServiceNotReady"

_WRONG_URL = "GuardURLMismatch"
_KNATIVE_IMAGE = re.compile(r"(^|/)knative(\.dev)?[-/]serving[-/](cmd[-/])?queue($|[:@])")
_OPENSHIFT_IMAGE = re.compile(r"(^|[-/])serving-queue-rhel\d+($|[:@])")
_OR_BY_KNATIVE_SERVING = "(in a KnativeServing: spec.security.securityGuard.enabled: true)"


def condition_for(policy: Policy, installation: Installation) -> Condition:
    """A policy's PrerequisitesMet."""
    is_guard = GUARD_ACTIVATE in policy.activations or bool(policy.annotations.get(GUARD_URL))
    if not (policy.activations or is_guard):
        return true("NotNeeded", "The policy activates no extension")
    results = check(installation, policy.annotations, is_guard=is_guard)
    if problems := [result for result in results if result.status != "True"]:
        return problems[0]._replace(message=". ".join(problem.message for problem in problems))
    passed = (
        "Pod info is mounted and the queue-proxy image is not a stock one; "
        "what that image contains is not checked"
    )
    return true("Configured", ". ".join([passed, *(note.message for note in results)]))


def check(
    installation: Installation, options: Mapping[str, str], *, is_guard: bool
) -> list[Condition]:
    """Check for Guard, or another extension, with these annotations. The worst result comes first.

    Results that are True are notes on what could not be checked.
    """
    results = [*_check_pod_info(installation), *_check_queue_proxy(installation, is_guard)]
    if is_guard and (fault := guard_url_fault(options.get(GUARD_URL, ""))):
        cause = f"it {fault} and Guard appends /sync to it"
        results.insert(0, false(_WRONG_URL, f"Correct the policy's guard.url, because {cause}"))
    # Without Knative's ConfigMaps we may be looking in the wrong namespace, where a missing
    # guard-service would prove nothing.
    if is_guard and (installation.features, installation.deployment) != (None, None):
        results += _check_guardian_crd(installation, options)
        results += _check_guard_service(installation, options)
    # A missing endpoint may be only a restart, so its reason must not hide a lasting fault.
    rank = {"False": 0, "Unknown": 1, "True": 2}
    return sorted(results, key=lambda result: (rank[result.status], result.reason == NO_ENDPOINT))


def stored_condition(policy: Object, *, any_generation: bool = False) -> Object:
    """PrerequisitesMet from a GuardDefaults' status, or an empty dict if there is none.

    One that is about an earlier spec counts as none, unless `any_generation` is set.
    """
    for condition in get(policy, "status", "conditions") or ():
        is_current = condition["observedGeneration"] == policy["metadata"].get("generation")
        if condition["type"] == "PrerequisitesMet" and (is_current or any_generation):
            return dict(condition)
    return {}


def _set_config(installation: Installation, config: str, key: str, value: str) -> str:
    """The Knative Operator reverts edits to the ConfigMaps, so the advice names both places."""
    return (
        f"Set {key}: {value} in ConfigMap {installation.namespace}/config-{config} "
        f"(or under spec.config.{config} of the KnativeServing)"
    )


def _forbidden(what: str, failure: CannotRead) -> Condition:
    return unknown("CannotRead", f"Grant get on {what}, because it cannot be read: {failure.cause}")


def _no_config(installation: Installation, name: str, failure: CannotRead | None) -> Condition:
    config_map = f"ConfigMap {installation.namespace}/{name}"
    if failure:
        return _forbidden(config_map, failure)
    fix = "Install Knative Serving or give its namespace with --knative-namespace"
    return unknown("KnativeConfigNotFound", f"{fix}, because there is no {config_map}")


def _check_pod_info(installation: Installation) -> Iterator[Condition]:
    if not isinstance(installation.features, Mapping):
        yield _no_config(installation, "config-features", installation.features)
    elif installation.pod_info_mode not in ("enabled", "allowed"):
        fix = _set_config(installation, "features", "queueproxy.mount-podinfo", "allowed")
        yield false("PodInfoDisabled", f"{fix}, because extensions cannot see their annotations")


def _check_queue_proxy(installation: Installation, is_guard: bool) -> Iterator[Condition]:
    config = installation.deployment
    if not isinstance(config, Mapping):
        yield _no_config(installation, "config-deployment", config)
        return

    image = (config.get("queue-sidecar-image") or config.get("queueSidecarImage") or "").strip()
    wanted = "<an image built with the extension>"
    fix = _set_config(installation, "deployment", "queue-sidecar-image", wanted)
    if not image:
        yield unknown("ImageUnknown", f"{fix}, because no queue-proxy image is named")
    elif _KNATIVE_IMAGE.search(image):
        cause = "Knative's stock queue-proxy has no extensions"
        yield false("StockQueueProxy", f"{fix}, because {cause}")
    elif _OPENSHIFT_IMAGE.search(image):
        # That operator copies the image from its own environment over both the ConfigMap and the
        # KnativeServing's setting.
        fix = (
            f"Set IMAGE_queue-proxy to {wanted} under spec.config.env of the OpenShift Serverless "
            "operator's Subscription"
        )
        cause = (
            "OpenShift's stock queue-proxy has no extensions and that operator overwrites "
            "queue-sidecar-image"
        )
        yield false("StockQueueProxy", f"{fix}, because {cause}")

    key = "queue-sidecar-token-audiences"
    audiences = [name.strip() for name in config.get(key, "").split(",") if name.strip()]
    if is_guard and GUARD_SERVICE not in audiences:
        fix = _set_config(installation, "deployment", key, ",".join([*audiences, GUARD_SERVICE]))
        cause = f"Guard has no token for {GUARD_SERVICE}"
        yield false("TokenAudienceMissing", f"{fix}, because {cause}")


def _check_guardian_crd(
    installation: Installation, options: Mapping[str, str]
) -> Iterator[Condition]:
    if as_read(options.get(GUARD_USE_CRD, "")) == "false":
        return
    if isinstance(installation.has_guardian_crd, CannotRead):
        yield _forbidden("the list of APIs", installation.has_guardian_crd)
    elif not installation.has_guardian_crd:
        fix = f"Apply Security-Guard's config/resources/guardiansCrd.yaml {_OR_BY_KNATIVE_SERVING}"
        cause = "Guard has no rules without the Guardian CRD"
        yield false("GuardianCRDMissing", f"{fix}, because {cause}")


def _check_guard_service(
    installation: Installation, options: Mapping[str, str]
) -> Iterator[Condition]:
    url = options.get(GUARD_URL, "")
    _, host, _ = _parse_url(url)
    service = f"Service {installation.namespace}/{GUARD_SERVICE}"
    if host and not installation.is_guard_service(host):
        cause = f"the policy points Guard there and only {service} is checked"
        yield unknown("GuardServiceElsewhere", f"Make sure that {host} answers, because {cause}")
    elif installation.guard_service is None:
        fix = f"Install Security-Guard {_OR_BY_KNATIVE_SERVING}"
        yield false("GuardServiceMissing", f"{fix}, because there is no {service}")
    elif isinstance(installation.guard_service, CannotRead):
        yield _forbidden(service, installation.guard_service)
    else:
        yield from _check_endpoints(installation)
        yield from _check_listener(installation, installation.guard_service, url)


def lacks_endpoint(installation: Installation) -> bool:
    """Whether guard-service exists, and is known to have no ready endpoint."""
    if not _needs_endpoints(installation):
        return False
    if installation.has_endpoint is None:
        # A Service can work with no Endpoints object, through EndpointSlices alone.
        return not isinstance(installation.handshake, Handshake)
    return installation.has_endpoint is False


def _needs_endpoints(installation: Installation) -> bool:
    service = installation.guard_service
    return isinstance(service, Mapping) and service.get("type") != "ExternalName"


def _check_endpoints(installation: Installation) -> Iterator[Condition]:
    namespace, has_endpoint = installation.namespace, installation.has_endpoint
    answered = isinstance(installation.handshake, Handshake)
    if lacks_endpoint(installation):
        fix = f"Run kubectl -n {namespace} describe pods -l app={GUARD_SERVICE}"
        cause = (
            f"{GUARD_SERVICE} has no ready endpoint, so Guard drops its rules unless pods may read "
            "their Guardians"
        )
        yield false(NO_ENDPOINT, f"{fix}, because {cause}")
    elif isinstance(has_endpoint, CannotRead) and _needs_endpoints(installation) and not answered:
        yield _forbidden(f"Endpoints {namespace}/{GUARD_SERVICE}", has_endpoint)


def _check_listener(
    installation: Installation, service: Mapping[str, Any], url: str
) -> Iterator[Condition]:
    """Whether guard-service has the URL's port and protocol, and a certificate that Guard takes."""
    uses_tls, _, port = _parse_url(url)
    handshake = installation.handshake
    if isinstance(handshake, Handshake) and port not in handshake.ports:
        if url and port not in [each["port"] for each in service["ports"]]:
            cause = f"{GUARD_SERVICE} has no port {port}"
            yield false(_WRONG_URL, f"{_set_url(installation, handshake)}, because {cause}")
            return
        handshake = CannotRead(f"Guard calls port {port}, which the operator did not dial")
    if isinstance(handshake, CannotRead) and uses_tls:
        note = f"The certificate of {GUARD_SERVICE} was not checked: {handshake.cause}"
        yield true("Configured", note)
    elif isinstance(handshake, CannotRead):
        fix = f"Make sure that {GUARD_SERVICE} serves plain HTTP, as the policy's guard.url says"
        yield unknown("CannotRead", f"{fix}, because that was not checked: {handshake.cause}")
    elif handshake.speaks_tls != uses_tls:
        protocol = "TLS" if handshake.speaks_tls else "plain HTTP"
        cause = f"Guard cannot talk to {GUARD_SERVICE}, which serves {protocol}"
        yield false(_WRONG_URL, f"{_set_url(installation, handshake)}, because {cause}")
    elif handshake.distrust:
        fix = _set_config(installation, "deployment", ROOT_CA, f"<the PEM of {GUARD_SERVICE}'s CA>")
        fix += f" and see that its certificate is current and names {CERTIFIED_NAME}"
        cause = f"Guard refuses the certificate of {GUARD_SERVICE} ({handshake.distrust})"
        yield false("CertificateUntrusted", f"{fix}, because {cause}")


def _set_url(installation: Installation, handshake: Handshake) -> str:
    scheme, usual_port = ("https", 443) if handshake.speaks_tls else ("http", 80)
    port = "" if usual_port in handshake.ports else f":{min(handshake.ports)}"
    host = f"{GUARD_SERVICE}.{installation.namespace}"
    return f"Set the policy's guard.url to {scheme}://{host}{port}"


def _parse_url(url: str) -> tuple[bool, str | None, int]:
    """Whether Guard speaks TLS to this URL, its host if it has one, and its port."""
    try:
        parts = urlsplit(url)
        uses_tls = parts.scheme != "http"
        return uses_tls, parts.hostname, parts.port or (443 if uses_tls else 80)
    except ValueError:  # A port that is no number, or brackets around what is no IPv6 address.
        return True, repr(url), 443
