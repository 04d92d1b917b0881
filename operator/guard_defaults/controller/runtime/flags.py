"""The flags of `guard-defaults run`. Each can also be given as a GUARD_DEFAULTS_* variable."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from guard_defaults.api import dns, durations, names


def add(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each flag has a variable, such as GUARD_DEFAULTS_WEBHOOK_PORT for --webhook-port. "
        "A flag wins over its variable, and the last flag given wins."
    )

    def flag(
        name: str, metavar: str, parse: Callable[[str], Any], default: str | None, text: str
    ) -> None:
        variable = f"GUARD_DEFAULTS_{name.upper().replace('-', '_')}"
        # Kubernetes gives each pod GUARD_DEFAULTS_SERVICE_PORT and the like for a Service of our
        # name, so no flag may be called service-port, service-host or port.
        parser.add_argument(
            f"--{name}",
            metavar=metavar,
            type=parse,  # argparse applies this to a default that is a string, too.
            default=os.environ.get(variable, default),
            help=f"{text} (default: {default})" if default else text,
        )

    port = _whole_number(1, 65535)
    flag("namespace", "NAME", _name, None, "the operator's own (default: the pod's or context's)")
    flag("kubeconfig", "FILE", str, None, "instead of KUBECONFIG or the pod's ServiceAccount")
    flag("context", "NAME", str, None, "the kubeconfig context to use")
    flag("bind", "ADDRESS", str, "", "the address to listen on (default: all)")
    flag("webhook-port", "PORT", port, "9443", "the HTTPS port of the webhooks")
    flag("health-port", "PORT", port, "8080", "the HTTP port of /healthz, /readyz and /metrics")
    flag("webhook-url", "URL", _https_url, None, "where the API server calls, outside a cluster")
    flag("webhook-service", "NAME", _name, names.APP, "the Service that it calls otherwise")
    flag("webhook-service-port", "PORT", port, "443", "that Service's port")
    flag("webhook-timeout", "SECONDS", _whole_number(1, 30), "10", "how long it waits for us")
    flag(
        "failure-policy",
        "Fail|Ignore",
        _one_of("Fail", "Ignore"),
        "Fail",
        "what becomes of a deploy that we cannot review",
    )
    flag(
        "excluded-namespaces",
        "A,B",
        lambda text: [_name(item) for item in _items(text)],
        None,
        "where no policy applies (default: kube-system, Knative's and the operator's own)",
    )
    flag("knative-namespace", "NAME", _name, names.KNATIVE_NAMESPACE, "where Knative Serving runs")
    flag(
        "knative-controller",
        "USER",
        str,
        None,
        "whose writes are not reviewed (default: the ServiceAccount controller there)",
    )
    flag("owner-cluster-role", "NAME", str, None, "all that we create is deleted with this role")
    flag("tls-secret", "NAME", str, None, "serve this existing Secret's certificate, not our own")
    flag("certificate-lifetime", "DURATION", _duration(10), "2160h", "of our own certificate")
    flag("ca-lifetime", "DURATION", _duration(10), "43800h", "of our own CA")
    flag("shutdown-delay", "DURATION", _duration(0), "5s", "how long to go on after SIGTERM")
    flag("hooks", "A,B", _items, "", "the installed hooks to run, in order")
    flag("hook-timeout", "DURATION", _duration(0.01), "2s", "how long one hook may take")
    text = "have the API server hold the policies while no replica runs"
    flag("native-policies", "true|false", _boolean, "false", text)
    flag("policy-reports", "true|false", _boolean, "false", "keep a PolicyReport in each namespace")
    levels = _one_of("debug", "info", "warning", "error")
    flag("log-level", "LEVEL", levels, "info", "debug, info, warning or error")


def from_environment() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="guard-defaults run")
    add(parser)
    return parser.parse_args([])


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _name(text: str) -> str:
    if not re.fullmatch(dns.LABEL, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name: use a-z, 0-9 and '-'")
    return text


def _https_url(text: str) -> str | None:
    url = urlsplit(text)
    extras = url.path.strip("/") or url.query or url.fragment or url.username
    if text and (url.scheme != "https" or not url.hostname or extras or not text.isascii()):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form https://HOST[:PORT]")
    return text or None


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return parse


def _boolean(text: str) -> bool:
    return _one_of("true", "false")(text) == "true"


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return int(text)

    return parse


def _duration(least: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        seconds = 0 if text == "0" else durations.seconds(text)
        if seconds is None or seconds < least:
            message = f"{text!r} is not a duration of {least:g}s or more, such as 30s or 24h"
            raise argparse.ArgumentTypeError(message)
        return seconds

    return parse
