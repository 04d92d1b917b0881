"""Teams that deploy with the real OpenTofu and the real Helm, and prepare nothing."""

import contextlib
import json
import os

import pytest

from guard_defaults.sandbox import binaries, knative_crds
from tests.support import chart_docs, knative
from tests.support.objects import ACTIVATE, GUARDED, INTERVAL, ON, service, values

OPENTOFU = {"opentofu": "1.11.5", "terraform-provider-kubernetes": "3.1.0"}
OWN = {"autoscaling.knative.dev/min-scale": "1"}


@pytest.fixture(scope="module", autouse=True)
def knatives_webhook(sandbox):
    """Only with Knative's own CRDs: the provider accepts no default that a schema does not name."""
    has_schemas = os.environ.get(knative_crds.VARIABLE)
    with knative.webhook(sandbox) if has_schemas else contextlib.nullcontext():
        yield


class OpenTofu:
    """A configuration with one `kubernetes_manifest` for each Service, and no `computed_fields`."""

    def __init__(self, sandbox, folder):
        self._sandbox, self._folder = sandbox, folder
        self._bin = binaries.installed("-".join(["opentofu", *OPENTOFU.values()]), OPENTOFU)
        # The provider comes from the same install, and the user's own settings play no part.
        (folder / "empty.tfrc").touch()
        self._env = {"HOME": str(folder), "TF_CLI_CONFIG_FILE": str(folder / "empty.tfrc")}
        provider = {"source": "registry.terraform.io/hashicorp/kubernetes"}
        settings = {
            "terraform": {"required_providers": {"kubernetes": provider}},
            "provider": {"kubernetes": {"config_path": str(sandbox.kubeconfig)}},
        }
        (folder / "provider.tf.json").write_text(json.dumps(settings))
        self._run("init", f"-plugin-dir={self._bin.parent / 'plugins'}")

    def apply(self, resources):
        """Apply, and check that nothing is left to do."""
        configuration = {"resource": {"kubernetes_manifest": resources}}
        (self._folder / "main.tf.json").write_text(json.dumps(configuration))
        self._run("apply", "-auto-approve")
        self._run("plan", "-detailed-exitcode")

    def _run(self, *arguments):
        command = self._bin / "tofu", *arguments, "-input=false", "-no-color"
        result = self._sandbox.run(*command, cwd=self._folder, env=self._env)
        assert result.returncode == 0, result.stdout + result.stderr


def latest_revision(team, name):
    """Its name, and its annotations without those that Knative or our record adds."""
    latest = team.serving.settled(name)["status"]["latestCreatedRevisionName"]
    annotations = team.serving.revision(latest)["metadata"]["annotations"]
    bookkeeping = "serving.knative.dev/", "guard.security.knative.dev/"
    return latest, {k: v for k, v in annotations.items() if not k.startswith(bookkeeping)}


def test_opentofu_creates_deploys_and_shifts_traffic_and_each_revision_has_the_values(
    cluster, team, tmp_path
):
    def manifest(name, image, on_first):
        own = OWN if name == "annotated" else None
        obj = service(name, team.namespace, image=f"example.com/app:{image}", annotations=own)
        obj["spec"]["traffic"] = [
            {"latestRevision": True, "percent": 100 - on_first},
            {"revisionName": f"{name}-00001", "latestRevision": False, "percent": on_first},
        ]
        return obj

    def apply(image, revision, expected, on_first=0):
        names = "plain", "annotated"
        tofu.apply({name: {"manifest": manifest(name, image, on_first)} for name in names})
        for name in names:
            own = OWN if name == "annotated" else {}
            assert latest_revision(team, name) == (f"{name}-{revision}", expected | own)

    tofu = OpenTofu(cluster, tmp_path)
    cluster.set_policy(**ON)
    apply(image=1, revision="00001", expected=GUARDED)
    apply(image=2, revision="00002", expected=GUARDED)
    apply(image=2, revision="00002", expected=GUARDED, on_first=10)
    assert team.traffic("plain") == {"plain-00001": 10, "plain-00002": 90}

    cluster.set_policy(mode="Enforce", guard={"enabled": True, "podMonitorInterval": "5s"})
    apply(image=3, revision="00003", expected=GUARDED | {INTERVAL: "5s"}, on_first=10)


@pytest.fixture
def deploy_chart(cluster, team, tmp_path):
    """Installs or upgrades a team's chart with one Service, and gives its template's values."""

    def deploy(helm, image, annotations=None):
        obj = service("app", team.namespace, image=image, annotations=annotations)
        (tmp_path / "templates" / "service.yaml").write_text(json.dumps(obj))
        result = cluster.helm(helm, "upgrade", "--install", "app", tmp_path, "-n", team.namespace)
        assert result.returncode == 0, result.stderr
        return values(team.serving.settled("app"))

    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
    (tmp_path / "templates").mkdir()
    cluster.set_policy(**ON)
    return deploy


def apply_helms_manifest(team):
    command = chart_docs.commands("deploy-tools.md", "Helm")
    filled_in = command.replace("RELEASE", "app").replace("NAMESPACE", team.namespace)
    chart_docs.run(team.cluster, filled_in, helm=3)
    return values(team.serving.settled("app"))


def test_the_manuals_command_brings_back_a_value_that_helm_3_could_not_pin(team, deploy_chart):
    assert deploy_chart(3, "example.com/app:1") == GUARDED
    assert deploy_chart(3, "example.com/app:1", GUARDED) == GUARDED
    team.cluster.delete_policies()
    assert ACTIVATE not in deploy_chart(3, "example.com/app:2", GUARDED)
    assert ACTIVATE not in deploy_chart(3, "example.com/app:2", GUARDED), "sending it again"

    assert apply_helms_manifest(team) == GUARDED
    assert len(team.serving.revisions()) == 3
    assert deploy_chart(3, "example.com/app:3", GUARDED) == GUARDED


@pytest.mark.parametrize("helm", [3, 4], ids="helm{}".format)
def test_a_value_is_pinned_by_helm_4_or_by_the_manuals_command(team, deploy_chart, helm):
    deploy_chart(helm, "example.com/app:1")
    deploy_chart(helm, "example.com/app:1", GUARDED)
    if helm == 3:
        apply_helms_manifest(team)
    assert len(team.serving.revisions()) == 1

    team.cluster.delete_policies()
    assert deploy_chart(helm, "example.com/app:2", GUARDED) == GUARDED
