"""The native layer on a sandbox, and outages in which the leader goes on running."""

import contextlib
import os
import threading

from tests.support.api import Refused, ref
from tests.support.forwarder import Forwarder
from tests.support.objects import CONFIGURATION_NAME, conditions, policy, service
from tests.support.sandbox import KUBERNETES, Sandbox
from tests.support.waiting import eventually

MUTATING_API = "admissionregistration.k8s.io/v1beta1"
MUTATING_FLAGS = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    f"--runtime-config={MUTATING_API}=true",
]
# `make test-outage` adds the newest server without the mutating API, which the oldest lacks too.
FILLS = not KUBERNETES.startswith("1.30.") and not os.environ.get("TEST_NO_MUTATING_POLICY")
PROVEN = "Filling" if FILLS else "Refusing"

POLICY = ref("ValidatingAdmissionPolicy", "guard-defaults")
BINDING = ref("ValidatingAdmissionPolicyBinding", "guard-defaults")
FILLER = ref("MutatingAdmissionPolicy", "guard-defaults", None, MUTATING_API)
FILLER_BINDING = ref("MutatingAdmissionPolicyBinding", "guard-defaults", None, MUTATING_API)
OBJECTS = [POLICY, BINDING, *([FILLER, FILLER_BINDING] if FILLS else [])]


def native_sandbox(*flags):
    return Sandbox([*(MUTATING_FLAGS if FILLS else ()), *flags])


def failure_policies(sandbox):
    """Each entry's, by the first word of its name."""
    kinds = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
    stored = [sandbox.api.get(ref(kind, CONFIGURATION_NAME)) for kind in kinds]
    entries = [entry for each in stored for entry in each.get("webhooks", ())]
    return {entry["name"].partition(".")[0]: entry["failurePolicy"] for entry in entries}


def set_policies(sandbox, specs, reason=PROVEN):
    """Make these the only policies, and wait until the layer has followed."""
    for stored in sandbox.api.list("GuardDefaults"):
        if stored["metadata"]["name"] not in specs:
            sandbox.api.delete(stored)
    # Events come in order, so the last policy's status speaks for all before it.
    last = {"last": {"mode": "Exempt", "workloads": ["no/one"]}}
    for name, spec in (specs | last).items():
        # Not an apply: that is read as YAML, which has no surrogate pairs.
        if sandbox.api.find(wanted := policy(name, **spec)):
            sandbox.api.patch(wanted, [{"op": "add", "path": "/spec", "value": wanted["spec"]}])
        else:
            sandbox.api.create(wanted)
    safe = "True" if reason in ("Filling", "Refusing") else "False"
    sandbox.wait_for("last", "Ready", "True")
    condition = conditions(sandbox.wait_for("last", "OutageSafe", safe, reason))["OutageSafe"]
    eventually(lambda: _knows_knatives_kinds(sandbox))
    return condition


def _knows_knatives_kinds(sandbox):
    """For some seconds after a CRD comes, a mutating policy fails writes of its kind with a 503."""
    objects = [service("any", kind=kind) for kind in ("Service", "Configuration")]
    answers = [attempt(sandbox.api.create, obj, dryRun="All") for obj in objects]
    return not any(isinstance(each, Refused) and each.code == 503 for each in answers)


def attempt(write, *arguments, **query):
    """What was stored, or the refusal."""
    try:
        return write(*arguments, **query)
    except Refused as refusal:
        return refusal


@contextlib.contextmanager
def never_both_open(sandbox):
    """Samples all the while. The layer is read on both sides, so a switch-over is no finding."""
    api, done, findings, samples = sandbox.client(), threading.Event(), [], []
    configuration = ref("MutatingWebhookConfiguration", CONFIGURATION_NAME)

    def has_layer():
        return api.find(POLICY) and api.find(BINDING)

    def sample():
        while not done.wait(0.02) and len(samples) < 20_000:
            before, (entry, *_), after = (
                has_layer(),
                api.get(configuration)["webhooks"],
                has_layer(),
            )
            samples.append(entry["failurePolicy"])
            if entry["failurePolicy"] != "Fail" and not (before or after):
                findings.append(entry)

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert (findings, set(samples)) == ([], {"Fail", "Ignore"})


class Network(Forwarder):
    @contextlib.contextmanager
    def outage(self):
        """To the API server this is the same as no replica, and it ends at once."""
        replicas, self.replicas = self.replicas, []
        eventually(lambda: not self.endpoints)
        self.cut()
        try:
            yield
        finally:
            self.replicas = replicas
            eventually(lambda: self.endpoints)
