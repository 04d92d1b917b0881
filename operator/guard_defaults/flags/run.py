"""The flags of `guard-defaults run`. Each can also be given as a GUARD_DEFAULTS_* variable."""

import argparse
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from guard_defaults.api import names
from guard_defaults.flags.values import (
    boolean,
    dns_label,
    duration,
    https_url,
    list_of,
    one_of,
    whole_number,
)


class _Flag(NamedTuple):
    """A flag that takes one value. Its default is text, as a user would write it."""

    name: str
    metavar: str
    parse: Callable[[str], Any]
    default: str | None
    help: str


_port = whole_number(1, 65535)
_bytes = whole_number(0, 2**63)

# Kubernetes gives each pod GUARD_DEFAULTS_SERVICE_PORT and the like for a Service of our name, so
# no flag may be called service-port, service-host or port.
_FLAGS = [
    _Flag("namespace", "NAME", dns_label, None, "the operator's (default: the pod's or context's)"),
    _Flag("kubeconfig", "FILE", str, None, "instead of KUBECONFIG or the pod's ServiceAccount"),
    _Flag("context", "NAME", str, None, "the kubeconfig context to use"),
    _Flag("bind", "ADDRESS", str, "", "the address to listen on (default: all)"),
    _Flag("webhook-port", "PORT", _port, "9443", "the HTTPS port of the webhooks"),
    _Flag("health-port", "PORT", _port, "8080", "the HTTP port of /healthz, /readyz and /metrics"),
    _Flag("webhook-url", "URL", https_url, None, "where the API server calls, outside a cluster"),
    _Flag("webhook-service", "NAME", dns_label, names.APP, "the Service that the API server calls"),
    _Flag("webhook-service-port", "PORT", _port, "443", "the port of --webhook-service"),
    _Flag("webhook-timeout", "SECONDS", whole_number(1, 30), "10", "how long the API server waits"),
    _Flag(
        "failure-policy",
        "Fail|Ignore",
        one_of(["Fail", "Ignore"]),
        "Fail",
        "what becomes of a deploy that the operator cannot review",
    ),
    _Flag(
        "excluded-namespaces",
        "A,B",
        list_of(dns_label),
        None,
        "where no policy applies (default: kube-system, Knative's and the operator's own)",
    ),
    _Flag("knative-namespace", "NAME", dns_label, names.KNATIVE_NAMESPACE, "where Knative runs"),
    _Flag(
        "knative-controller",
        "USER",
        str,
        None,
        "Knative's controller (default: ServiceAccount controller in Knative's namespace)",
    ),
    _Flag("owner-cluster-role", "NAME", str, None, "the owner of all that the operator creates"),
    _Flag("tls-secret", "NAME", str, None, "serve this Secret's certificate, and issue none"),
    _Flag("certificate-lifetime", "DURATION", duration(10), "2160h", "of an issued certificate"),
    _Flag("ca-lifetime", "DURATION", duration(10), "43800h", "of the operator's own CA"),
    _Flag("shutdown-delay", "DURATION", duration(0), "5s", "how long to go on after SIGTERM"),
    _Flag("hooks", "A,B", list_of(str), "", "the installed hooks to run, in order"),
    _Flag("hook-timeout", "DURATION", duration(0.01), "2s", "how long one hook may take"),
    _Flag("memory-limit", "BYTES", _bytes, "0", "the leader stops counting before this; 0 is none"),
    _Flag("policy-reports", "true|false", boolean, "false", "keep a PolicyReport per namespace"),
    _Flag(
        "log-level",
        "LEVEL",
        one_of(["debug", "info", "warning", "error"]),
        "info",
        "debug, info, warning or error",
    ),
]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each flag has a variable, such as GUARD_DEFAULTS_WEBHOOK_PORT for --webhook-port. "
        "A flag wins over its variable, and the last flag given wins."
    )
    for flag in _FLAGS:
        variable = f"GUARD_DEFAULTS_{flag.name.upper().replace('-', '_')}"
        parser.add_argument(
            f"--{flag.name}",
            metavar=flag.metavar,
            type=flag.parse,  # argparse applies this to a default that is a string, too.
            default=os.environ.get(variable, flag.default),
            help=f"{flag.help} (default: {flag.default})" if flag.default else flag.help,
        )


def from_environment() -> argparse.Namespace:
    """The flags as the variables alone set them. Under `kopf run`, the command line is Kopf's."""
    parser = argparse.ArgumentParser(prog="guard-defaults run")
    add_flags(parser)
    return parser.parse_args([])
