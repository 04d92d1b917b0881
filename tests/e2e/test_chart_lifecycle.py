"""Install, upgrade and uninstall, with real Helm 3 and 4 and with kubectl alone."""

import itertools

import pytest

import guard_defaults
from guard_defaults.api import names
from hack.chart import CHART, NAME, REPOSITORY, container
from tests.support import chart_docs, native, released
from tests.support.api import Refused, ref
from tests.support.chart import CONFIGURATIONS, CRD, Pod, Release, collect_garbage
from tests.support.load import SteadyCreates
from tests.support.objects import ACTIVATE, GUARDED, ROOT, policy, service, values
from tests.support.sandbox import leaders, log_of, metric
from tests.support.waiting import eventually

GUARD_ON = ("--set", "defaults.guard.enabled=true")

QUICK = ("--set", "extraArgs={--shutdown-delay=2s}")
ENFORCE = (*GUARD_ON, *QUICK, "--set", "defaults.mode=Enforce")
NATIVE = ("--set", "nativePolicies.enabled=true")
LAYER = [native.POLICY, native.BINDING]


@pytest.fixture
def bare(sandbox):
    """Knative, and nothing of ours: not even the CRD."""
    yield sandbox
    sandbox.helm(4, "uninstall", NAME, "--namespace", NAME, "--ignore-not-found")
    for obj in [*Release(sandbox).created, *LAYER, CRD]:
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


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    return released.unpack(tmp_path_factory.mktemp("released"))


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


def test_an_upgrade_under_steady_deploys_fails_none_makes_no_revision_and_keeps_enforce(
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

    def deploy_resend_and_violate(api):
        image = f"example.com/app:{next(numbers)}"
        assert values(api.patch(busy, service("busy", namespace, image=image))) == GUARDED
        # As a parent controller sends it, without our annotations.
        assert api.replace(stored | {"spec": service()["spec"]})["spec"] == stored["spec"]
        refused = native.attempt(
            api.create, service(annotations={ACTIVATE: "disable"}), dryRun="All"
        )
        assert isinstance(refused, Refused)
        assert refused.code == 403, refused

    chart, old_operator = older
    release.install(*ENFORCE, chart=chart)
    old = release.start_pods(2, env=old_operator)
    assert [log_of(pod)[0].get("version") for pod in old] == ["0.1.0"] * 2
    bare.wait_for("cluster", "Ready", "True")
    stored, trusted = bare.api.create(service("hello", namespace)), trust()
    busy, numbers = bare.api.create(service("busy", namespace)), itertools.count()
    assert "strict" not in fields()

    with SteadyCreates(bare, 1, deploy_resend_and_violate) as load:
        chart_docs.run(bare, chart_docs.commands("upgrading.md", "Upgrade").splitlines()[0], helm)
        # The leader goes last, so that it runs beside the new CRD for a while.
        for pod in sorted(old, key=lambda each: each in leaders(old)):
            release.start_pods()
            assert pod.process.stop() == 0
        bare.wait_for("cluster", "OutageSafe", "False", "SwitchedOff")
        load.wait_for_more()
    assert (load.errors, load.undefaulted) == ([], [])
    assert bare.api.find(native.POLICY) is None
    image = container(bare.api.get(ref("Deployment", NAME, NAME)))["image"]
    assert image == f"{REPOSITORY}:{guard_defaults.__version__}"

    release.upgrade(*ENFORCE, "--set", "defaults.strict=true")
    assert bare.wait_for("cluster", "Ready", "True")["spec"]["strict"]
    assert trust() == trusted
    assert bare.api.get(stored) == stored


@pytest.mark.usefixtures("collector")
@pytest.mark.parametrize("helm", [4])
def test_a_rollback_leaves_no_layer_to_refuse_what_a_later_policy_allows(bare, release, older):
    chart, old_operator = older
    release.install(*ENFORCE, chart=chart)
    release.upgrade(*ENFORCE, *NATIVE)
    (new,) = release.start_pods()
    bare.wait_for("cluster", "OutageSafe", "True")

    release.roll_back(1)
    eventually(lambda: not any(map(bare.api.find, LAYER)))
    eventually(lambda: native.failure_policies(bare)["defaults"] == "Fail")
    release.start_pods(env=old_operator)
    assert new.process.stop() == 0
    bare.set_policy(mode="Enforce", guard={"enabled": False})
    assert bare.defaults() == {ACTIVATE: "disable"}
    assert not any(map(bare.api.find, LAYER))


@pytest.mark.usefixtures("collector")
@pytest.mark.parametrize(
    ("helm", "pods"), [(3, "healthy"), (4, "healthy"), (3, "crashing"), (4, "gone")]
)
def test_an_uninstall_leaves_no_webhook_and_keeps_the_admins_policies(
    bare, release, helm, pods, namespace
):
    with_layer = pods == "gone"
    release.install(*GUARD_ON, *(NATIVE if with_layer else ()))
    release.start_pods()
    bare.set_policy("own", mode="Enforce", guard={"enabled": True})
    bare.wait_for("own", "OutageSafe", str(with_layer))
    stored = bare.api.create(service("hello", namespace))
    assert values(stored) == GUARDED
    assert all(bare.api.find(obj) for obj in release.created)
    if pods != "healthy":
        release.kill_pods()
    if pods == "crashing":
        assert Pod(bare, env={"GUARD_DEFAULTS_HOOKS": "missing"}).process.popen.wait(60) == 2

    chart_docs.follow(bare, "operations.md", "Uninstall", helm)

    eventually(lambda: not any(bare.api.find(obj) for obj in [*release.created, *LAYER]))
    for pod in release.pods:
        # It outlives its role, as a draining pod does, and has a go at a repair.
        eventually(lambda pod=pod: "registering the webhooks failed" in pod.process.log.read_text())
    assert not any(bare.api.find(obj) for obj in release.created)
    eventually(lambda: native.attempt(bare.defaults) == {})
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
