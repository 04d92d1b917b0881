"""`preview`, `validate` and the reader, held to the real API server and kubectl."""

import json
import subprocess

import pytest
import yaml

from tests.support.api import Refused, ref
from tests.support.command import run, unwrapped, written
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    INTERVAL,
    ON,
    annotations,
    owned,
    policy,
    revision,
    service,
)
from tests.support.specs import EXAMPLES

OFF = {ACTIVATE: "disable"}
KNATIVE_EDIT = ["get", "list", "watch", "create", "update", "patch", "delete"]
UNSERVED = [[{"groups": ["example.com"], "versions": ["v1"], "kinds": ["Absent"]}]]


def edited(obj, part, **fields):
    return obj | {part: obj[part] | fields}


EXEMPT = policy("a", mode="Exempt", workloads=["a/b"])
ENVELOPES = {
    "no name": EXEMPT | {"metadata": {}},
    "a generated name": EXEMPT | {"metadata": {"generateName": "a-"}},
    "no spec": {key: value for key, value in EXEMPT.items() if key != "spec"},
    "an unknown field": EXEMPT | {"mode": "Audit"},
    "an unknown field in the status": EXEMPT | {"status": {"conditions": [{"a": "b"}]}},
    "another version": EXEMPT | {"apiVersion": "guard.security.knative.dev/v1"},
    "the singular": EXEMPT | {"kind": "GuardDefault"},
    **{
        f"metadata {fields}"[:60]: edited(EXEMPT, "metadata", **fields)
        for fields in [
            *({"name": name} for name in ("A", "a_b", "a.b", "a..b", "a" * 253, "b" * 254, 1)),
            {"label": {}},
            {"labels": {"a": "b c"}},
            {"labels": {"A.b/c": ""}},
            {"labels": {"a.b/C": ""}},
            {"labels": {"a": True}},
            {"annotations": {"A.b/c": "d e"}},
            {"annotations": {"a b": ""}},
            {"annotations": {"a": "b" * 256 * 1024}},
            {"creationTimestamp": None},
        ]
    },
}

WORDS = [
    *("y", "N", "yes", "On", "oN", "off", "~", "null", "Null", "=", "<<", "'on'", '"1"'),
    *("010", "08", "0o17", "0x1F", "0b11", "-0x1", "1_000", "_1", "+1", "9223372036854775807"),
    *("1:30", "1e3", "1.0", ".5", "5.", "1e999", "._5", "1.2.3", "2s"),
    *("2024-01-02", "2024-01-02T03:04:05Z"),
]


def preview(cluster, manifest, *flags):
    return run("preview", "-f", "-", *flags, stdin=[manifest], cluster=cluster)


def apply(cluster, manifest, *flags):
    return cluster.run_kubectl("apply", "-o", "json", "-f", "-", *flags, stdin=json.dumps(manifest))


def assert_preview_comes_true(cluster, manifest, *flags):
    """Deploy the manifest with these flags of kubectl's. Returns the preview in words."""
    before = cluster.api.get(manifest)
    explained, printed = preview(cluster, manifest), preview(cluster, manifest, "-o", "json")
    assert cluster.api.get(manifest) == before
    real = apply(cluster, manifest, *flags)
    assert explained.code == printed.code == real.returncode, explained.out + real.stderr
    assert "hook" not in explained.out
    if real.returncode == 0:
        assert annotations(printed.json) == annotations(json.loads(real.stdout))
        assert printed.json["spec"]["template"].keys() <= {"metadata", "spec"}
    return explained


def test_a_file_from_which_an_opt_out_was_removed_is_not_refused(cluster, namespace):
    own = OFF | {"note": "no policy reads this"}
    stored = service("app", namespace, annotations=own, labels={"tier": "web", "team": "a"})
    assert apply(cluster, stored, "--server-side").returncode == 0
    cluster.set_policy(mode="Enforce", **ON)
    cluster.set_policy("web", mode="Audit", objectSelector={"matchLabels": {"tier": "web"}}, **ON)

    refused = assert_preview_comes_true(
        cluster,
        service("app", namespace, annotations=own, image="b"),
        "--server-side",
        "--dry-run=server",
    )
    assert refused.code == 1
    assert "this write is a deploy" not in unwrapped(refused.out)
    ran = assert_preview_comes_true(cluster, service("app", namespace), "--server-side")
    assert ran.entry("(<stdin>:1)").endswith("would be deployed")
    assert ran.entry("warning").startswith(
        f'warning: the stored Service has {ACTIVATE}: "disable", the label tier: "web", which the '
        "file does not name"
    )


def test_a_stored_field_that_withholds_the_token_is_named_if_the_file_lacks_it(cluster, namespace):
    cluster.api.create(service("app", namespace, automountServiceAccountToken=False))
    cluster.set_policy(mode="Enforce", **ON)
    ran = run("preview", "-f", "-", stdin=[service("app", namespace)], cluster=cluster)
    assert "has automountServiceAccountToken: false, which the file" in unwrapped(ran.out)


def test_an_unchanged_file_or_export_is_shown_what_its_next_deploy_gets(cluster, namespace):
    cluster.set_policy(guard={"podMonitorInterval": "2s"})
    manifest = service("app", namespace)
    export = cluster.api.create(manifest)
    cluster.set_policy(guard={"podMonitorInterval": "5s"})
    for file in (manifest, export):
        ran = preview(cluster, file)
        assert ran.entry(INTERVAL).endswith('"5s" set by cluster (Default, priority 0)')
        assert "warning" not in ran.out

    # Applying what it prints is still no deploy.
    assert apply(cluster, preview(cluster, manifest, "-o", "json").json).returncode == 0
    assert cluster.api.get(manifest)["spec"] == export["spec"]


@pytest.mark.parametrize("manager", ["tests", "Terraform"])
def test_preview_keeps_what_an_inactive_policy_gave_and_warns_once_it_is_deleted(team, manager):
    cluster, flags = team.cluster, ("--server-side", f"--field-manager={manager}")
    cluster.set_policy(**ON)
    assert apply(cluster, service("app", team.namespace), *flags).returncode == 0
    team.serving.settled("app")
    cluster.api.apply(policy(requiredAPIs=UNSERVED, **ON))
    cluster.wait_for("cluster", "Ready", "False")

    ran = assert_preview_comes_true(cluster, service("app", team.namespace, image="b"), *flags)
    assert ran.entry(ACTIVATE).endswith('"enable" kept from cluster, which is not in force here')
    assert ("Terraform owns the template" in ran.out) == (manager == "Terraform")
    team.serving.settled("app")
    assert team.serving.revision("app-00002")["metadata"]["annotations"].items() > GUARDED.items()

    cluster.delete_policies()
    ran = assert_preview_comes_true(cluster, service("app", team.namespace, image="c"), *flags)
    assert ACTIVATE not in ran.out
    if manager == "tests":
        assert "this deploy switches Guard off" in ran.entry("warning")


def test_preview_of_a_create_is_what_is_stored_with_or_without_a_cluster(cluster, tmp_path):
    for file in EXAMPLES:
        example = yaml.safe_load(file.read_text())
        cluster.set_policy(example["metadata"]["name"], **example["spec"])
    exported = tmp_path / "policies.yaml"
    exported.write_text(cluster.kubectl("get", "gd", "-o", "yaml"))
    assert run("validate", "-f", exported).code == 0

    production = cluster.namespace({"env": "production"})
    cluster.api.create(ref("Namespace", "legacy"))
    places = [production, "default", "legacy", "kube-system"]
    shapes = [
        {},
        {"labels": {"tier": "web"}},
        {"annotations": {"guard.knative.dev/enabled": "true"}},
    ]
    manifests = [service("new", place, **shape) for place in places for shape in shapes]
    real = [annotations(cluster.api.create(each, dryRun="All")) for each in manifests]
    file = written(tmp_path / "all.yaml", *manifests, cluster.api.get(ref("Namespace", production)))
    online = run("preview", "-f", file, "-o", "json", cluster=cluster)
    offline = run("preview", "-f", file, "-o", "json", "--policies", exported)
    for ran in (online, offline):
        assert [annotations(each) for each in ran.json["items"][:-1]] == real


def test_preview_refuses_the_traffic_that_a_strict_policy_refuses(team):
    for name in ("app-a", "app-b"):
        team.serving.deploy(service("app", team.namespace, revision=name))
        team.cluster.set_policy(mode="Enforce", **ON)

    def to(name):
        return [{"revisionName": name, "latestRevision": False, "percent": 100}]

    stored = team.get("app")
    route = ref("Route", "r", team.namespace, "serving.knative.dev/v1")
    for manifest, code in [
        (service("app", team.namespace, revision="app-a"), 1),
        (edited(stored, "spec", traffic=to("app-a")), 1),
        (edited(stored, "spec", traffic=to("app-b")), 0),
        (route | {"spec": {"traffic": to("app-a")}}, 1),
        (route | {"spec": {"traffic": to("app-b")}}, 0),
    ]:
        ran = team.run("preview", "-f", "-", stdin=[manifest])
        flags = "-f", "-", "--dry-run=server"
        real = team.cluster.run_kubectl("apply", *flags, stdin=json.dumps(manifest))
        assert ran.code == real.returncode == code
        if code:
            assert "refuses traffic to Revision app-a" in unwrapped(ran.out)
            command = ran.line("| kubectl apply -f -")
        else:
            assert "refuses" not in ran.out

    # The printed exemption runs as it is, and frees the last write that was refused.
    env = team.cluster.env | {"PATH": str(team.cluster.bin)}
    subprocess.run(["/bin/sh", "-c", command], env=env, check=True)
    freed = team.run("preview", "-f", "-", stdin=[route | {"spec": {"traffic": to("app-a")}}])
    assert freed.code == 0, freed.out


def test_preview_of_revisions_and_exports_is_what_the_api_server_does(cluster, namespace):
    web = {"tier": "web"}
    cluster.api.create(service("app", namespace, kind="Configuration", labels=web))
    old = owned(revision("app-old", namespace, annotations=OFF), "Configuration", "app")
    stored = cluster.api.create(service("other", namespace, labels=web, annotations=OFF))
    cluster.set_policy(mode="Enforce", objectSelector={"matchLabels": web}, guard={"enabled": True})
    for manifest, code in [
        (old, 1),
        (edited(old, "metadata", annotations={}), 0),
        (revision("alone", namespace, annotations=OFF), 0),
        (revision("alone", namespace, labels=web, annotations=OFF), 1),
    ]:
        ran = preview(cluster, manifest, "-o", "json")
        real = apply(cluster, manifest, "--server-side", "--dry-run=server")
        assert ran.code == real.returncode == code, ran.err + real.stderr
        if code == 0:
            stored_annotations = json.loads(real.stdout)["metadata"]["annotations"]
            assert ran.json["metadata"]["annotations"] == stored_annotations

    # kn imports by creating, so the stored template is no reason to let the opt-out pass.
    head = {"apiVersion": "client.knative.dev/v1alpha1", "kind": "Export"}
    ran = run("preview", "-f", "-", stdin=[head | {"spec": {"service": stored}}], cluster=cluster)
    assert ran.code == 1, ran.out
    assert "it exists already" in ran.entry("warning")


def test_a_developer_with_the_view_role_can_preview_in_their_namespace(team):
    api = team.cluster.api
    api.create(
        ref("ServiceAccount", "bare", team.namespace) | {"automountServiceAccountToken": False}
    )
    team.cluster.set_policy(mode="Enforce", **ON)
    # With no controller manager, the parts of `edit` are not put together for us.
    parts = [api.get(ref("ClusterRole", f"system:aggregate-to-{x}")) for x in ("edit", "view")]
    knatives = {"apiGroups": ["serving.knative.dev"], "resources": ["*"], "verbs": KNATIVE_EDIT}
    user = team.member([knatives, *(rule for part in parts for rule in part["rules"])])

    manifest = service("app", team.namespace, serviceAccountName="bare", revision="app-b")
    admins, theirs = (
        team.run("preview", "-f", "-", *flags, stdin=[manifest]) for flags in ([], ["--as", user])
    )
    assert admins == theirs
    assert 'ServiceAccount "bare"' in theirs.entry("refused:")


@pytest.mark.parametrize("name", ENVELOPES)
def test_validate_agrees_with_the_api_server(sandbox, operator, name):
    path = "/apis/guard.security.knative.dev/v1alpha1/guarddefaults"
    try:
        sandbox.api.call("POST", path, ENVELOPES[name], dryRun="All", fieldValidation="Strict")
        expected = 0
    except Refused:
        expected = 1
    assert run("validate", "-f", "-", stdin=json.dumps(ENVELOPES[name])).code == expected


def test_yaml_is_read_and_written_as_kubectl_reads_it(sandbox, operator):
    text = yaml.safe_dump(ref("GuardDefaults", "a", "default")) + "\n".join(
        [
            "spec:",
            "  base: &base {a: 1, b: 1}",
            "  merged: [{a: 2, <<: *base}, {<<: *base, a: 2}, {<<: [*base, {a: 3, c: 3}]}]",
            "  keys: {on: a, 010: b, 1.5: c}",
            "  tagged: [!!str 1, !!binary aGk=, !other 2, !!float 3]",
            "  words:",
            *(f"    - {word}" for word in WORDS),
            "  strings: " + json.dumps([*WORDS, " a\nb ", ""]),
        ]
    )

    def by_kubectl(text):
        flags = "--dry-run=client", "--validate=false", "-o", "json"
        return json.loads(sandbox.kubectl("create", "-f", "-", *flags, stdin=text))["spec"]

    def by_us(form):
        return run("preview", "-f", "-", "--policies", EXAMPLES[0], "-o", form, stdin=text)

    assert by_us("json").json["spec"] == by_kubectl(text) == by_kubectl(by_us("yaml").out)
