"""What real Helm renders from the chart, with no cluster."""

import copy
import dataclasses

import pytest
import yaml

from guard_defaults import __version__
from guard_defaults.controller.options import Options
from guard_defaults.flags.commands import build_parser
from hack.chart import CHART, NAME, REPOSITORY, container, helm, render, template
from hack.values import documented
from tests.support.chart_render import EVERY_OPTION, command_of
from tests.support.objects import ROOT
from tests.support.specs import EXAMPLES

both_helms = pytest.mark.parametrize("major", [3, 4], ids="helm{}".format)


@pytest.fixture
def options(monkeypatch):
    """The operator's settings, as its own parser reads the rendered container."""

    def parse(values=None, **how):
        args, env = command_of(render(values, **how)["Deployment"])
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return Options.of(build_parser().parse_args(args), "not-given")

    return parse


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]


def test_the_chart_has_the_packages_version():
    about = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert about["version"] == about["appVersion"] == __version__


@both_helms
def test_the_chart_passes_a_strict_lint(major):
    result = helm("lint", "--strict", CHART, "--set", f"image.repository={REPOSITORY}", major=major)
    assert result.returncode == 0, result.stdout


@both_helms
def test_a_missing_image_is_an_error_that_says_what_to_do(major):
    result = template({"image": {}}, major=major)
    assert result.returncode
    assert "image.repository is required" in result.stderr
    assert "make release REGISTRY=" in result.stderr


@pytest.mark.parametrize("values", [None, EVERY_OPTION], ids=["defaults", "every option"])
def test_every_run_of_either_helm_renders_the_same(values):
    assert template(values).stdout == template(values).stdout
    assert render(values, major=3) == render(values, major=4)


def test_the_default_release_holds_no_policy_and_nothing_that_the_operator_writes():
    assert {obj["kind"] for obj in render().values()} == {
        *("Deployment", "Service", "PodDisruptionBudget", "ServiceAccount", "FlowSchema"),
        *("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"),
    }


def test_the_default_values_are_the_operators_own_defaults(options):
    own = Options.of(build_parser().parse_args(["run"]), "elsewhere")
    from_the_pod = {"owner_cluster_role": NAME, "memory_limit": 256 * 2**20}
    assert options(namespace="elsewhere") == dataclasses.replace(own, **from_the_pod)


def test_values_reach_the_operator(options):
    assert (
        dataclasses.asdict(options(EVERY_OPTION)).items()
        >= {
            "webhook_port": 10260,
            "webhook_service_port": 8443,
            "health_port": 10261,
            "failure_policy": "Ignore",
            "webhook_timeout": 5,
            "excluded_namespaces": ["legacy", "123"],
            "knative_namespace": "serving",
            "knative_controller": "system:serviceaccount:serving:other",
            "tls_secret": "issued.tls",
            "hooks": ["labels", "builtin", "registry"],
            "hook_timeout": 0.5,
            "shutdown_delay": 9,
            "ca_lifetime": 3600,
            "policy_reports": True,
            "memory_limit": 2**30,
        }.items()
    )


@pytest.fixture(scope="module")
def with_every_option():
    return render(EVERY_OPTION)


@pytest.mark.parametrize("value", documented(), ids=lambda value: value.path)
def test_every_value_changes_the_release(value, with_every_option):
    *groups, name = value.path.split(".")
    values = parent = copy.deepcopy(EVERY_OPTION)
    for group in groups:
        parent = parent[group]
    others = {"podDisruptionBudget.enabled": False, "flowSchema.enabled": False}
    others["image.repository"] = REPOSITORY
    parent[name] = others.get(value.path, value.default)
    assert render(values) != with_every_option


@both_helms
def test_an_empty_list_excludes_no_namespace(options, major):
    assert options({"excludedNamespaces": []}, major=major).excluded == frozenset()
    moved = options({"knative": {"namespace": "serving"}}, major=major)
    assert moved.excluded == {"kube-system", "serving", NAME}


@pytest.mark.parametrize(
    "text", ["$(GUARD_DEFAULTS_NAMESPACE) $$ $", "a: \"b\" #c\n- 'd' {{ é }}\\"]
)
def test_text_stays_text(options, text):
    assert options({"knative": {"controllerUser": text}}).controller == text
    assert options({"extraArgs": ["--knative-controller", text]}).controller == text
    objects = render(
        {"podAnnotations": {"a": text}, "defaults": {"qpoptions": {"a-config-b": text}}}
    )
    assert pod_of(objects)["metadata"]["annotations"] == {"a": text}
    assert objects["GuardDefaults/cluster"]["spec"] == {"qpoptions": {"a-config-b": text}}


def test_a_namespace_that_looks_like_a_number_stays_a_name():
    objects = render(EVERY_OPTION, namespace="123")
    assert {obj["metadata"].get("namespace") for obj in objects.values()} == {
        "123",
        "default",
        None,
    }
    assert objects["ClusterRoleBinding"]["subjects"][0]["namespace"] == "123"


@pytest.mark.parametrize(
    "spec",
    [
        EVERY_OPTION["defaults"],
        *(next(yaml.safe_load_all(f.read_text()))["spec"] for f in EXAMPLES),
    ],
    ids=["falsy values", *(file.stem for file in EXAMPLES)],
)
def test_defaults_is_the_spec_of_the_policy_named_cluster(spec):
    assert render({"defaults": spec})["GuardDefaults/cluster"]["spec"] == spec


def test_the_image_takes_a_tag_and_a_digest():
    image = EVERY_OPTION["image"]
    rendered = container(render(EVERY_OPTION)["Deployment"])["image"]
    assert rendered == f"{image['repository']}:1.10@{image['digest']}"


def test_all_selectors_find_the_pods_whatever_labels_are_added():
    clash = {"app.kubernetes.io/name": "other"}
    objects = render(EVERY_OPTION | {"podLabels": clash, "commonLabels": clash})
    pod = pod_of(objects)
    for selector in (
        objects["Service"]["spec"]["selector"],
        objects["Deployment"]["spec"]["selector"]["matchLabels"],
        objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"],
        objects["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"],
        pod["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"],
    ):
        assert selector
        assert selector.items() <= pod["metadata"]["labels"].items()
    monitored = objects["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert monitored.items() <= objects["Service"]["metadata"]["labels"].items()


def test_the_service_probes_monitor_and_network_policy_follow_the_ports():
    objects = render(EVERY_OPTION)
    operator = container(objects["Deployment"])
    ports = {port["name"]: port["containerPort"] for port in operator["ports"]}
    service = {port["name"]: port for port in objects["Service"]["spec"]["ports"]}
    (scraped,) = objects["ServiceMonitor"]["spec"]["endpoints"]

    routes = {port["port"]: ports[port["targetPort"]] for port in service.values()}
    assert routes == {8443: 10260, 10261: 10261}
    assert ports[service[scraped["port"]]["targetPort"]] == 10261
    for probe, path in {
        "startup": "/healthz",
        "liveness": "/healthz",
        "readiness": "/readyz",
    }.items():
        call = operator[f"{probe}Probe"]["httpGet"]
        assert (call["path"], ports[call["port"]]) == (path, 10261)
    ingress = objects["NetworkPolicy"]["spec"]["ingress"]
    peers = EVERY_OPTION["networkPolicy"]
    assert {rule["ports"][0]["port"]: rule["from"] for rule in ingress} == {
        10260: peers["webhookFrom"],
        10261: peers["metricsFrom"],
    }


def test_the_root_is_read_only_and_the_key_passes_through_memory():
    objects = render()
    operator = container(objects["Deployment"])
    (volume,) = pod_of(objects)["spec"]["volumes"]
    assert operator["securityContext"]["readOnlyRootFilesystem"]
    assert operator["volumeMounts"] == [{"name": volume["name"], "mountPath": "/tmp"}]
    assert volume["emptyDir"]["medium"] == "Memory"


@pytest.mark.parametrize(("host_network", "surge", "unavailable"), [(False, 1, 0), (True, 0, 1)])
def test_a_rollout_keeps_every_replica_unless_host_ports_forbid(host_network, surge, unavailable):
    strategy = render({"hostNetwork": host_network})["Deployment"]["spec"]["strategy"]
    assert strategy["rollingUpdate"] == {"maxSurge": surge, "maxUnavailable": unavailable}


@both_helms
@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("replicas=3", "replicas"),
        ("webhook.failurepolicy=Ignore", "failurepolicy"),
        ("webhook.failurePolicy=Open", "failurePolicy"),
        ("webhook.timeoutSeconds=31", "timeoutSeconds"),
        ("webhook.port=null", "port"),
        ("webhook.port=8080", "webhook.port and health.port must differ"),
        ("webhook.servicePort=8080", "webhook.servicePort and health.port must differ"),
        ("image.repository=registry.example.com/guard-defaults:1", "repository"),
        ("excludedNamespaces={Team_A}", "excludedNamespaces"),
        ("hooks={a,a}", "hooks"),
        ("policyReports.enable=true", "enable"),
        ("viewers=null", "viewers"),
        ("nativePolicies.enabled=true", "--set nativePolicies=null"),
        ("nativePolicies.enabled=false", "--set nativePolicies=null"),
        ("guardianReaders.namespaces={*}", "namespaces"),
        ("viewers.groups=developers", "groups"),
        ("hookTimeout=2", "hookTimeout"),
        ("defaults.guard.enable=true", "enable"),
        ("defaults.mode=enforce", "mode"),
        ("defaults.templateAnnotations.on=true", "templateAnnotations"),
    ],
)
def test_a_wrong_value_is_refused_by_name(major, setting, named):
    result = template(None, "--set", setting, major=major)
    assert result.returncode
    assert named in result.stderr


def test_a_cluster_that_is_too_old_is_refused():
    assert "requires kubeVersion" in template(None, "--kube-version", "1.29.9").stderr
    assert render(None, "--kube-version", "v1.30.3-gke.1")


def test_the_plain_install_holds_no_crd_no_policy_and_no_mark_of_helm():
    text = (ROOT / "manifests" / "install.yaml").read_text()
    kinds = {obj["kind"] for obj in yaml.safe_load_all(text)}
    assert kinds == {"Namespace", *(obj["kind"] for obj in render().values())}
    assert "managed-by" not in text


def test_argo_cd_is_told_to_keep_the_crd():
    objects = render(None, "--include-crds")
    (definition,) = (o for o in objects.values() if o["kind"] == "CustomResourceDefinition")
    told = definition["metadata"]["annotations"]["argocd.argoproj.io/sync-options"]
    assert set(told.split(",")) == {"Prune=false", "Delete=false"}
