"""Upgrades from each earlier release, with its own chart and operator, under steady deploys."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

import guard_defaults
from guard_defaults.api import names
from hack.chart import NAME, container
from tests.support import chart_docs, released
from tests.support.api import Refused, attempt, ref
from tests.support.chart import (
    CONFIGURATIONS,
    Release,
    collect_garbage,
    remove_everything,
)
from tests.support.chart_node import DEPLOYMENT_CONTROLLERS, Node
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    conditions,
    policy,
    service,
    values,
)
from tests.support.sandbox import log_of, metric
from tests.support.serving import Serving
from tests.support.waiting import eventually

SETTINGS = (
    *("--set", "defaults.guard.enabled=true,defaults.mode=Enforce"),
    *("--set", "extraArgs={--shutdown-delay=1s}"),
)
HELM_UPGRADE = chart_docs.commands("operations.md", "Upgrade").strip()

# Releases 0.2 and 0.3 had a native layer: admission policies that stood in for the webhooks.
WITH_LAYER = ("--set", "nativePolicies.enabled=true")
WITHOUT_LAYER = " --set nativePolicies=null"
LAYER = [
    *(ref(f"ValidatingAdmission{kind}", NAME) for kind in ("Policy", "PolicyBinding")),
    *(ref(f"Cluster{kind}", f"{NAME}-native") for kind in ("Role", "RoleBinding")),
]
MOST_ROUNDS = 2000


class Deploys:
    """A thread in which a team and a parent controller deploy, and the team tries to opt out."""

    def __init__(self, sandbox, namespace):
        self.rounds = 0
        self.refusals = []
        """Of the writes that are sound."""
        self.violations = []
        """The team's writes that were admitted without Guard."""
        self._api, self._namespace = sandbox.client(), namespace
        parent = self._api.create(ref("ConfigMap", "parent", namespace))["metadata"]
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent["uid"]}
        child = service("child", namespace)
        child["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        self._child = self._api.create(child)
        self._api.create(service("team", namespace))
        self._stop = threading.Event()

    def __enter__(self):
        self._work = ThreadPoolExecutor(1).submit(self._run)
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._work.result()

    def wait_for_more(self, rounds=4):
        goal = self.rounds + rounds
        eventually(lambda: self.rounds >= goal or self._work.done())

    def _run(self):
        while self.rounds < MOST_ROUNDS and not self._stop.wait(0.2):
            image = f"example.com/app:round-{self.rounds}"
            fix = service("team", self._namespace, image=image)
            opt_out = service("team", self._namespace, annotations={ACTIVATE: "disable"})
            # Dry runs pass through admission too, and spare Knative's model the Revisions.
            answers = [attempt(self._api.patch, obj, obj, dryRun="All") for obj in (fix, opt_out)]
            admitted = [answer for answer in answers if not isinstance(answer, Refused)]
            self.violations += [obj for obj in admitted if values(obj) != GUARDED]
            self._note("team", answers[0])
            if self.rounds % 4 == 0:
                # A parent controller sends its own copy of the template, without our annotations.
                patch = [{"op": "add", "path": "/spec/template", "value": fix["spec"]["template"]}]
                self._note("child", attempt(self._api.patch, self._child, patch))
            self.rounds += 1

    def _note(self, writer, answer):
        if isinstance(answer, Refused):
            self.refusals.append(f"{writer}: {answer}")


def trust(sandbox):
    """The CA bundles of the webhook configurations, and the contents of the certificate Secret."""
    entries = [sandbox.api.get(configuration)["webhooks"][0] for configuration in CONFIGURATIONS]
    secret = sandbox.api.get(ref("Secret", names.SECRET, NAME))
    return [entry["clientConfig"]["caBundle"] for entry in entries], secret["data"]


def has_new_image(sandbox):
    image = container(sandbox.api.get(ref("Deployment", NAME, NAME)))["image"]
    return image.endswith(f":{guard_defaults.__version__}")


def version_of(pod):
    return next(line["version"] for line in log_of(pod) if "version" in line)


def a_new_pod_leads(release):
    leaders = [pod for pod in list(release.pods) if metric(pod, "guard_defaults_leader")]
    return [version_of(pod) for pod in leaders] == [guard_defaults.__version__]


@contextlib.contextmanager
def steady_deploys(release, namespace):
    """The block upgrades the release. What every upgrade promises is checked after it."""
    sandbox = release.sandbox
    trusted = trust(sandbox)
    with Serving(sandbox, namespace, real_pods=True) as serving:
        with Deploys(sandbox, namespace) as deploys:
            yield deploys
            eventually(lambda: not any(map(sandbox.api.find, LAYER)))
            eventually(lambda: a_new_pod_leads(release))
            # Only the new release stores the parent controller's template as it was written.
            eventually(lambda: values(sandbox.api.get(service("child", namespace))) == {})
            deploys.wait_for_more()
        eventually(lambda: conditions(serving.settled("child"))["Ready"]["status"] == "True")

    assert deploys.violations == []
    # The layer and old pods refuse a template without the defaults, and a controller tries again.
    assert [each for each in deploys.refusals if not each.startswith("child: 403")] == []
    revisions = [obj["metadata"] for obj in sandbox.api.list("Revision", namespace)]
    assert len(revisions) > 3
    assert [r["name"] for r in revisions if not GUARDED.items() <= r["annotations"].items()] == []
    assert sandbox.api.get(service("team", namespace))["metadata"]["generation"] == 1
    assert trust(sandbox) == trusted
    eventually(lambda: "OutageSafe" not in conditions(sandbox.api.get(policy())))
    sandbox.wait_for("cluster", "Ready", "True")


@pytest.fixture(scope="module", autouse=True)
def controllers(sandbox):
    collect_garbage(sandbox, *DEPLOYMENT_CONTROLLERS)


@pytest.fixture(scope="module")
def unpack(tmp_path_factory):
    return cache(lambda version: released.unpack(version, tmp_path_factory.mktemp(version)))


@pytest.fixture
def old(version, unpack):
    """The earlier release's chart, and the environment that stands for its image."""
    return unpack(version)


@pytest.fixture
def release(sandbox, helm):
    with Release(sandbox, helm) as release:
        yield release
    remove_everything(sandbox)


@pytest.fixture
def node(release, version, old):
    with Node(release, images={version: old[1]}) as node:
        yield node


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("version", "helm"), [("0.1.0", 4)])
def test_an_upgrade_from_the_first_release_brings_its_crd_along(
    sandbox, release, old, helm, namespace
):
    release.install(*SETTINGS, "--set=replicaCount=1", chart=old[0])
    sandbox.wait_for("cluster", "Ready", "True")

    with steady_deploys(release, namespace):
        chart_docs.run(sandbox, HELM_UPGRADE, helm)

    # That release's CRD had no such field.
    release.upgrade("--reset-then-reuse-values", "--set", "defaults.strict=false")
    assert sandbox.wait_for("cluster", "Ready", "True")["spec"]["strict"] is False


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("version", "helm"), [("0.3.0", 3)])
def test_an_upgrade_takes_the_layer_down_once_the_values_drop_it(
    sandbox, release, old, helm, namespace
):
    release.install(*SETTINGS, *WITH_LAYER, "--wait", chart=old[0])
    sandbox.wait_for("cluster", "OutageSafe", "True")

    with steady_deploys(release, namespace):
        assert WITHOUT_LAYER in chart_docs.run(sandbox, f"! {HELM_UPGRADE}", helm).stderr
        assert not has_new_image(sandbox)
        chart_docs.run(sandbox, HELM_UPGRADE + WITHOUT_LAYER, helm)


@pytest.mark.parametrize(("version", "helm"), [("0.2.0", 3), ("0.3.0", 4)])
def test_with_no_old_pod_running_the_layer_holds_until_a_new_one_is_ready(
    sandbox, release, node, old, helm, namespace
):
    release.install(*SETTINGS, *WITH_LAYER, "--set=replicaCount=1", chart=old[0])
    sandbox.wait_for("cluster", "OutageSafe", "True")

    with steady_deploys(release, namespace) as deploys, ThreadPoolExecutor(1) as background:
        node.is_down = True
        deployment = ref("Deployment", NAME, NAME)
        eventually(lambda: not sandbox.api.get(deployment)["status"].get("readyReplicas"))
        upgrade = background.submit(chart_docs.run, sandbox, HELM_UPGRADE + WITHOUT_LAYER, helm)
        try:
            # The binding is among the objects that Helm deletes, last of all, before it waits.
            eventually(lambda: not sandbox.api.find(LAYER[-1]))
            deploys.wait_for_more(10)
        finally:
            node.is_down = False
        upgrade.result()

    # The next upgrade needs no extra flag, and does not bring the role back.
    chart_docs.run(sandbox, HELM_UPGRADE, helm)
    assert not any(map(sandbox.api.find, LAYER))


@pytest.mark.parametrize(("version", "helm"), [("0.3.0", 4)])
def test_an_upgrade_that_may_leave_no_pod_is_refused_while_the_layer_is_bound(
    sandbox, release, old, helm
):
    release.install("--set=hostNetwork=true,replicaCount=1", chart=old[0])
    bound = {"policyName": NAME, "validationActions": ["Deny"]}
    binding = sandbox.api.create(ref("ValidatingAdmissionPolicyBinding", NAME) | {"spec": bound})
    refused = chart_docs.run(sandbox, f"! {HELM_UPGRADE}", helm)
    assert "Upgrade with one more replica" in refused.stderr

    sandbox.api.delete(binding)
    release.upgrade("--reset-then-reuse-values")
    assert not any(map(sandbox.api.find, LAYER))


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("version", "helm"), [("0.3.0", None)])
def test_the_plain_manifests_upgrade_too(sandbox, release, old, tmp_path, namespace):
    old_checkout = release.checkout_for_kubectl(tmp_path / "old", old[0].parents[1])
    new_checkout = release.checkout_for_kubectl(tmp_path / "new")
    file = old_checkout / "manifests" / "kustomization.yaml"
    file.write_text(file.read_text().replace("# components:", "components:"))
    install = chart_docs.commands("installation.md", "Install without Helm")
    chart_docs.run(sandbox, install, checkout=old_checkout)
    sandbox.api.patch(policy(), {"spec": {"mode": "Enforce"}})
    sandbox.wait_for("cluster", "OutageSafe", "True")

    with steady_deploys(release, namespace):
        upgrade = chart_docs.commands("operations.md", "Upgrade", block=1)
        chart_docs.run(sandbox, upgrade, checkout=new_checkout)
        sandbox.kubectl("delete", "clusterrole,clusterrolebinding", f"{NAME}-native")
