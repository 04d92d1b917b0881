"""Install, change and uninstall, with real Helm 3 and 4 and with kubectl alone."""

import re

import pytest

import guard_defaults
from guard_defaults.api.unstructured import get
from hack.chart import CHART, NAME, REPOSITORY, container
from tests.support import chart_docs, guard_service
from tests.support.api import Refused, attempt, ref
from tests.support.chart import (
    CONFIGURATIONS,
    CRD,
    Release,
    collect_garbage,
    remove_everything,
)
from tests.support.chart_node import DEPLOYMENT_CONTROLLERS, Node
from tests.support.objects import ACTIVATE, GUARDED, ON, ROOT, policy, service, values
from tests.support.serving import Serving
from tests.support.waiting import eventually

GUARD_ON = ("--set", "defaults.guard.enabled=true")
both_helms = pytest.mark.parametrize("helm", [3, 4], ids="helm{}".format)


@pytest.fixture(scope="module", autouse=True)
def controllers(sandbox):
    collect_garbage(sandbox, "namespace-controller", *DEPLOYMENT_CONTROLLERS)


@pytest.fixture
def bare(sandbox):
    """Knative, and nothing of ours: not even the CRD."""
    yield sandbox
    remove_everything(sandbox)


@pytest.fixture
def release(bare, helm):
    # An earlier test may have deleted the namespace, which takes some seconds to go.
    namespace = ref("Namespace", NAME)
    eventually(lambda: not get(bare.api.find(namespace), "metadata", "deletionTimestamp"))
    with Release(bare, helm) as release:
        yield release


@pytest.mark.parametrize("helm", [4])
def test_an_install_guards_what_runs_and_remove_everything_undoes_it(bare, release, namespace):
    def on_revision():
        return serving.revision("old-00001")["metadata"]["annotations"].get(ACTIVATE)

    guard_service.set_up_knative(bare.api)
    with Serving(bare, namespace, real_pods=True) as serving, Node(release):
        serving.deploy(service("old", namespace))
        notes = release.install(*GUARD_ON, "--set=replicaCount=1", "--wait")
        *looks, rollout = re.findall(r"^  (\S.*)", notes, re.MULTILINE)
        chart_docs.run(bare, f"{rollout} --yes")
        assert on_revision() == "enable"
        assert "condition met" in chart_docs.run(bare, "\n".join(looks)).stdout
        assert values(serving.deploy(service("new", namespace))) == GUARDED

        removal = chart_docs.commands("operations.md", "Remove everything")
        chart_docs.run(bare, removal.replace(rollout, f"{rollout} --yes"))
        assert on_revision() is None
        assert values(bare.api.get(service("new", namespace))) == {}
    eventually(lambda: not any(map(bare.api.find, [*release.created, CRD])))


def test_deploys_work_again_after_the_namespace_was_deleted_in_place_of_an_uninstall(bare):
    with Release(bare, namespace="doomed") as release:
        release.install(*GUARD_ON)
        release.start_pods()
        bare.wait_for("cluster", "Ready", "True")
        assert bare.defaults("doomed") == bare.defaults("kube-system") == {}
    bare.kubectl("delete", "namespace", "doomed")
    assert "not found" in bare.helm(4, "uninstall", NAME, "--namespace", "doomed").stderr
    with pytest.raises(Refused):
        bare.defaults()

    chart_docs.follow(bare, "operations.md", "If the namespace was deleted")

    eventually(lambda: not any(map(bare.api.find, CONFIGURATIONS)))
    eventually(lambda: attempt(bare.defaults) == {})
    assert not bare.api.find(ref("FlowSchema", NAME))
    with Release(bare, namespace="again") as release:
        release.install(*GUARD_ON, "--take-ownership", "--skip-crds")


@pytest.mark.parametrize("helm", [3])
def test_an_uninstall_leaves_no_webhook_and_keeps_the_admins_policies(
    bare, release, helm, namespace
):
    release.install(*GUARD_ON)
    assert bare.defaults() == {}, "an install that is not up yet blocks no deploy"
    (pod,) = release.start_pods()
    bare.set_policy("own", mode="Enforce", **ON)
    stored = bare.api.create(service("hello", namespace))
    assert values(stored) == GUARDED
    assert all(map(bare.api.find, release.created))

    chart_docs.follow(bare, "operations.md", "Uninstall", helm)

    eventually(lambda: not any(map(bare.api.find, release.created)))
    # It outlives its role, as a draining pod does, and has a go at a repair.
    eventually(lambda: "registering the webhooks failed" in pod.process.log.read_text())
    assert not any(map(bare.api.find, release.created))
    eventually(lambda: attempt(bare.defaults) == {})
    assert [each["metadata"]["name"] for each in bare.api.list("GuardDefaults")] == ["own"]
    assert bare.api.get(stored) == stored


@both_helms
def test_an_upgrade_that_forgets_the_values_fails_and_both_ways_out_work(bare, release, helm):
    def refusal(*flags):
        image = f"--set=image.repository={REPOSITORY}"
        result = bare.helm(helm, "upgrade", NAME, CHART, "-n", NAME, image, *flags)
        assert result.returncode
        assert "add --reset-then-reuse-values" in result.stderr
        assert bare.api.get(stored) == stored
        return result.stderr

    another = "--set", "defaults.qpoptions.testgate-activate=enable"
    release.install(*GUARD_ON, *another, "--set", "defaults.mode=Enforce")
    stored = bare.api.get(policy())
    assert "would drop the mode Enforce" in refusal(*GUARD_ON, *another)
    assert "would drop qpoptions.testgate-activate" in refusal(*GUARD_ON)
    assert "would drop guard.enabled" in refusal("--set", "defaults.guard.podMonitorInterval=5s")
    message = refusal("--set", "image.tag=new")
    assert 'would delete the policy "cluster"' in message

    release.upgrade("--set", "image.tag=new", "--reset-then-reuse-values")
    assert bare.api.get(stored) == stored

    chart_docs.run(bare, re.search("`(kubectl .*)`", message)[1])
    release.upgrade()
    assert bare.api.list("GuardDefaults") == []

    # A policy of that name which the release did not make is no reason to fail.
    own = bare.api.create(policy(**ON))
    release.upgrade()
    assert bare.api.get(own) == own


@both_helms
def test_the_policy_can_be_edited_and_kept_and_a_second_release_is_refused(bare, release, helm):
    release.install(*GUARD_ON)
    # Helm leaves a mode that it did not write, so that is no reason to fail.
    bare.api.patch(policy(), {"spec": {"mode": "Enforce"}}, fieldManager="kubectl-patch")
    release.upgrade(*GUARD_ON)
    assert bare.api.get(policy())["spec"]["mode"] == "Enforce"

    bare.kubectl("annotate", "gd", "cluster", "helm.sh/resource-policy=keep")
    stored = bare.api.get(policy())
    release.upgrade()
    assert bare.api.get(stored) == stored

    image = f"image.repository={REPOSITORY}"
    second = bare.helm(helm, "install", "other", CHART, "--namespace", "default", "--set", image)
    assert second.returncode
    assert "exists and cannot be imported" in second.stderr


@pytest.mark.parametrize("helm", [None])
def test_kubectl_alone_installs_and_uninstalls_with_no_pod_running(bare, release, tmp_path):
    install = chart_docs.commands("installation.md", "Install without Helm")
    result = chart_docs.run(bare, install, checkout=release.checkout_for_kubectl(tmp_path))
    assert result.stderr == "", "no warning, such as one of Pod Security"
    image = container(bare.api.get(ref("Deployment", NAME, NAME)))["image"]
    assert image == f"registry.example.com/team/guard-defaults:{guard_defaults.__version__}"
    release.start_pods()
    bare.wait_for("cluster", "Ready", "True")
    assert GUARDED.items() <= bare.defaults().items()
    release.kill_pods()

    bare.kubectl("delete", "--wait=false", "-f", ROOT / "manifests" / "install.yaml")
    eventually(lambda: not any(map(bare.api.find, release.created)))
    assert bare.api.find(policy("cluster"))
