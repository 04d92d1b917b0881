"""What a deploy costs through the real API server."""

import base64
import statistics
import time

from tests.bench.measuring import Figure
from tests.bench.reviews import start_ours, start_stock
from tests.bench.stock import DEFAULTS
from tests.support import knative
from tests.support.api import ref
from tests.support.native import MUTATING_API, MUTATING_FLAGS
from tests.support.objects import CONTROLLER, service, values
from tests.support.sandbox import Sandbox, metric
from tests.support.waiting import eventually

RULE = {
    "apiGroups": ["serving.knative.dev"],
    "apiVersions": ["v1"],
    "resources": ["services"],
    "operations": ["CREATE"],
}
CREATES = 500


def _only(namespace):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}


def _register_stock(sandbox, port):
    bundle = base64.b64encode(sandbox.ca_file.read_bytes()).decode()
    entry = {
        "name": "stock.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/mutate", "caBundle": bundle},
        "rules": [RULE],
    }
    sandbox.api.create(
        ref("MutatingWebhookConfiguration", "stock") | {"webhooks": [entry | _only("stock")]}
    )


def _register_admission_policy(sandbox):
    metadata = {"annotations": DEFAULTS}
    patch = f'[JSONPatch{{op: "add", path: "/spec/template/metadata", value: {metadata}}}]'
    spec = {
        "matchConstraints": {"resourceRules": [RULE], **_only("policy")},
        "matchConditions": [
            {"name": "absent", "expression": "!has(object.spec.template.metadata)"}
        ],
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }
    sandbox.api.create(ref("MutatingAdmissionPolicy", "add", None, MUTATING_API) | {"spec": spec})
    binding = ref("MutatingAdmissionPolicyBinding", "add", None, MUTATING_API)
    sandbox.api.create(binding | {"spec": {"policyName": "add"}})


def latency():
    """Each way of defaulting has a namespace, and the creates go round them."""
    taken = {"ours": [], "stock": [], "policy": [], "nothing": []}
    with Sandbox(MUTATING_FLAGS) as sandbox:
        start_ours(sandbox, "--excluded-namespaces=stock,policy,nothing")
        _register_stock(sandbox, start_stock(sandbox).port)
        _register_admission_policy(sandbox)
        for namespace in taken:
            sandbox.api.create(ref("Namespace", namespace))
        eventually(lambda: all(sandbox.defaults(name) == DEFAULTS for name in ("stock", "policy")))
        for number in range(CREATES):
            names = list(taken)
            for namespace in names[number % 4 :] + names[: number % 4]:
                started = time.perf_counter()
                created = sandbox.api.create(service(f"app-{number}", namespace))
                taken[namespace].append(time.perf_counter() - started)
                assert values(created) == ({} if namespace == "nothing" else DEFAULTS)
    ms = {name: statistics.median(times) * 1000 for name, times in taken.items()}
    yield Figure(
        "Median Service create through the API server",
        f"{ms['ours']:.2f} ms",
        f"stock Kopf: {ms['stock']:.2f} ms; MutatingAdmissionPolicy: {ms['policy']:.2f} ms; "
        f"nothing: {ms['nothing']:.2f} ms",
        "no slower than stock Kopf",
        ms["ours"] <= ms["stock"],
    )


def calls():
    with Sandbox() as sandbox:
        operator, api, hello = start_ours(sandbox), sandbox.api, service()

        def count(write, *arguments):
            before = metric(operator, "guard_defaults_reviews_total")
            write(*arguments)
            return round(metric(operator, "guard_defaults_reviews_total") - before)

        with knative.webhook(sandbox):
            traffic = {"spec": {"traffic": [{"revisionName": "hello-00001", "percent": 100}]}}
            counts = [
                count(api.create, hello),
                count(api.patch, hello, service(image="app:2")),
                count(api.patch, hello, traffic),
                count(api.patch, hello, {"metadata": {"labels": {"a": "b"}}}),
                count(sandbox.client(CONTROLLER).create, service(kind="Configuration")),
            ]
    yield Figure(
        "Calls for a create, a deploy, a traffic shift, a label, a write by Knative",
        ", ".join(map(str, counts)),
        "",
        "1, 1, 0, 0, 0",
        counts == [1, 1, 0, 0, 0],
    )
