"""One running release: what it may do, and the manual's procedures on it."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta
from functools import cache, partial

import pytest
import yaml

from guard_defaults.controller.certificates import pki
from guard_defaults.sandbox.knative_crds import stand_in
from hack.chart import NAME, template
from tests.support import chart_docs, guard_service
from tests.support.api import Refused, ref
from tests.support.chart import CONFIGURATIONS, CRD, Release
from tests.support.chart_render import EVERY_OPTION
from tests.support.objects import (
    ACTIVATE,
    CONTROLLER,
    GUARDED,
    ROOT,
    conditions,
    owned,
    policy,
    revision,
    service,
    values,
)
from tests.support.prometheus import ALERTS, PANELS, Prometheus
from tests.support.sandbox import Sandbox, log_of
from tests.support.waiting import eventually

ACCOUNT = f"system:serviceaccount:{NAME}:{NAME}"
ENFORCE = ("--set", "defaults.guard.enabled=true,defaults.mode=Enforce")
NO_DRAIN = ("--set", "extraArgs={--shutdown-delay=0s}")


@pytest.fixture(scope="module")
def empty():
    with Sandbox(["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def installed(sandbox, guard_address):
    with Release(sandbox) as release:
        release.install(*ENFORCE, *NO_DRAIN)
        yield release


@pytest.fixture
def release(sandbox, installed):
    if not installed.pods:
        installed.start_pods()
    sandbox.wait_for("cluster", "Ready", "True")
    return installed


@cache
def served_resources(sandbox):
    """Each as `plural.group`, or as `plural` in the core group."""
    return sandbox.kubectl("api-resources", "--output=name").split()


def can(sandbox, user, question, *groups):
    """As `kubectl auth can-i`, for `VERB PLURAL[.GROUP][:SUBRESOURCE][/NAME] [-n NAMESPACE]`."""
    form = r"(\w+) ([\w.]+)(?::(\w+))?(?:/(\S+))?(?: -n (\S+))?"
    verb, kind, subresource, name, namespace = re.fullmatch(form, question).groups()
    found = min((r for r in served_resources(sandbox) if f"{r}.".startswith(f"{kind}.")), key=len)
    resource, _, group = found.partition(".")
    if account := re.fullmatch(r"system:serviceaccount:(.*):.*", user):
        groups += "system:serviceaccounts", f"system:serviceaccounts:{account[1]}"
    request = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    spec = {
        "user": user,
        "groups": [*groups, "system:authenticated"],
        "resourceAttributes": request | {"name": name, "namespace": namespace},
    }
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return sandbox.api.call("POST", reviews, {"spec": spec})["status"]["allowed"]


def deploys(sandbox, **fields):
    """The defaults that a deploy gets, or the code that it is refused with."""
    try:
        return sandbox.defaults(**fields)
    except Refused as refusal:
        return refusal.code


@pytest.fixture(scope="module")
def guard_address(sandbox):
    """Knative and Guard, set up as the manual says. Nothing listens at guard-service's address."""
    sandbox.api.create(ref("Namespace", "knative-serving"))
    for name in ("config-features", "config-deployment"):
        sandbox.api.create(ref("ConfigMap", name, "knative-serving"))
    chart_docs.follow(sandbox, "installation.md", "By ConfigMap")
    return guard_service.install(sandbox.api)


def test_the_roles_suffice_and_the_manual_meets_guards_prerequisites(sandbox, release, request):
    for workload in (service(), service("alone", kind="Configuration")):
        request.addfinalizer(partial(sandbox.api.delete, sandbox.api.create(workload)))

    stored = sandbox.wait_for("cluster", "PrerequisitesMet", "True", "Configured")
    assert "guard-service was not checked" in conditions(stored)["PrerequisitesMet"]["message"]
    eventually(lambda: sandbox.api.get(stored)["status"]["coverage"]["current"] == 2)
    eventually(lambda: "Configured" in [e["reason"] for e in sandbox.api.list("Event", "default")])
    assert [line for line in log_of(release.pods[0]) if "forbidden" in str(line).lower()] == []


def test_prerequisites_follow_guard_services_certificate_and_endpoints(
    sandbox, release, guard_address, request
):
    def trust(authority):
        data = {"queue-sidecar-rootca": guard_service.pem(authority)}
        sandbox.api.patch(ref("ConfigMap", "config-deployment", "knative-serving"), {"data": data})

    def message(*state):
        guard_service.poll_now(sandbox)
        stored = sandbox.wait_for("cluster", "PrerequisitesMet", *state, timeout=30)
        return conditions(stored)["PrerequisitesMet"]["message"]

    authority = pki.new_authority(3600)
    served = guard_service.tls(pki.new_server(authority, "data-plane.knative.dev", 3600))
    url = f"https://guard-service.knative-serving:{guard_address[1]}"
    sandbox.api.patch(policy(), {"spec": {"guard": {"url": url}}})
    request.addfinalizer(partial(sandbox.api.patch, policy(), {"spec": {"guard": {"url": None}}}))
    with guard_service.listening(served, guard_address):
        trust(pki.new_authority(3600))
        assert "Set queue-sidecar-rootca" in message("False", "CertificateUntrusted")

        guard_service.set_ready(sandbox.api, False)
        eventually(lambda: "no ready endpoint" in message("False", "CertificateUntrusted"), 30)

        trust(authority)
        message("False", "GuardServiceNotReady")
        guard_service.set_ready(sandbox.api, True)
        assert "certificate" not in message("True", "Configured")


def test_the_role_suffices_to_notice_guards_own_webhook(sandbox, release):
    name = "webhook.services.guard.security.knative.dev"
    rival = sandbox.api.create(ref("MutatingWebhookConfiguration", name))
    guard_service.poll_now(sandbox)
    eventually(lambda: name in conditions(sandbox.api.get(policy()))["WebhooksReady"]["message"])
    sandbox.api.delete(rival)


def test_the_operators_requests_do_not_share_the_tenants_priority_level(sandbox, release):
    def level_of(namespace, account):
        get = "get", "--raw=/version", f"--as=system:serviceaccount:{namespace}:{account}", "-v=8"
        headers = sandbox.run_kubectl(*get).stderr
        return levels[re.search(r"Prioritylevel-Uid: ([-\w]+)", headers)[1]]

    listed = sandbox.api.list("PriorityLevelConfiguration")
    levels = {each["metadata"]["uid"]: each["metadata"]["name"] for each in listed}
    assert level_of(NAME, NAME) == "workload-high"
    assert level_of("default", "default") == "workload-low"


def test_the_role_suffices_to_repair_an_owner(sandbox, release):
    for configuration in CONFIGURATIONS:
        sandbox.api.patch(configuration, {"metadata": {"ownerReferences": None}})
    eventually(
        lambda: all("ownerReferences" in sandbox.api.get(c)["metadata"] for c in CONFIGURATIONS), 20
    )


@pytest.mark.usefixtures("installed")
def test_the_operator_may_do_nothing_else(sandbox):
    assert can(sandbox, ACCOUNT, f"update secrets/guard-defaults-tls -n {NAME}")
    forbidden = [
        "list secrets",
        f"list secrets -n {NAME}",
        f"create secrets -n {NAME}",
        f"get secrets/other -n {NAME}",
        "list secrets/guard-defaults-tls -n default",
        f"update leases/other -n {NAME}",
        "update leases/guard-defaults -n kube-system",
        "get configmaps/other -n knative-serving",
        "update configmaps/config-features -n knative-serving",
        "create mutatingwebhookconfigurations",
        "update mutatingwebhookconfigurations/webhook.services.guard.security.knative.dev",
        "delete validatingwebhookconfigurations/other",
        "create customresourcedefinitions",
        "patch customresourcedefinitions/services.serving.knative.dev",
        "delete customresourcedefinitions/guarddefaults.guard.security.knative.dev",
        "patch services.serving.knative.dev -n default",
        "update configurations.serving.knative.dev -n default",
        "patch revisions.serving.knative.dev -n default",
        "patch routes.serving.knative.dev -n default",
        "get guardians -n default",
        "list endpoints -n knative-serving",
        "create serviceaccounts:token -n default",
        "list validatingadmissionpolicies/guard-defaults",
        "delete validatingadmissionpolicybindings/guard-defaults",
        "update flowschemas/guard-defaults",
        "create rolebindings -n default",
        "patch namespaces/default",
        "update guarddefaults",
        "create guarddefaults",
        "update clusterroles/guard-defaults",
        "create events -n kube-system",
        f"create pods -n {NAME}",
    ]
    assert [question for question in forbidden if can(sandbox, ACCOUNT, question)] == []


@pytest.mark.usefixtures("installed")
def test_admin_and_edit_cannot_write_policies_even_when_bound_cluster_wide(sandbox):
    # No controller here fills those roles in, so the user gets each role that they are made of.
    prefix = "rbac.authorization.k8s.io/aggregate-to-"
    for role in sandbox.api.list("ClusterRole"):
        if any(key.startswith(prefix) for key in role["metadata"].get("labels", {})):
            name = role["metadata"]["name"]
            binding = ("clusterrolebinding", f"team-{name}", f"--clusterrole={name}", "--user=team")
            sandbox.kubectl("create", *binding)
    eventually(lambda: can(sandbox, "team", "create deployments.apps"))
    eventually(lambda: can(sandbox, "team", "create rolebindings"))

    for verb in ("create", "update", "patch", "delete"):
        assert not can(sandbox, "team", f"{verb} guarddefaults")


def test_a_developer_in_a_viewer_group_and_a_pod_read_only_what_is_theirs(sandbox, release):
    own, other = sandbox.namespace(), sandbox.namespace()
    granted = f"viewers.groups={{devs}},guardianReaders.namespaces={{{own}}}"
    release.upgrade("--reuse-values", "--set", granted)

    eventually(lambda: can(sandbox, "dev", "list guarddefaults", "devs"))
    for question, allowed in {
        "get mutatingwebhookconfigurations/zz-guard-defaults": True,
        "list mutatingwebhookconfigurations": False,
        # It holds the path that answers whether another tenant's Revision has Guard.
        "get validatingwebhookconfigurations/zz-guard-defaults": False,
        f"get leases/guard-defaults -n {NAME}": True,
        f"get leases/other -n {NAME}": False,
        "patch guarddefaults": False,
        "list namespaces": False,
        f"get services.serving.knative.dev -n {other}": False,
    }.items():
        assert can(sandbox, "dev", question, "devs") == allowed, question
    pod = f"system:serviceaccount:{own}:default"
    eventually(lambda: can(sandbox, pod, f"get guardians -n {own}"))
    assert not can(sandbox, pod, f"get guardians -n {other}")
    assert not can(sandbox, f"system:serviceaccount:{other}:default", f"get guardians -n {own}")


def test_the_example_role_deploys_and_shifts_traffic_and_has_no_way_round_enforce(
    sandbox, release, namespace, request
):
    def as_team(*arguments, obj=None):
        return sandbox.run_kubectl("--as=dev", "-n", namespace, *arguments, stdin=json.dumps(obj))

    sandbox.kubectl("apply", "-n", namespace, "-f", ROOT / "manifests" / "team-role.yaml")
    binding = ("rolebinding", "team", "--role=knative-deployer", "--user=dev")
    sandbox.kubectl("create", "-n", namespace, *binding)
    eventually(lambda: can(sandbox, "dev", f"create services.serving.knative.dev -n {namespace}"))

    hello = service(namespace=namespace)
    request.addfinalizer(partial(sandbox.api.delete, hello))
    for manifest in (hello, service(namespace=namespace, image="example.com/app:2")):
        assert as_team("apply", "-f", "-", obj=manifest).stderr == ""
    traffic = [{"latestRevision": True, "percent": 100, "tag": "next"}]
    shift = json.dumps({"spec": {"traffic": traffic}})
    assert as_team("patch", "ksvc", "hello", "--type=merge", "-p", shift).stderr == ""
    stored = sandbox.api.get(hello)
    assert (values(stored), stored["spec"]["traffic"]) == (GUARDED, traffic)

    viewer = ("clusterrolebinding", "dev", f"--clusterrole={NAME}-view", "--user=dev")
    sandbox.kubectl("create", *viewer)
    request.addfinalizer(partial(sandbox.api.delete, ref("ClusterRoleBinding", "dev")))
    eventually(lambda: can(sandbox, "dev", "list guarddefaults"))
    report = sandbox.cli("report", "--as=dev", "-n", namespace)
    assert (report.returncode, report.stderr) == (0, "")
    assert "hello" in report.stdout

    old = sandbox.client(CONTROLLER).create(revision(namespace=namespace))
    request.addfinalizer(partial(sandbox.api.delete, old))
    relabel = ("label", "revision", "hello-00001", "serving.knative.dev/configurationGeneration=3")
    assert 'cannot patch resource "revisions"' in as_team(*relabel).stderr
    forge = ("annotate", "ksvc", "hello", "networking.internal.knative.dev/rollout={}")
    assert "denied the request" in as_team(*forge).stderr
    knative_kinds = [
        f"{kind}.serving.knative.dev" for kind in ("configurations", "revisions", "routes")
    ]
    ways_round = [
        *knative_kinds,
        *(f"{kind}:status" for kind in [*knative_kinds, "services.serving.knative.dev"]),
        *("deployments", "pods", "configmaps", "serviceaccounts", "services", "rolebindings"),
        *("endpoints", "pods:exec", f"namespaces/{namespace}"),
    ]
    questions = [f"{verb} {what}" for what in ways_round for verb in ("create", "patch")]
    assert [each for each in questions if can(sandbox, "dev", f"{each} -n {namespace}")] == []


def test_helm_4_waits_in_vain_for_an_expired_exemption_unless_it_waits_as_helm_3_does(
    sandbox, release, tmp_path, request
):
    def helm(*arguments):
        return sandbox.helm(4, *arguments, "--namespace=default")

    exemption = policy("old", mode="Exempt", workloads=["a/b"], expires="2020-01-01T00:00:00Z")
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: policies, version: 1.0.0}")
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates" / "old.yaml").write_text(json.dumps(exemption))
    assert helm("install", "policies", tmp_path).stderr == ""
    request.addfinalizer(partial(helm, "uninstall", "policies"))
    sandbox.wait_for("old", "Ready", "False", "Expired")

    assert "not ready" in helm("upgrade", "policies", tmp_path, "--wait", "--timeout=1s").stderr
    for command in (("upgrade", "policies", tmp_path), ("rollback", "policies", "1")):
        passed = helm(*command, "--wait=legacy")
        assert passed.returncode == 0, passed.stderr


@pytest.mark.usefixtures("installed")
def test_the_pod_is_admitted_under_restricted_pod_security(sandbox):
    namespace = sandbox.namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    sandbox.api.create(ref("ServiceAccount", NAME, namespace))
    spec = sandbox.api.get(ref("Deployment", NAME, NAME))["spec"]["template"]["spec"]
    pod = ref("Pod", NAME, namespace, "v1")

    sandbox.api.create(pod | {"spec": spec}, dryRun="All")
    assert "runAsUser" not in json.dumps(spec)
    with pytest.raises(Refused, match="PodSecurity"):
        sandbox.api.create(pod | {"spec": spec | {"securityContext": {}}}, dryRun="All")


def test_the_operator_rewrites_nothing_that_the_chart_renders(sandbox, release):
    manifest = sandbox.helm(4, "get", "manifest", NAME, "--namespace", NAME).stdout
    listed = sandbox.kubectl(
        "get", "-f", "-", "-o", "json", "--show-managed-fields", stdin=manifest
    )
    written = [
        (obj["kind"], entry.get("subresource"))
        for obj in [*json.loads(listed)["items"], sandbox.api.get(CRD)]
        for entry in obj["metadata"].get("managedFields", ())
        if entry["manager"] == NAME
    ]
    assert written == [("GuardDefaults", "status")]


@pytest.mark.usefixtures("installed")
def test_the_api_server_accepts_a_release_with_every_option_on(sandbox):
    monitor = json.dumps(stand_in("monitoring.coreos.com", "v1", "ServiceMonitor"))
    sandbox.kubectl("apply", "-f", "-", stdin=monitor)
    sandbox.wait_for_crds()

    apply = ("apply", "--server-side", "--field-manager=helm", "--dry-run=server")
    rendered = template(EVERY_OPTION).stdout
    accepted = sandbox.kubectl(*apply, "-f", "-", stdin=rendered)
    assert len(accepted.splitlines()) == len(list(yaml.safe_load_all(rendered)))


def test_the_alerts_and_the_manual_name_the_metrics_that_are_served(sandbox, release):
    sandbox.wait_for("cluster", "Counted", "True")
    served = set(
        re.findall(r"^# TYPE (guard_defaults_\w+)", release.pods[0].get("/metrics")[1], re.M)
    )
    served = {name for name in served if not name.endswith("_created")}
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"`(guard_defaults_\w+)`", manual)) == served

    for query in (*ALERTS.values(), *PANELS.values()):
        names = re.findall(r"(guard_defaults_\w+?)(?:_bucket)?\b", query)
        assert names
        assert set(names) <= served


def test_a_prometheus_that_scrapes_the_operator_fills_the_dashboard_and_alerts(
    sandbox, release, tmp_path, request
):
    api, namespace = sandbox.api, sandbox.namespace()
    # The template has Guard, but the requests still go to a Revision from before the policy.
    request.addfinalizer(partial(api.delete, api.create(service(namespace=namespace))))
    api.create(ref("ServiceAccount", "default", namespace))
    labels = {f"serving.knative.dev/{kind}": "hello" for kind in ("configuration", "service")}
    old = revision(namespace=namespace, labels=labels)
    controller = sandbox.client(CONTROLLER)
    controller.create(owned(old, "Configuration"))
    controller.patch(old, {"metadata": {"annotations": None}})
    route = api.create(ref("Route", "hello", namespace, "serving.knative.dev/v1") | {"spec": {}})
    request.addfinalizer(partial(api.delete, route))
    traffic = [{"revisionName": "hello-00001", "percent": 100}]
    api.replace(route | {"status": {"traffic": traffic}}, "/status")
    tomorrow = f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}"
    exemption = sandbox.set_policy("short", mode="Exempt", workloads=["a/b"], expires=tomorrow)
    request.addfinalizer(partial(api.delete, exemption))
    # One panel shows only what is wrong.
    absent = [[{"groups": ["example.com"], "versions": ["v1"], "kinds": ["Absent"]}]]
    waiting = policy("waiting", templateAnnotations={"a": "b"}, requiredAPIs=absent)
    request.addfinalizer(partial(api.delete, api.create(waiting)))

    def every_panel_has_data():
        sandbox.defaults()
        shown = {title: prometheus.query(query) for title, query in PANELS.items()}
        assert [title for title in shown if not shown[title]] == []
        assert shown["Unguarded, by reason"] == {"old-revision": 1}
        assert shown["Ready replicas"] == {"": 1}
        return shown

    def alerts_are_raised():
        (group,) = prometheus.get("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        raised = {rule["name"]: rule["alerts"] for rule in group["rules"] if rule["alerts"]}
        expected = "PolicyNotReady", "ExemptionExpiring", "WorkloadsUnguarded"
        assert list(raised) == [f"GuardDefaults{name}" for name in expected]
        return [alert["annotations"]["summary"] for (alert,) in raised.values()]

    with Prometheus(tmp_path, release.pods[0].health_port) as prometheus:
        eventually(every_panel_has_data, 30)
        _, expiring, unguarded = eventually(alerts_are_raised, 30)
    assert " in 23h" in expiring
    assert unguarded == "1 workloads serve requests without Guard: old-revision."
    assert namespace not in release.pods[0].get("/metrics")[1], "any pod can read this"


@pytest.mark.parametrize("pods", ["cut off", "down"])
def test_breaking_the_glass_lets_deploys_through_until_the_admin_resumes(sandbox, release, pods):
    violation = {"annotations": {ACTIVATE: "disable"}}
    if pods == "down":
        release.pods.pop().process.stop()
    release.disconnect()
    eventually(lambda: deploys(sandbox) == 500)

    chart_docs.follow(sandbox, "outages.md", "Break glass")
    eventually(lambda: deploys(sandbox) == {})

    if pods == "down":
        release.start_pods()
    release.connect()
    sandbox.wait_for("cluster", "Ready", "False", "Paused")
    assert deploys(sandbox, **violation) == {ACTIVATE: "disable"}

    chart_docs.follow(sandbox, "outages.md", "Resume")
    sandbox.wait_for("cluster", "Ready", "True")
    assert deploys(sandbox) == GUARDED
    assert deploys(sandbox, **violation) == 403


@pytest.fixture
def restored(release):
    yield
    release.upgrade(*ENFORCE, *NO_DRAIN)
    release.pods.pop().process.stop()


@pytest.mark.usefixtures("restored")
def test_an_existing_secret_is_served_and_cannot_be_written(sandbox, release):
    authority = pki.new_authority(3600)
    server = pki.new_server(authority, f"{NAME}.{NAME}.svc", 3600)
    files = {
        "ca.crt": pki.pem_of(authority.chain),
        "tls.crt": pki.pem_of(server.chain),
        "tls.key": server.key_pem,
    }
    data = {name: base64.b64encode(pem).decode() for name, pem in files.items()}
    sandbox.api.create(ref("Secret", "issued", NAME) | {"type": "kubernetes.io/tls", "data": data})

    release.upgrade(*ENFORCE, *NO_DRAIN, "--set", "tls.existingSecret=issued")
    release.pods.pop().process.stop()
    release.start_pods()

    eventually(lambda: deploys(sandbox) == GUARDED)
    for configuration in CONFIGURATIONS:
        client = sandbox.api.get(configuration)["webhooks"][0]["clientConfig"]
        assert client["caBundle"] == data["ca.crt"]
    assert not can(sandbox, ACCOUNT, f"update secrets/issued -n {NAME}")
    assert not can(sandbox, ACCOUNT, f"list secrets/guard-defaults-tls -n {NAME}")
