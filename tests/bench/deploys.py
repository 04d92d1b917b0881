"""What a deploy costs through the real API server."""

import base64
import statistics
import time
from functools import partial

from tests.bench.measuring import Figure
from tests.bench.reviews import start_ours, start_stock
from tests.bench.stock import DEFAULTS
from tests.support import knative
from tests.support.api import ref
from tests.support.objects import CONTROLLER, annotations, owned, revision, service, values
from tests.support.sandbox import Sandbox, metric
from tests.support.waiting import eventually

RULE = {
    "apiGroups": ["serving.knative.dev"],
    "apiVersions": ["v1"],
    "resources": ["services"],
    "operations": ["CREATE"],
}
CREATES = 500
NAMESPACES = "ours", "stock", "policy", "nothing"
MUTATING_API = "admissionregistration.k8s.io/v1beta1"
MUTATING_FLAGS = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    f"--runtime-config={MUTATING_API}=true",
]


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


def _medians(creates):
    """The median milliseconds of each way to create. They take turns, each going first as often."""
    taken = {name: [] for name in creates}
    for number in range(CREATES):
        names, first = list(creates), number % len(creates)
        for name in names[first:] + names[:first]:
            started = time.perf_counter()
            creates[name](number)
            taken[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) * 1000 for name, times in taken.items()}


def _services(sandbox):
    def create(namespace, number):
        created = sandbox.api.create(service(f"app-{number}", namespace))
        assert values(created) == ({} if namespace == "nothing" else DEFAULTS)

    return _medians({namespace: partial(create, namespace) for namespace in NAMESPACES})


def _revisions(sandbox):
    """As Knative creates them: from a template that has its values, and from a bare one."""
    controller = sandbox.client(CONTROLLER)
    defaulted = annotations(sandbox.api.create(service("app", "ours")))

    def create(prefix, namespace, given, number):
        labels = {"serving.knative.dev/configuration": "app"}
        new = revision(f"{prefix}-{number}", namespace, annotations=given, labels=labels)
        created = controller.create(owned(new, "Configuration", "app"))
        assert created["metadata"]["annotations"] == defaulted

    return _medians(
        {
            "defaulted": partial(create, "app", "ours", defaulted),
            "bare": partial(create, "bare", "ours", {}),
            "nothing": partial(create, "app", "nothing", defaulted),
        }
    )


def latency():
    """Each way of defaulting has a namespace."""
    with Sandbox(MUTATING_FLAGS) as sandbox:
        start_ours(sandbox, "--excluded-namespaces=stock,policy,nothing")
        _register_stock(sandbox, start_stock(sandbox).port)
        _register_admission_policy(sandbox)
        for namespace in NAMESPACES:
            sandbox.api.create(ref("Namespace", namespace))
        eventually(lambda: all(sandbox.defaults(name) == DEFAULTS for name in ("stock", "policy")))
        ms, revision_ms = _services(sandbox), _revisions(sandbox)
    yield Figure(
        "Median Service create through the API server",
        f"{ms['ours']:.2f} ms",
        f"stock Kopf: {ms['stock']:.2f} ms; MutatingAdmissionPolicy: {ms['policy']:.2f} ms; "
        f"nothing: {ms['nothing']:.2f} ms",
        "no slower than stock Kopf",
        ms["ours"] <= ms["stock"],
    )
    for template in ("defaulted", "bare"):
        added, for_service = (
            revision_ms[template] - revision_ms["nothing"],
            ms["ours"] - ms["nothing"],
        )
        yield Figure(
            f"Median Revision create by Knative, from a {template} template",
            f"{revision_ms[template]:.2f} ms (+{added:.2f})",
            f"not reviewed: {revision_ms['nothing']:.2f} ms",
            "adds at most 1.5x what it adds to a Service",
            added <= 1.5 * for_service,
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
            defaulted = annotations(api.create(hello, dryRun="All"))
            counts = [
                count(api.create, hello),
                count(api.patch, hello, service(image="app:2")),
                count(api.patch, hello, traffic),
                count(api.patch, hello, {"metadata": {"labels": {"a": "b"}}}),
                count(sandbox.client(CONTROLLER).create, service(kind="Configuration")),
                count(sandbox.client(CONTROLLER).create, revision(annotations=defaulted)),
            ]
    yield Figure(
        "Calls for a create, a deploy, a traffic shift, a label, a Configuration, a Revision",
        ", ".join(map(str, counts)),
        "",
        "1, 1, 0, 0, 0, 1",
        counts == [1, 1, 0, 0, 0, 1],
    )
