"""What the native layer costs a write, on an API server that serves both kinds of policy."""

import itertools
import statistics
import time

from tests.bench.measuring import Figure
from tests.bench.reviews import GUARD
from tests.support import native
from tests.support.api import ref
from tests.support.objects import CONTROLLER, service

ROUNDS = 300


def _policies(count):
    """One for all, and one of ten keys for each team."""
    teams = {
        f"team-{n}": {
            "namespaceSelector": {"matchLabels": {"team": str(n)}},
            "qpoptions": {f"gate-config-{key}": f"team-{n}" for key in range(10)},
        }
        for n in range(1, count)
    }
    return {"cluster": GUARD} | teams


def _medians(sandboxes, prefix):
    """The same writes on each API server in turn."""
    taken = [{"create": [], "shift": [], "knative": []} for _ in sandboxes]
    sides = [
        (each.api, each.client(CONTROLLER), t) for each, t in zip(sandboxes, taken, strict=True)
    ]
    for number in range(ROUNDS):
        name = f"{prefix}-{number}"
        traffic = {"spec": {"traffic": [{"revisionName": f"{name}-00001", "percent": 100}]}}
        writes = {
            "create": lambda api, _, name=name: api.create(service(name, "shop")),
            "shift": lambda api, _, name=name, t=traffic: api.patch(
                ref("Service", name, "shop"), t
            ),
            "knative": lambda _, api, name=name: api.create(
                service(name, "shop", kind="Configuration")
            ),
        }
        for (kind, write), (*clients, times) in itertools.product(writes.items(), sides):
            started = time.perf_counter()
            write(*clients)
            times[kind].append(time.perf_counter() - started)
        sides.reverse()
    return [{kind: statistics.median(t) * 1000 for kind, t in each.items()} for each in taken]


def layer():
    with native.native_sandbox() as held, native.native_sandbox() as plain:
        for sandbox, flags in ((held, ["--native-policies=true"]), (plain, [])):
            sandbox.install_knative()
            sandbox.operator(*flags)
            shop = ref("Namespace", "shop")
            sandbox.api.create(shop | {"metadata": {"name": "shop", "labels": {"team": "7"}}})
        for count in (1, 100):
            native.set_policies(held, _policies(count))
            native.set_policies(plain, _policies(count), "SwitchedOff")
            ours, alone = _medians([held, plain], f"of-{count}")
            policies = "1 policy" if count == 1 else f"{count} policies"
            for kind, what, most in (
                ("create", "create", 1.3),
                ("shift", "traffic shift", 1.1),
                ("knative", "write by Knative", 1.1),
            ):
                ratio = ours[kind] / alone[kind]
                yield Figure(
                    f"Median {what} with the native layer, {policies}",
                    f"{ours[kind]:.2f} ms ({ratio:.2f}x)",
                    f"webhooks alone: {alone[kind]:.2f} ms",
                    f"at most {most}x",
                    ratio <= most,
                )
