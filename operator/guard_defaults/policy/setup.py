"""What is known of Knative's and Guard's installation."""

from collections.abc import Mapping
from typing import NamedTuple

GUARD_SERVICE = "guard-service"
GUARD_WEBHOOK = "webhook.services.guard.security.knative.dev"
ROOT_CA = "queue-sidecar-rootca"
# Guard expects this name in guard-service's certificate, whatever the URL is.
CERTIFIED_NAME = "data-plane.knative.dev"


class Unreadable(NamedTuple):
    cause: str


class Handshake(NamedTuple):
    """How guard-service answered a TLS handshake."""

    ports: frozenset[int]
    """The Service's ports that lead to the listener that answered."""
    speaks_tls: bool = True
    distrust: str | None = None
    """Why Guard would refuse the certificate."""


class Setup(NamedTuple):
    """None stands for an object that does not exist."""

    namespace: str
    features: Mapping[str, str] | Unreadable | None
    deployment: Mapping[str, str] | Unreadable | None
    guard_service: Mapping[str, object] | Unreadable | None
    """The Service's spec."""
    has_guard_webhook: bool
    has_guardian_crd: bool | Unreadable = True
    has_endpoint: bool | Unreadable | None = True
    """Whether guard-service's Endpoints hold a ready address."""
    handshake: Handshake | Unreadable = Unreadable("only the operator dials it")
