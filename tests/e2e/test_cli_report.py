"""`report`, and what the commands learn from a cluster."""

import json
import os
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from guard_defaults.cli.times import format_time
from hack.chart import render
from tests.support import chart_docs, guard_service
from tests.support.api import ref
from tests.support.command import run, written
from tests.support.objects import (
    ACTIVATE,
    CONFIGURATION_NAME,
    INTERVAL,
    ON,
    PAUSED,
    ROOT,
    policy,
    revision,
    service,
    values,
)
from tests.support.reporting import LEARNING, commands_in, rows_of, unwrapped
from tests.support.sandbox import stopped
from tests.support.serving import Serving
from tests.support.waiting import eventually

GUARD_API = "guard.security.knative.dev/v1alpha1"
TOKENLESS = {"automountServiceAccountToken": False}
# Shell functions that play guard-service, and shorten each sleep. It stores what it has learned
# two seconds into `kubectl wait`, unless a patch has made it reload the Guardian by then.
GUARD_SERVICE = """
learned='[{"op":"test","path":"/spec/control/learn","value":true},
          {"op":"replace","path":"/spec/samples","value":2}]'
store() {
  command sleep 2
  command kubectl patch guardian api -n shop --field-manager=guard-service --type=json -p "$learned"
}
kubectl() { if [ "$1" = wait ]; then store >/dev/null & fi; command kubectl "$@"; }
sleep() { echo "sleep $1"; command sleep 0.5; }
"""


@pytest.fixture(scope="module")
def operator(sandbox):
    guard_service.set_up_knative(sandbox.api)
    return sandbox.operator()


def notes(team):
    team.serving.catch_up()
    return {name: note for name, (_, note) in rows_of(team.run("report").out).items()}


def follow_advice(team, *names):
    commands = commands_in(team.run("report", *names).out)
    assert commands
    for command in commands:
        if command.startswith("guard-defaults report"):
            follow_advice(team, command.split()[2])
        elif command.startswith("guard-defaults rollout"):
            # It asks first, and there is no terminal here. In this process it starts sooner.
            ran = run(*shlex.split(command.replace("\\\n", ""))[1:], "--yes", cluster=team.cluster)
            assert ran.code == 0, ran
        else:
            chart_docs.run(team.cluster, command)
    team.serving.catch_up()


def test_the_advice_leads_from_no_policy_to_every_revision_guarded(team):
    cluster, api, namespace = team.cluster, team.cluster.api, team.namespace
    api.create(ref("ServiceAccount", "bare", namespace) | TOKENLESS)
    team.deploy("old", "pinned")
    team.deploy("alone", kind="Configuration")
    team.deploy("bare", serviceAccountName="bare")
    team.deploy("was-off", annotations={"guard.knative.dev/enabled": "false"})
    follow_advice(team)
    cluster.wait_for("cluster", "Ready", "True")

    team.deploy("pinned", "was-off", image="example.com/app:2")
    team.pin("pinned", 30)
    team.pin("was-off", 30)
    assert notes(team) == {
        **dict.fromkeys(["configuration/alone", "old", "pinned"], "needs a rollout"),
        "bare": "pods get no token",
        "was-off": "a Revision has its own value",
    }
    revisions = team.serving.revisions()
    follow_advice(team)
    assert rows_of(team.run("report").out) == {
        "configuration/alone": ("no traffic", "-"),
        **dict.fromkeys(["bare", "old", "pinned", "was-off"], ("alerts only", "-")),
    }
    assert team.serving.revisions() == revisions


def test_the_advice_leads_from_audit_to_exit_0_under_enforce(team):
    team.deploy("plain", "relabelled")
    team.deploy("was-off", annotations={ACTIVATE: "disable", INTERVAL: "9s"})
    team.deploy("was-off")
    team.pin("was-off", 30)
    another = {"metadata": {"labels": {"serving.knative.dev/service": "plain"}}}
    team.cluster.api.patch(team.serving.revision("relabelled-00001"), another)
    team.cluster.set_policy(mode="Audit", **ON)
    (switch_to_enforce,) = commands_in(team.run("report", "plain").out)
    chart_docs.run(team.cluster, switch_to_enforce)
    team.cluster.wait_for("cluster", "Ready", "True")

    assert notes(team) == {
        "plain": "needs a rollout",
        "relabelled": "has another's Guardian",
        "was-off": "a Revision has its own value",
    }
    assert team.run("report").code == 1
    follow_advice(team)
    assert set(notes(team).values()) == {"-"}
    assert team.run("report", "--fail-on", "unguarded").code == 0


def test_the_advice_brings_what_only_new_pods_or_a_new_revision_get(team):
    team.cluster.set_policy(**ON)
    team.cluster.api.create(ref("ServiceAccount", "bare", team.namespace) | TOKENLESS)
    team.deploy("a")
    team.deploy("alone", kind="Configuration")
    team.cluster.set_policy(templateAnnotations={"team": "web"}, **ON)
    team.deploy("bare", serviceAccountName="bare")
    assert notes(team) == {
        **dict.fromkeys(["a", "configuration/alone"], "needs a new Revision"),
        "bare": "pods get no token",
    }
    follow_advice(team)
    assert set(notes(team).values()) == {"-"}


def test_the_advice_mends_what_a_plain_rollout_of_the_service_would_skip(team):
    team.serving.idle = {"idle-00001"}
    team.deploy("idle", "other", "front")
    team.deploy("crashing", annotations={INTERVAL: "500ms"})
    team.deploy("crashing")
    team.pin("crashing", 30)
    team.patch("front", {"spec": {"traffic": [{"revisionName": "other-00001", "percent": 100}]}})
    team.cluster.set_policy(guard={"enabled": True, "guardianSyncInterval": "77s"})
    assert "unproven" not in team.run("report").out, "the others' pods will try the values"

    def state_after_advice(name):
        follow_advice(team, name)
        item = team.run("report", name, "-o", "json").by_name[name]
        return item["protection"], item["traffic"]

    for name in ("idle", "crashing", "front"):
        assert state_after_advice(name) == ("guarded", "ok")
    team.cluster.set_policy("free", mode="Exempt", workloads=[f"{team.namespace}/other"])
    team.cluster.set_policy("more", qpoptions={"testgate-activate": "enable"})
    assert state_after_advice("other") == ("guarded", "ok")


def test_an_edit_of_the_namespaces_guardian_counts_from_guard_services_start(team):
    api = team.cluster.api
    team.cluster.set_policy(**ON)
    team.deploy("a")
    name = f"ns-{team.namespace}"
    created = api.create(ref("Guardian", name, team.namespace, GUARD_API) | {"spec": LEARNING})
    eventually(lambda: format_time(datetime.now(UTC)) > created["metadata"]["creationTimestamp"])
    api.patch(created, {"spec": {"control": {"block": True, "learn": False}}})

    def detail():
        return team.run("report", "-o", "json").by_name["a"]["detail"]

    assert detail() == "will block after a restart"
    api.apply(ref("ServiceAccount", "default", "knative-serving"))
    pod = ref("Pod", "guard-service-1", "knative-serving")
    pod["metadata"]["labels"] = {"app": "guard-service"}
    api.create(pod | {"spec": {"containers": [{"name": "a", "image": "example.com/a"}]}})
    started = json.dumps(
        {"status": {"startTime": format_time(datetime.now(UTC) + timedelta(0, 2))}}
    )
    target = "pod", "guard-service-1", "-n", "knative-serving", "--subresource=status"
    team.cluster.kubectl("patch", *target, "-p", started)
    assert detail().startswith(f"will block: {team.namespace}/a blocks from")


def test_the_recipe_for_blocking_does_its_own_waiting(cluster):
    api, interval = cluster.api, timedelta(seconds=3)
    api.create(ref("Namespace", "shop"))
    cluster.set_policy(guard={"enabled": True, "guardianSyncInterval": f"{interval.seconds}s"})
    with Serving(cluster, "shop") as serving:
        serving.deploy(service("api", "shop"))
    guardian = ref("Guardian", "api", "shop", GUARD_API)
    api.create(guardian | {"spec": LEARNING | {"samples": 1}}, fieldManager="guard-service")

    def report():
        return run("report", "shop/api", cluster=cluster).out.splitlines()[0]

    chart_docs.follow(cluster, "blocking.md", "Learn")
    assert report() == "Service shop/api: alerts only"
    ran = chart_docs.run(cluster, GUARD_SERVICE + chart_docs.commands("blocking.md", "Block"))
    ended, stored = datetime.now(UTC), api.get(guardian)

    assert stored["spec"]["samples"] == 2, "what guard-service had in memory was lost"
    times = {entry["manager"]: entry["time"] for entry in stored["metadata"]["managedFields"]}
    assert ended - datetime.fromisoformat(times["kubectl-patch"]) > interval
    waits = r"(Service shop/api: will block\nsleep 10\n)*sleep 100\nService shop/api: blocks\n"
    assert re.search(f"patched\n{waits}", ran.stdout), ran.stdout
    chart_docs.follow(cluster, "blocking.md", "Go back")
    assert report() == "Service shop/api: alerts only"


def test_a_workload_can_be_named_as_it_is_printed(team):
    cluster, other = team.cluster, team.cluster.namespace()
    for name in ("a", "b"):
        cluster.api.create(service(name, other))
        cluster.api.create(service(name, team.namespace, kind="Configuration"))
    printed = f"{other}/a", f"{team.namespace}/configuration/b"
    items = run("report", *printed, "-o", "json", cluster=cluster).json["items"]
    assert {(item["namespace"], item["name"]) for item in items} == {
        (other, "a"),
        (team.namespace, "b"),
    }
    assert run("rollout", *printed, "--dry-run", cluster=cluster).code == 0


def test_report_shows_progress_on_a_terminal_and_keeps_it_out_of_the_result(team):
    team.deploy("a")
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "guard_defaults", "report", "-n", team.namespace, "-o", "json"]
    env = team.cluster.env | {"TERM": "xterm"}
    ran = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=theirs, timeout=60)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert b"Reading" in terminal.read(4096)
    assert len(json.loads(ran.stdout)["items"]) == 1


def test_a_saved_report_names_its_cluster(team):
    cluster = team.cluster
    assert team.run("report", "-o", "json").json["cluster"] == {
        "context": cluster.kubectl("config", "current-context").strip(),
        "server": cluster.kubectl("config", "view", "-o", "jsonpath={..server}"),
        "uid": cluster.api.get(ref("Namespace", "kube-system"))["metadata"]["uid"],
    }


def test_report_says_what_is_missing_as_the_operator_is_taken_away(team, operator, tmp_path):
    api = team.cluster.api
    team.deploy("a")
    team.cluster.set_policy(**ON)
    rule = {"apiGroups": ["", "serving.knative.dev"], "resources": ["*"], "verbs": ["get", "list"]}
    member = team.member([rule])
    lease = ref("Lease", "guard-defaults", "guard-defaults")

    def warnings(*flags):
        ran = team.run("report", "-o", "json", *flags)
        assert ran.code == 0, ran.err
        return unwrapped(ran.err)

    assert warnings() == ""
    with stopped(operator):
        crashed = {"holderIdentity": "crashed", "renewTime": "2020-01-02T03:04:05.000000Z"}
        api.patch(lease, {"spec": crashed})
        assert "has not been renewed since 2020-01-02T03:04:05Z" in warnings()
        assert "has not been renewed since 2020-01-02T03:04:05Z" in warnings("--as", member)
        api.delete(lease)
        assert "its Lease in namespace guard-defaults is gone" in warnings()
        api.delete(ref("MutatingWebhookConfiguration", CONFIGURATION_NAME))
        assert "seems to be uninstalled" in warnings()
        assert "seems to be uninstalled" in warnings("--as", member)

        team.cluster.kubectl("delete", "-f", ROOT / "crds")
        eventually(lambda: "is guard-defaults installed?" in team.run("report").err)
        assert team.run("report").code == 2
        file = written(tmp_path / "proposal.yaml", policy(**ON))
        proposed = team.run("report", "--policies", file, "-o", "json")
        assert (proposed.code, proposed.by_name["a"]["state"]) == (0, "outdated")
        team.cluster.kubectl("create", "-f", ROOT / "crds")
    # Leave the operator registered again.
    team.cluster.set_policy(priority=1, **ON)


def test_the_advice_guards_a_revision_that_only_a_route_keeps(team):
    api, namespace = team.cluster.api, team.namespace
    team.deploy("running")
    api.create(revision("a-00001", namespace))
    traffic = [{"revisionName": "a-00001", "percent": 100}]
    team.serving.deploy(ref("Route", "r", namespace) | {"spec": {"traffic": traffic}})
    team.cluster.set_policy(**ON)
    assert notes(team)["revision/a-00001"] == "needs a rollout"
    follow_advice(team)
    shown = team.run("report", "a-00001").out
    assert shown.startswith(f"Revision {namespace}/a-00001: alerts only")


def test_report_shows_a_proposal_across_the_cluster_and_leaves_excluded_namespaces(team, tmp_path):
    team.deploy("a", labels={"tried": "yes"})
    team.deploy("b", labels={"tried": "yes"}, annotations={ACTIVATE: "disable"})
    excluded = team.cluster.api.create(service("c", "kube-system", labels={"tried": "yes"}))
    file = written(tmp_path / "proposal.yaml", policy(mode="Enforce", **ON))
    ran = run("report", "--policies", file, "-l", "tried", "-o", "json", cluster=team.cluster)
    team.cluster.api.delete(excluded)
    found = {n: (i["presentState"], i["state"], i["affected"]) for n, i in ran.by_name.items()}
    assert ran.code == 1
    assert found == {
        "a": ("unmatched", "outdated", True),
        "b": ("unmatched", "violating", True),
        "c": ("unmatched", "unmatched", False),
    }
    assert team.cluster.api.list("GuardDefaults") == []


def test_a_developer_is_told_each_right_and_the_printed_command_grants_it(team, tmp_path):
    cluster, user = team.cluster, "https://id.example.com/o'neil"
    team.deploy("a")
    file = written(tmp_path / "a.yaml", service("a", team.namespace))
    for command in (["report"], ["rollout", "--dry-run"], ["preview", "-f", file]):
        code, _, err = team.run(*command, "--as", user)
        assert code == 2
        assert f"{user} may not list guarddefaults.guard.security.knative.dev. An admin" in err

    # No controller runs here that would fill Kubernetes' role `view` from Knative's and its own.
    rule = {"apiGroups": ["", "serving.knative.dev"], "resources": ["*"], "verbs": ["get", "list"]}
    cluster.api.patch(ref("ClusterRole", "view"), {"rules": [rule]})
    cluster.api.apply(render()["ClusterRole/guard-defaults-view"])
    for lacking in ("list guarddefaults", f"get namespaces in namespace {team.namespace}"):
        eventually(lambda: f"may not {lacking}" in team.run("report", "--as", user).err)  # noqa: B023
        chart_docs.run(cluster, team.run("report", "--as", user).err.rpartition("with: ")[2])
    eventually(lambda: team.run("report", "--as", user).code == 0)
    everywhere = run("report", "-A", "--as", user, cluster=cluster)
    assert "across the cluster. Name your own namespaces with -n" in everywhere.err


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["-n", "nowhere"], 'there is no namespace "nowhere"'),
        (["nowhere/a"], 'there is no namespace "nowhere"'),
        (["default/a", "-n", "kube-public"], "no Service default/a in namespace kube-public"),
        (["-n", "default", "-A"], "either -n or -A"),
        (["-l", "a in"], "unable to parse requirement"),
        (["--context", "nowhere"], "nowhere"),
    ],
)
def test_a_wrong_scope_is_one_line_and_exit_2(cluster, flags, says):
    code, out, err = run("report", *flags, cluster=cluster)
    assert (code, out, err.count("\n")) == (2, "", 1), err
    assert says in err


def test_an_inactive_policy_counts_for_nothing_and_is_named(team):
    team.deploy("a")
    needs = [[{"groups": ["example.com"], "versions": ["v1"], "kinds": ["Absent"]}]]
    team.cluster.api.create(policy(requiredAPIs=needs, **ON))
    says = "policy cluster is inactive until the cluster serves Absent in example.com/v1"
    ran = team.run("report", "-o", "json")
    assert ran.by_name["a"]["state"] == "unmatched"
    assert ran.err == f"warning: {says}\n"
    assert says in run("preview", "-f", "-", stdin=[service()], cluster=team.cluster).out


@pytest.mark.parametrize(
    ("selector", "excluded"),
    [
        ({}, set()),
        ({"matchExpressions": [{"key": "managed", "operator": "DoesNotExist"}]}, {"managed"}),
    ],
)
def test_the_excluded_namespaces_are_those_of_the_registration(cluster, selector, excluded):
    places = {"managed": cluster.namespace({"managed": "yes"}), "system": "kube-system"}
    cluster.set_policy(**ON)
    configuration = ref("MutatingWebhookConfiguration", CONFIGURATION_NAME)
    cluster.api.patch(configuration, {"metadata": {"annotations": {PAUSED: "true"}}})
    try:
        stored = cluster.api.get(configuration)
        entries = [entry | {"namespaceSelector": selector} for entry in stored["webhooks"]]
        cluster.api.patch(configuration, {"webhooks": entries})
        given = [service(name, place) for name, place in places.items()]
        printed = run("preview", "-f", "-", "-o", "json", stdin=given, cluster=cluster).json
    finally:
        cluster.api.patch(configuration, {"metadata": {"annotations": {PAUSED: None}}})
    assert {each["metadata"]["name"] for each in printed["items"] if not values(each)} == excluded
