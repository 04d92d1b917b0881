"""The operator's settings. guard_defaults/flags/run.py has the help and default of each."""

import argparse
from dataclasses import dataclass, fields
from typing import Self
from urllib.parse import urlsplit

from guard_defaults.api import names


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `guard-defaults run`, and the defaults that depend on other flags."""

    namespace: str
    bind: str
    webhook_port: int
    health_port: int
    webhook_url: str | None
    webhook_service: str
    webhook_service_port: int
    failure_policy: str
    webhook_timeout: int
    excluded_namespaces: list[str] | None
    knative_namespace: str
    knative_controller: str | None
    owner_cluster_role: str | None
    tls_secret: str | None
    certificate_lifetime: float
    ca_lifetime: float
    shutdown_delay: float
    hooks: list[str]
    hook_timeout: float
    policy_reports: bool
    memory_limit: int

    @classmethod
    def of(cls, flags: argparse.Namespace, namespace: str) -> Self:
        """`namespace` is the pod's or the context's, for when no flag names one."""
        given = {field.name: getattr(flags, field.name) for field in fields(cls)}
        given["namespace"] = flags.namespace or namespace
        return cls(**given)

    @property
    def excluded(self) -> frozenset[str]:
        """The namespaces in which no policy applies."""
        if self.excluded_namespaces is not None:
            return frozenset(self.excluded_namespaces)
        return names.default_exclusions(self.namespace, self.knative_namespace)

    @property
    def controller(self) -> str:
        """The user name of Knative's controller, which is never refused."""
        default = f"system:serviceaccount:{self.knative_namespace}:controller"
        return self.knative_controller or default

    @property
    def secret(self) -> str:
        """The name of the Secret that holds the webhooks' certificate."""
        return self.tls_secret or names.SECRET

    @property
    def host(self) -> str:
        """The name that the API server checks our certificate against."""
        if self.webhook_url:
            return urlsplit(self.webhook_url).hostname or ""
        return f"{self.webhook_service}.{self.namespace}.svc"
