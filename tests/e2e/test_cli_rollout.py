"""`rollout`, with models of Knative's webhook and controller."""

import contextlib
import json
import os
import signal
from unittest import mock

import pytest

from guard_defaults.connection.client import ApiError, Cluster
from tests.support import knative
from tests.support.api import Refused, attempt, ref
from tests.support.command import run, unwrapped
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    INTERVAL,
    ON,
    conditions,
    owned,
    policy,
    service,
    values,
)
from tests.support.pods import Pods
from tests.support.sandbox import stopped
from tests.support.serving import Serving
from tests.support.team import Team, results_in
from tests.support.waiting import eventually

TOKEN = "automountServiceAccountToken"
OPT_OUT = {ACTIVATE: "disable"}
QUICKLY = "--timeout=1s"


@pytest.fixture(scope="module", autouse=True)
def knative_webhook(sandbox, operator):
    with knative.webhook(sandbox):
        yield


def warnings(ran):
    return {name: [w["reason"] for w in item["warnings"]] for name, item in ran.by_name.items()}


def generations(team):
    return {
        (kind, obj["metadata"]["name"]): obj["metadata"]["generation"]
        for kind in ("Service", "Configuration", "Route", "Revision")
        for obj in team.cluster.api.list(kind, team.namespace)
    }


def send_traffic(team, name, revision):
    team.patch(name, {"spec": {"traffic": [{"revisionName": revision, "percent": 100}]}})


@contextlib.contextmanager
def after_lists_of_deployments(count, action):
    """Do something once the command has read Deployments this often. Gives the paths it lists."""
    paths, real = [], Cluster.items

    def items(cluster, path, query=None):
        paths.append(path)
        if path.endswith("/deployments") and paths.count(path) == count + 1:
            action()
        return real(cluster, path, query)

    with mock.patch.object(Cluster, "items", items):
        yield paths


def test_one_rollout_guards_every_reachable_revision_and_makes_none(cluster):
    # The label keeps what the other tests have left in the cluster out of `-A` and of the counts.
    namespace, mine = cluster.namespace(), {"rolled": "everywhere"}

    def deploy(name, **fields):
        return serving.deploy(service(name, namespace, labels=mine, **fields))

    def route(name, *traffic):
        cluster.api.patch(ref("Service", name, namespace), {"spec": {"traffic": traffic}})

    with Serving(cluster, namespace) as serving:
        for name in ("by-tag", "pinned", "split", "tagged"):
            deploy(name)
        for name in ("pinned", "split", "tagged"):
            deploy(name, image="example.com/app:2")
        latest = {"latestRevision": True}
        route("pinned", {"revisionName": "pinned-00001", "percent": 100})
        route("split", {"revisionName": "split-00001", "percent": 50}, latest | {"percent": 50})
        route("tagged", {"revisionName": "tagged-00001", "tag": "old"}, latest | {"percent": 100})
        deploy("named", revision="named-blue")
        deploy("opted-out", annotations=OPT_OUT)
        deploy("alone", kind="Configuration")
        to_alone = {"traffic": [{"configurationName": "alone", "percent": 100}]}
        serving.deploy(ref("Route", "front", namespace) | {"spec": to_alone})
        serving.deploy(owned(service("child", namespace, labels=mine), "InferenceService"))
        cluster.api.apply(service("terraformed", namespace, labels=mine), manager="Terraform")
        serving.idle = {"by-tag-00001"}
        serving.catch_up()
        cluster.set_policy(objectSelector={"matchLabels": mine}, **ON)
        team = Team(cluster, namespace, serving)
        before = generations(team)

        ran = run("rollout", "-A", "-l", "rolled", "--yes", cluster=cluster)
        assert ran.code == 0, ran
        assert "The pods of 9 Revisions will be replaced:" in ran.out
        assert ran.out.endswith("\n10 ready.\n")
        serving.catch_up()
        assert generations(team) == before
        guarded = {name for name in serving.revisions() if team.values(name) == GUARDED}
        assert set(serving.revisions()) - guarded == {"opted-out-00001", "pinned-00002"}
        assert team.rollout() == (0, {})
        states = {item["state"] for item in team.run("report", "-o", "json").json["items"]}
        assert states == {"current", "overridden"}

        def coverage():
            return cluster.api.get(ref("GuardDefaults", "cluster"))["status"].get("coverage", {})

        eventually(lambda: (coverage().get("outdated"), coverage().get("current")) == (0, 8))


def test_the_same_file_again_and_the_next_deploy_behave_as_without_it(team):
    def apply(**fields):
        manifest = service("a", team.namespace, **fields)
        team.cluster.kubectl("apply", "-f", "-", stdin=json.dumps(manifest))
        return team.serving.settled("a")

    apply()
    team.cluster.set_policy(**ON)
    assert team.rollout() == (0, {"a-00001": "ready"})
    assert (values(apply()), team.serving.revisions()) == ({}, ["a-00001"])
    assert team.values("a-00001") == GUARDED
    assert values(apply(image="example.com/app:2")) == team.values("a-00002") == GUARDED


def test_a_value_that_crashes_stops_at_the_first_batch_and_is_taken_back(team):
    team.deploy("asleep", "b", "c", "d")
    team.serving.idle = {"asleep-00001"}
    team.serving.catch_up()
    team.pods_with_guard(Pods.CRASH)
    team.cluster.set_policy(mode="Enforce", **ON)
    untouched = [team.serving.revision(name) for name in ("asleep-00001", "d-00001")]
    annotations = team.serving.revision("b-00001")["metadata"]["annotations"]

    ran = team.run("rollout", "--yes", "--batch=2", QUICKLY)
    assert (ran.code, ran.line("not started")) == (1, "2 failed, 2 not started.")
    assert ran.line("b-00001 failed").endswith("; it has its annotations back")
    assert "go on with --max-failures 3" in unwrapped(ran.out)
    assert team.serving.revision("b-00001")["metadata"]["annotations"] == annotations
    assert [team.serving.revision(name) for name in ("asleep-00001", "d-00001")] == untouched

    failed = dict.fromkeys(["b-00001", "c-00001", "d-00001"], "failed timeout")
    asleep = {"asleep-00001": "skipped unproven"}
    assert team.rollout("--max-failures=9", QUICKLY) == (1, failed | asleep)
    assert team.serving.revision("asleep-00001") == untouched[0]


@pytest.mark.parametrize("fate", [Pods.REPLICA_FAILURE, Pods.DEADLINE_EXCEEDED])
def test_a_deployment_that_gives_up_fails_at_once_and_its_values_go_back(team, fate):
    team.cluster.set_policy(guard={"podMonitorInterval": "2s"})
    team.deploy("a", "b")
    before = team.serving.revision("a-00001")["metadata"]["annotations"]
    team.cluster.set_policy(guard={"enabled": True, "podMonitorInterval": "3s"})
    team.pods_with_guard(fate, "a-00001")
    found = team.rollout("--batch=1", "--max-failures=2")
    assert found == (1, {"a-00001": "failed revision-failed", "b-00001": "ready"})
    assert team.serving.revision("a-00001")["metadata"]["annotations"] == before


def test_a_revision_that_cannot_be_restored_says_so(team):
    team.deploy("a")
    team.cluster.set_policy(**ON)
    team.pods_with_guard(Pods.REPLICA_FAILURE)
    with contextlib.ExitStack() as stack:
        no_answer = mock.patch.object(Cluster, "patch", side_effect=ApiError(0, "no answer"))
        with after_lists_of_deployments(1, lambda: stack.enter_context(no_answer)):
            found = team.rollout()
    assert found == (1, {"a-00001": "failed revision-failed not-restored"})
    assert team.values("a-00001") == GUARDED


def test_a_pod_that_is_unschedulable_for_a_while_is_no_failure(team):
    team.deploy("a")
    team.cluster.set_policy(**ON)
    team.pods_with_guard(Pods.UNSCHEDULABLE)
    with after_lists_of_deployments(5, lambda: team.pods_with_guard(Pods.RUN)):
        assert team.rollout() == (0, {"a-00001": "ready"})


def test_a_revision_that_is_scaled_to_zero_while_its_new_pods_crash_is_taken_back(team):
    team.deploy("a")
    team.cluster.set_policy(qpoptions={"guard-activate": "enable", "guard-config-podname": "crash"})
    team.pods_with_guard(Pods.CRASH)
    with after_lists_of_deployments(4, lambda: team.serving.idle.add("a-00001")):
        assert team.rollout() == (0, {"a-00001": "skipped unproven"})
    assert team.values("a-00001") == {}


def test_a_batch_is_waited_for_with_one_list(team):
    team.deploy(*"abcdef")
    team.cluster.set_policy(**ON)
    # The first list comes before the writes.
    with after_lists_of_deployments(1, team.serving.catch_up) as paths:
        assert team.rollout("--batch=6")[0] == 0
    assert sum(path.endswith("/deployments") for path in paths) == 2


def test_a_revision_with_no_pods_waits_for_proof_from_any_namespace_or_for_the_flag(team):
    elsewhere, own = team.cluster.namespace(), {"guard-config-podname": team.namespace}
    team.deploy("a", "b")
    team.serving.idle = {"a-00001", "b-00001"}
    team.serving.catch_up()
    with Serving(team.cluster, elsewhere) as serving:
        serving.deploy(service("c", elsewhere))
        team.cluster.set_policy(qpoptions=own, **ON)
        ran = team.run("rollout", "--yes")
        assert "to go ahead, add --include unproven" in ran.entry("2 skipped:")
        assert team.rollout("a", "--include=unproven") == (0, {"a-00001": "ready"})
        assert team.rollout() == (0, {"b-00001": "skipped unproven"})
        assert run("rollout", f"{elsewhere}/c", "--yes", cluster=team.cluster).code == 0
        assert team.rollout() == (0, {"b-00001": "ready"})


def test_a_later_run_reports_what_an_interrupted_one_left_and_goes_on_from_there(team):
    team.deploy("a", "b")
    team.cluster.set_policy(**ON)
    team.pods_with_guard(Pods.CRASH)
    with team.start("--yes", "--batch=1") as process:
        try:
            eventually(lambda: team.values("a-00001"))
        finally:
            process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (130, "")
    assert "Run the same command again" in out

    ran = team.run("rollout", "--yes", "-o", "json", QUICKLY)
    assert (ran.code, results_in(ran.out)) == (
        1,
        {"a-00001": "failed timeout", "b-00001": "planned"},
    )
    assert "A failed Revision still has its new values" in unwrapped(ran.err)
    reported = team.run("report", "a", "--fail-on=unguarded", "-o", "json")
    assert (reported.code, reported.by_name["a"]["unguardedBecause"]) == (1, ["failing"])
    # The old pod goes as well, and the one that crashes is all there is.
    for idle in ({"a-00001"}, set()):
        team.serving.idle = idle
        team.serving.catch_up()
    assert team.rollout("a", QUICKLY) == (1, {"a-00001": "failed timeout"})
    with after_lists_of_deployments(1, lambda: team.pods_with_guard(Pods.RUN)):
        assert team.rollout() == (0, {"a-00001": "ready", "b-00001": "ready"})


def test_a_teams_broken_revision_stops_nobody(team):
    team.cluster.set_policy(**ON)
    team.serving.pods = lambda r: (
        Pods.DEADLINE_EXCEEDED if "broken" in r["metadata"]["name"] else Pods.RUN
    )
    team.deploy("broken-with-guard")
    team.cluster.delete_policies()
    team.deploy("broken", "sound")
    team.deploy("full", annotations={"filler": "x" * (256 * 1024 - 200)})
    team.cluster.set_policy(**ON)
    skipped = {"broken-00001": "skipped unready", "full-00001": "skipped violating"}
    assert team.rollout("--batch=1") == (0, skipped | {"sound-00001": "ready"})


def test_without_waiting_a_later_run_tells_how_it_went(team):
    team.deploy("a")
    team.cluster.set_policy(**ON)
    with team.serving.paused():
        assert team.rollout("--no-wait") == (0, {"a-00001": "requested"})
        ran = team.run("rollout", QUICKLY)
    assert ran.code == 1
    assert "Knative has not passed the values to its Deployment" in ran.line("a-00001 failed")


def test_a_later_run_also_reports_old_pods_that_an_earlier_one_meant_to_switch_off(team):
    team.cluster.set_policy(**ON)
    team.deploy("a")
    team.cluster.delete_policies()
    team.serving.pods = lambda revision: Pods.REPLICA_FAILURE
    assert team.rollout("--include=switch-off", "--no-wait") == (0, {"a-00001": "requested"})
    assert team.rollout() == (1, {"a-00001": "failed revision-failed"})


def test_going_back_is_the_same_command_but_must_be_asked_for(team):
    team.deploy("other", labels={"other": "yes"})
    team.cluster.set_policy("bad", **ON)
    team.deploy("a")
    selector = {"matchLabels": {"other": "yes"}}
    team.cluster.set_policy("good", objectSelector=selector, guard={"podMonitorInterval": "2s"})
    team.cluster.delete_policies("bad")
    assert 'there is no policy "bda"' in team.run("rollout", "--from-policy", "bda").err
    assert team.rollout("--from-policy=bad") == (0, {"a-00001": "skipped switch-off"})
    assert team.values("a-00001") == GUARDED
    assert team.rollout("--from-policy=bad", "--include=switch-off") == (0, {"a-00001": "ready"})
    assert team.values("a-00001") == team.values("other-00001") == {}
    assert values(team.get("a")) == GUARDED


def test_under_enforce_a_team_can_roll_back_to_any_revision_that_did_not_opt_out(team):
    team.deploy("a")
    team.deploy("a", annotations=OPT_OUT)
    team.deploy("a", image="example.com/app:3")
    team.cluster.set_policy(mode="Enforce", **ON)
    assert isinstance(attempt(send_traffic, team, "a", "a-00001"), Refused)
    ran = team.run("rollout", "--yes", "--batch=1")
    done = [line.split()[0] for line in ran.out.splitlines() if " ready" in line and "/" in line]
    assert done == [f"{team.namespace}/a-00003", f"{team.namespace}/a-00001"]
    eventually(lambda: not isinstance(attempt(send_traffic, team, "a", "a-00001"), Refused))
    assert team.values("a-00001") == GUARDED
    assert isinstance(attempt(send_traffic, team, "a", "a-00002"), Refused)


def test_a_revision_on_which_guard_cannot_work_is_skipped_until_it_can(team):
    api = team.cluster.api
    account = api.create(ref("ServiceAccount", "bare", team.namespace) | {TOKEN: False})
    team.deploy("account", serviceAccountName="bare")
    team.deploy("own", **{TOKEN: False})
    team.deploy("panics", annotations={INTERVAL: "500ms"})
    team.cluster.set_policy(**ON)
    always = {"own-00001": "skipped no-token", "panics-00001": "skipped violating"}
    assert team.rollout() == (0, always | {"account-00001": "skipped no-token"})
    api.patch(account, {TOKEN: True})
    assert team.rollout() == (0, always | {"account-00001": "ready"})


def test_the_plan_names_the_cluster_and_shows_unmet_prerequisites_as_they_are_stored(team):
    api = team.cluster.api
    team.deploy("a")
    api.apply(ref("Namespace", "knative-serving"))
    features = api.create(ref("ConfigMap", "config-features", "knative-serving"))
    try:
        team.cluster.set_policy(**ON)
        stored = team.cluster.wait_for("cluster", "PrerequisitesMet", "False")
        ran = team.run("rollout", "--dry-run", "-o", "json")
    finally:
        api.delete(features)
    assert (warnings(ran), team.values("a-00001")) == ({"a": ["prerequisites"]}, {})
    assert conditions(stored)["PrerequisitesMet"]["message"] in unwrapped(ran.err)
    context = team.cluster.kubectl("config", "current-context").strip()
    server = team.cluster.kubectl("config", "view", "-o", "jsonpath={..server}")
    assert ran.err.startswith(f"Context {context}, server {server}\n")


def test_the_rights_that_the_user_lacks_are_named_before_anything_is_asked(team):
    def grant(*rules):
        team.cluster.api.patch(ref("ClusterRole", user), {"rules": [namespaces, *rules]})

    def refusal():
        return team.run("rollout", "--as", user).err.rpartition("you lack: ")[2].partition(";")[0]

    team.deploy("a")
    team.cluster.set_policy(mode="Enforce", **ON)
    namespaces = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}
    serving = {"apiGroups": ["serving.knative.dev"], "resources": ["*"], "verbs": ["get", "list"]}
    pods = {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["list"]}
    user = team.member([namespaces, serving])
    patch = f"patch revisions.serving.knative.dev in {team.namespace}"
    assert refusal() == f"list deployments.apps in {team.namespace}, {patch}"
    grant(serving, pods)
    update = "update guarddefaults.guard.security.knative.dev cluster-wide"
    eventually(lambda: refusal() == f"{patch}, {update}")
    dry_run = team.run("rollout", "--dry-run", "--as", user)
    assert (dry_run.code, patch in unwrapped(dry_run.err)) == (0, True)

    grant(serving | {"verbs": ["get", "list", "patch"]}, pods)
    team.cluster.set_policy(**ON)
    ran = team.run("rollout", "--yes", "-o", "json", "--as", user)
    assert (ran.code, results_in(ran.out)) == (0, {"a-00001": "ready"})
    assert "token-unknown" in warnings(ran)["a"]


def test_it_asks_first_and_leaves_alone_what_changes_meanwhile(team):
    def meanwhile():
        for name, annotations in [("edited-00001", OPT_OUT), ("noted-00001", {"note": "mine"})]:
            revision = team.serving.revision(name)
            team.cluster.api.patch(revision, {"metadata": {"annotations": annotations}})

    team.deploy("edited", "noted")
    team.cluster.set_policy(**ON)
    names = ["edited-00001", "noted-00001"]
    assert "there is no terminal to ask on" in team.run("rollout").err
    assert team.answer("") == dict.fromkeys(names, "planned")
    found = team.answer("yes", lambda: team.cluster.set_policy(priority=1, **ON))
    assert found == dict.fromkeys(names, "skipped changed")
    assert team.answer("y", meanwhile) == {names[0]: "skipped changed", names[1]: "ready"}
    assert [team.values(name) for name in names] == [OPT_OUT, GUARDED | {"note": "mine"}]


def test_a_terminal_shows_what_the_rollout_waits_for(team):
    team.deploy("a")
    team.cluster.set_policy(**ON)
    ours, theirs = os.openpty()
    with team.start("--yes", stdout=theirs) as process:
        os.close(theirs)
        shown = b""
        # Linux reports the end of a terminal's output as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert f"waiting for {team.namespace}/a-00001".encode() in shown


def test_it_works_with_the_operator_down_and_waits_for_one_that_is_starting(team, operator):
    team.deploy("a", "b")
    team.cluster.set_policy(mode="Enforce", **ON)
    with stopped(operator):
        ran = team.run("rollout", "a", "--yes")
        assert (ran.code, team.values("a-00001")) == (0, GUARDED)
        assert "the operator is not running" in ran.err
        team.cluster.api.create(policy("new", guard={"podMonitorInterval": "2s"}))
        assert "policy new is not Ready" in team.run("rollout", "--dry-run", QUICKLY).err
        process = team.start("b", "--yes")
        assert process.stderr.readline() == "Waiting for the operator to take up policy new.\n"
    _, err = process.communicate(timeout=90)
    assert (process.returncode, err) == (0, "")
    assert team.values("b-00001") == GUARDED | {INTERVAL: "2s"}


@pytest.mark.parametrize("command", [["report"], ["rollout", "--dry-run"]])
def test_a_command_is_aimed_by_namespaces_their_labels_and_names(cluster, command):
    wave = f"wave-{command[0]}"
    a, b, c = (cluster.namespace(labels) for labels in ({wave: "1"}, {wave: "1"}, {}))
    for namespace, names in [(a, "xy"), (b, "x"), (c, "x")]:
        with Serving(cluster, namespace) as serving:
            for name in names:
                serving.deploy(service(name, namespace))
    cluster.set_policy(**ON)

    def ran(*flags):
        return run(*command, "-o", "json", *flags, cluster=cluster)

    def found(*flags):
        return sorted((item["namespace"], item["name"]) for item in ran(*flags).json["items"])

    both = sorted([(a, "x"), (a, "y"), (b, "x")])
    assert found("-n", f"{a},{b},{a}") == found("--namespace-selector", f"{wave}=1") == both
    assert found("--namespace-selector", f"{wave}=2") == []
    assert found("-n", f"{a},{c}", "y") == found(f"{a}/y") == [(a, "y")]
    assert found("-n", a, "-n", b) == [(b, "x")]
    assert f"only the last -n counts ({b}); for all, give -n {a},{b}" in ran("-n", a, "-n", b).err
    for flags, message in [
        (["-n", a, "x", "z"], f"there is no Service z in namespace {a}"),
        (["-n", f"{a},nowhere"], 'there is no namespace "nowhere"'),
        (["-n", a, "--namespace-selector", wave], "not both"),
    ]:
        code, out, err = ran(*flags)
        assert (code, out) == (2, ""), err
        assert message in err
