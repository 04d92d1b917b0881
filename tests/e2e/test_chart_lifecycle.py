"""Install, upgrade and uninstall, with real Helm 3 and 4 and with kubectl alone."""

import shutil
from pathlib import Path

import pytest
import yaml

import guard_defaults
from guard_defaults import crd
from guard_defaults.api import names
from hack.chart import CHART, NAME, REPOSITORY, container
from tests.support import chart_docs
from tests.support.api import ref
from tests.support.chart import CONFIGURATIONS, CRD, Pod, Release, collect_garbage
from tests.support.objects import GUARDED, ROOT, policy, service, values
from tests.support.sandbox import metric
from tests.support.waiting import eventually

GUARD_ON = ("--set", "defaults.guard.enabled=true")

# Appended to a copy of crd.py, this makes a release from before there was a namespaceSelector.
OLDER = """
REVISION = 0
_current = definition

def definition():
    older = _current()
    schema = older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["spec"]["properties"]["namespaceSelector"]
    return older
"""


@pytest.fixture
def bare(sandbox):
    """Knative, and nothing of ours: not even the CRD."""
    yield sandbox
    sandbox.helm(4, "uninstall", NAME, "--namespace", NAME, "--ignore-not-found")
    for obj in [*Release(sandbox).created, CRD]:
        if sandbox.api.find(obj):
            sandbox.api.delete(obj)
    eventually(lambda: sandbox.api.find(CRD) is None)


@pytest.fixture(params=[3, 4], ids="helm{}".format)
def helm(request):
    return request.param


@pytest.fixture
def release(bare, helm):
    with Release(bare, helm) as release:
        yield release


@pytest.fixture
def collector(sandbox):
    process = collect_garbage(sandbox)
    yield
    process.kill()


@pytest.fixture
def older(sandbox, tmp_path):
    """The chart of an earlier release, and the environment that runs its operator."""
    package = shutil.copytree(Path(guard_defaults.__file__).parent, tmp_path / "guard_defaults")
    module = package / "crd.py"
    module.write_text(module.read_text() + OLDER)
    scope = {"definition": crd.definition}
    exec(OLDER, scope)
    definition = scope["definition"]()
    definition["metadata"]["annotations"][names.SCHEMA_REVISION] = "0"

    chart = shutil.copytree(CHART, tmp_path / "chart")
    (chart / "crds" / f"{names.CRD}.yaml").write_text(yaml.safe_dump(definition))
    about = yaml.safe_load((chart / "Chart.yaml").read_text())
    (chart / "Chart.yaml").write_text(
        yaml.safe_dump(about | {"version": "0.0.1", "appVersion": "0.0.1"})
    )
    return chart, {"PYTHONPATH": str(tmp_path)}


def test_one_command_is_a_whole_first_install(bare, helm):
    namespace = f"fresh-{helm}"
    with Release(bare, helm, namespace) as release:
        notes = release.install(*GUARD_ON)
        assert bare.defaults() == {}, "an install that is not up yet blocks no deploy"

        pods = release.start_pods(
            bare.api.get(ref("Deployment", NAME, namespace))["spec"]["replicas"]
        )
        advice = [line for line in notes.splitlines() if line.startswith("  kubectl")]
        assert "condition met" in chart_docs.run(bare, "\n".join(advice)).stdout

        assert bare.defaults() == GUARDED
        assert bare.defaults(namespace) == bare.defaults("kube-system") == {}
        assert sorted(metric(pod, "guard_defaults_leader") for pod in pods) == [0, 1]
        release.uninstall()


def test_no_policy_is_made_unasked_and_a_second_release_is_refused(bare, release, helm):
    release.install()
    assert bare.api.list("GuardDefaults") == []

    image = f"image.repository={REPOSITORY}"
    second = bare.helm(helm, "install", "other", CHART, "--namespace", "default", "--set", image)
    assert second.returncode
    assert "exists and cannot be imported" in second.stderr


def test_an_upgrade_brings_new_fields_keeps_the_ca_and_changes_no_service(
    bare, release, helm, older, namespace
):
    def fields():
        schema = bare.api.get(CRD)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        return schema["properties"]["spec"]["properties"]

    def trust():
        bundles = [
            bare.api.get(c)["webhooks"][0]["clientConfig"]["caBundle"] for c in CONFIGURATIONS
        ]
        return bundles, bare.api.get(ref("Secret", names.SECRET, NAME))["data"]

    chart, old_operator = older
    quick = ("--set", "extraArgs={--shutdown-delay=1s}")
    release.install(*GUARD_ON, *quick, chart=chart)
    (old,) = release.start_pods(env=old_operator)
    bare.wait_for("cluster", "Ready", "True")
    stored, trusted = bare.api.create(service("hello", namespace)), trust()
    assert "namespaceSelector" not in fields()

    chart_docs.run(bare, chart_docs.commands("operations.md", "Upgrade").splitlines()[0], helm)
    release.start_pods()
    assert old.process.stop() == 0
    assert "namespaceSelector" in fields()
    image = container(bare.api.get(ref("Deployment", NAME, NAME)))["image"]
    assert image == f"{REPOSITORY}:{guard_defaults.__version__}"

    release.upgrade(*GUARD_ON, *quick, "--set", "defaults.namespaceSelector.matchLabels.team=a")
    bare.wait_for("cluster", "Ready", "True")
    assert bare.defaults(bare.namespace({"team": "a"})) == GUARDED
    assert bare.defaults() == {}
    assert trust() == trusted
    assert bare.api.get(stored) == stored


@pytest.mark.usefixtures("collector")
@pytest.mark.parametrize(
    ("helm", "pods"), [(3, "healthy"), (4, "healthy"), (3, "crashing"), (4, "gone")]
)
def test_an_uninstall_leaves_no_webhook_and_keeps_the_admins_policies(
    bare, release, helm, pods, namespace
):
    release.install(*GUARD_ON)
    release.start_pods()
    bare.set_policy("own", mode="Enforce", guard={"enabled": True})
    stored = bare.api.create(service("hello", namespace))
    assert values(stored) == GUARDED
    assert all(bare.api.find(obj) for obj in release.created)
    if pods != "healthy":
        release.kill_pods()
    if pods == "crashing":
        assert Pod(bare, env={"GUARD_DEFAULTS_HOOKS": "missing"}).process.popen.wait(60) == 2

    chart_docs.follow(bare, "operations.md", "Uninstall", helm)

    eventually(lambda: not any(bare.api.find(obj) for obj in release.created))
    for pod in release.pods:
        # It outlives its role, as a draining pod does, and has a go at a repair.
        eventually(lambda pod=pod: "registering the webhooks failed" in pod.process.log.read_text())
    assert not any(bare.api.find(obj) for obj in release.created)
    assert bare.defaults() == {}
    assert [each["metadata"]["name"] for each in bare.api.list("GuardDefaults")] == ["own"]
    assert bare.api.get(stored) == stored


@pytest.mark.usefixtures("collector")
def test_kubectl_alone_installs_and_uninstalls(bare):
    result = chart_docs.follow(bare, "installation.md", "Install without Helm")
    assert result.stderr == "", "no warning, such as one of Pod Security"
    image = container(bare.api.get(ref("Deployment", NAME, NAME)))["image"]
    assert image == f"registry.example.com/team/guard-defaults:{guard_defaults.__version__}"

    with Release(bare) as release:
        port = release.service_port
        patch = [{"op": "replace", "path": "/spec/ports/0/port", "value": port}]
        bare.api.patch(ref("Service", NAME, NAME, "v1"), patch)
        flag = f"--webhook-service-port={port}"
        patch = [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag}]
        bare.api.patch(ref("Deployment", NAME, NAME), patch)
        release.start_pods()
        bare.wait_for("cluster", "Ready", "True")
        assert GUARDED.items() <= bare.defaults().items()

        bare.kubectl("delete", "--wait=false", "-f", ROOT / "manifests" / "install.yaml")
        eventually(lambda: not any(bare.api.find(obj) for obj in release.created))
    assert bare.api.find(policy("cluster"))

    # No controller here finishes the namespace's deletion, and other tests need it back.
    bare.api.replace(bare.api.get(ref("Namespace", NAME)) | {"spec": {}}, "/finalize")
    bare.api.create(ref("Namespace", NAME))
