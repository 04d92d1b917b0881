"""The webhook entries that the builder makes for one policy, and those that a cluster holds."""

from functools import cache

from guard_defaults.controller.options import Options
from guard_defaults.controller.registration.webhooks import Builder, WebhookInputs
from guard_defaults.flags.commands import build_parser
from tests.support.deciding import policy_set
from tests.support.objects import MUTATING, ON, VALIDATING

ENFORCE = ON | {"mode": "Enforce"}


@cache
def run_options(*flags):
    """The options of `guard-defaults run` in the namespace "own"."""
    return Options.of(build_parser().parse_args(["run", *flags]), "own")


def webhook_inputs(spec, *, reached=True, bundle=b"ca"):
    return WebhookInputs.of(policy_set({"a": spec} if spec else {}), bundle, "token", reached)


def built(phase, spec, *flags, hooks=(), **inputs):
    """One configuration's entries and the path of its probe."""
    return Builder(phase, run_options(*flags), hooks, webhook_inputs(spec, **inputs)).build()


def entries(spec, *flags, **inputs):
    """The entries of both configurations, by the first word of their names."""
    both = built("mutate", spec, *flags, **inputs)[0] + built("validate", spec, *flags, **inputs)[0]
    return {short_name(entry): entry for entry in both}


def closed_entries(spec, *flags, **inputs):
    """The names of those that fail closed, besides the probe's, which always does."""
    by_name = entries(spec, *flags, **inputs)
    return {name for name, entry in by_name.items() if entry["failurePolicy"] == "Fail"} - {"probe"}


def short_name(entry):
    return entry["name"].partition(".")[0]


def stored_entries(sandbox):
    """The entries of both stored configurations, by the first word of their names."""
    stored = [sandbox.api.get(configuration) for configuration in (MUTATING, VALIDATING)]
    return {short_name(entry): entry for each in stored for entry in each.get("webhooks", ())}
