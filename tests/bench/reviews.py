"""What one review costs: against stock Kopf, with many policies, and over many objects."""

import copy
import itertools
import json
import socket
import sys
from pathlib import Path

from guard_defaults.sandbox.processes import free_port
from tests.bench.measuring import Figure, Target, compare, mebibytes, repeated, send
from tests.support.objects import policy, recorded_review
from tests.support.sandbox import Sandbox

GUARD = {"guard": {"enabled": True, "podMonitorInterval": "2s"}}
CREATE = recorded_review("service-create-pass2")
UPDATE = recorded_review("service-apply-new-image-pass2")


def start_ours(sandbox, *flags):
    sandbox.install_knative()
    operator = sandbox.operator(*flags)
    sandbox.set_policy(**GUARD)
    return operator


def start_stock(sandbox):
    port = free_port()
    env = {
        "PORT": str(port),
        "CERT": f"{sandbox.folder}/tls.crt",
        "KEY": f"{sandbox.folder}/tls.key",
    }
    run = "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet"
    process = sandbox.spawn(
        "stock", [sys.executable, *run, Path(__file__).with_name("stock.py")], env
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process.wait_until(listens)
    return Target(process, port)


def _target(operator):
    return Target(operator.process, operator.webhook_port)


def _shown(rate, cpu):
    return f"{rate:,.0f}/s, {cpu * 1e6:.0f} µs"


def rate():
    with Sandbox() as sandbox:
        targets = [_target(start_ours(sandbox)), start_stock(sandbox)]
        for name, review in (("create", CREATE), ("update", UPDATE)):
            ours, stock = compare(targets, repeated(review))
            ratio = ours[0] / stock[0]
            yield Figure(
                f"Reviews a second and CPU a review, {name}",
                f"{_shown(*ours)} ({ratio:.2f}x)",
                f"stock Kopf: {_shown(*stock)}",
                "at least 1.2x",
                ratio >= 1.2,
            )


def policies():
    def of_app(number):
        review = copy.deepcopy(CREATE)
        review["request"]["object"]["metadata"]["labels"] = {"app": f"app-{number}", "tier": "web"}
        return json.dumps(review).encode()

    with Sandbox() as one, Sandbox() as many:
        operators = start_ours(many), start_ours(one)
        for number in range(499):
            labels = {"tier": "web"} if number < 4 else {"app": f"other-{number}"}
            field = "objectSelector" if number < 4 or number % 2 else "namespaceSelector"
            spec = {field: {"matchLabels": labels}, "templateAnnotations": {f"key-{number}": "x"}}
            many.api.create(policy(f"policy-{number:03}", **spec))
        many.kubectl(
            "wait", "--for=jsonpath={.status.coverage.matched}=0", "gd/policy-498", "--timeout=100s"
        )
        bodies = itertools.cycle([of_app(number) for number in range(10_000)])
        large, small = compare([_target(each) for each in operators], bodies)
        ratio = large[1] / small[1]
        yield Figure(
            "A review with 500 policies, of which 5 match",
            f"{_shown(*large)} ({ratio:.2f}x the CPU)",
            f"1 policy: {_shown(*small)}",
            "at most 1.5x",
            ratio <= 1.5,
        )


def leak():
    uid, text = UPDATE["request"]["object"]["metadata"]["uid"], json.dumps(UPDATE)
    bodies = (text.replace(uid, f"{number:036}").encode() for number in itertools.count())
    with Sandbox() as sandbox:
        operator = start_ours(sandbox)
        send(operator.webhook_port, bodies, lambda count: count >= 5_000)
        early = mebibytes(operator.process, "VmRSS")
        send(operator.webhook_port, bodies, lambda count: count >= 25_000)
        late = mebibytes(operator.process, "VmRSS")
    yield Figure(
        "Memory after 30,000 update reviews of different UIDs",
        f"{late:.1f} MiB",
        f"after 5,000: {early:.1f} MiB",
        "within 1.5 MiB",
        late - early <= 1.5,
    )
