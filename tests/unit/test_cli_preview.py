"""`preview --policies`, which needs no cluster."""

import pytest
import yaml

from tests.support.command import run, unwrapped, written
from tests.support.installing import declare
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    INTERVAL,
    ON,
    POD_INFO,
    ROOT,
    owned,
    policy,
    revision,
    service,
    values,
)

OFF = {ACTIVATE: "disable"}
HOOKS = """\
from guard_defaults import hooks

@hooks.default("apps", "deployments")
def label(obj, request):
    print("labelling")
    obj["metadata"]["labels"] = {"vendor": "acme"}

@hooks.default("serving.knative.dev", "services")
def opt_out(obj, request):
    obj["spec"]["template"]["metadata"] = {"annotations": {"guard.knative.dev/enabled": "false"}}

@hooks.validate("serving.knative.dev", "services")
def refuse(obj, request):
    raise hooks.Refusal("not ours", field="spec")

@hooks.validate("serving.knative.dev", "services")
def crash(obj, request):
    raise KeyError("a")
"""


@pytest.fixture
def preview(tmp_path):
    def preview(objects, policies, *flags):
        file = written(tmp_path / "policies.yaml", *policies)
        return run("preview", "-f", "-", "--policies", file, *flags, stdin=objects)

    return preview


@pytest.fixture
def hooks(tmp_path, monkeypatch):
    (tmp_path / "previewed_hooks.py").write_text(HOOKS)
    points = {name: f"previewed_hooks:{name}" for name in ("label", "opt_out", "refuse", "crash")}
    monkeypatch.syspath_prepend(declare(tmp_path, **points))


def other(kind, name="a", version="v1", **metadata):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **metadata}}


def test_each_key_says_who_set_it_and_who_lost(preview):
    policies = [
        policy("low", priority=-1, guard={"podMonitorInterval": "3s"}),
        policy("a", guard={"podMonitorInterval": "4s", "enabled": True}),
        policy("b", mode="Enforce", guard={"podMonitorInterval": "5s"}),
        policy("c", guard={"enabled": False}, templateAnnotations={"team": "none"}),
    ]
    ran = preview([service(annotations={"team": "shop"})], policies)
    assert ran.code == 0
    assert ran.entry(INTERVAL).endswith(
        '"5s" set by b (Enforce, priority 0); a would set "4s", but Enforce beats Default; '
        'low would set "3s", but has a lower priority'
    )
    assert ran.entry(ACTIVATE).endswith(
        'a (Default, priority 0); c would set "disable", but its name sorts later'
    )
    assert "as an extension needs it" in ran.entry(POD_INFO)
    assert ran.entry("team").endswith('value stays; c (Default, priority 0) would set "none"')


def test_a_policy_that_plays_no_part_says_why(preview):
    policies = [
        policy("prod", namespaceSelector={"matchLabels": {"env": "prod"}}, **ON),
        policy("web", objectSelector={"matchLabels": {"tier": "web"}}, **ON),
        policy("free", mode="Exempt", keepDefaults=False, workloads=["default/hello"]),
        policy("below", **ON),
    ]
    ran = preview([other("Namespace", "default", labels={"env": "test"}), service()], policies)
    assert ran.entry("policy prod").endswith('asks for env In (prod), and the label is "test"')
    assert ran.entry("policy web").endswith("asks for tier In (web), and the label is absent")
    assert ran.entry("policy below").endswith(
        "does not apply, because of free (Exempt, priority 0)"
    )


def test_an_exemption_holds_for_the_workloads_that_it_names_until_it_expires(preview):
    def ran(expires):
        facts = {"workloads": ["default/old"], "reason": "SEC-142", "contact": "#security"}
        policies = [
            policy(**ON),
            policy("free", mode="Exempt", keepDefaults=False, expires=expires, **facts),
        ]
        return [preview([service(name)], policies) for name in ("old", "new")]

    named, unnamed = ran("2999-01-01T00:00:00Z")
    assert ACTIVATE not in named.out
    assert named.entry("policy free").endswith(
        "or lower until 2999-01-01T00:00:00Z: SEC-142 (contact: #security)"
    )
    assert unnamed.entry("policy free").endswith("its workloads do not name default/new")
    for each in ran("2020-01-01T00:00:00Z"):
        assert each.entry("policy free") == "policy free has expired"
        assert "set by cluster" in each.entry(ACTIVATE)


def test_a_strict_policy_refuses_an_option_of_the_users_own_and_gives_its_contact(preview):
    policies = [policy(mode="Enforce", contact="#security", **ON)]
    ran = preview([service(annotations={INTERVAL: "9s"})], policies)
    assert ran.entry("your own value;").endswith("cluster allows no such option")
    assert ran.entry("refused:").endswith("(contact: #security)")
    assert ran.code == 1
    assert "policy cluster is strict" in ran.out

    obj = service()
    obj["spec"]["traffic"] = [{"percent": "all"}]
    code, _, err = preview([obj], policies)
    assert code == 2
    assert "spec.traffic[0].percent" in err


@pytest.mark.parametrize(
    ("make", "mode", "finding"),
    [
        (service, "Default", "warning:"),
        (service, "Enforce", "refused:"),
        (revision, "Enforce", "refused:"),
    ],
)
def test_a_service_account_in_the_input_that_gives_no_token_counts(preview, make, mode, finding):
    account = other("ServiceAccount", "bare") | {"automountServiceAccountToken": False}
    given = [account, make(serviceAccountName="bare"), service("fine")]
    ran = preview(given, [policy(mode=mode, **ON)])
    assert ran.code == (mode == "Enforce")
    assert 'ServiceAccount "bare"' in ran.entry(finding)


def test_a_tools_service_is_shown_by_what_its_revisions_get_and_printed_as_written(preview):
    given = service(annotations={"guard.knative.dev/pod-monitor-interval": "5s"})
    given["metadata"]["ownerReferences"] = [{"kind": "Model", "name": "m", "controller": True}]
    policies = [policy(mode="Enforce", strict=False, **ON)]
    ran = preview([given], policies)
    assert ran.entry("owns").startswith("Model m owns the template, which is stored as written")
    assert ran.entry(ACTIVATE).endswith('"enable" set by cluster (Enforce, priority 0)')
    assert "from your annotation" in ran.entry(INTERVAL)
    assert preview([given], policies, "-o", "json").json == given


def test_what_only_a_cluster_knows_is_said_to_be_assumed(preview):
    needs = [[{"groups": ["a.b"], "versions": ["v1"], "kinds": ["C"]}]]
    policies = [policy(requiredAPIs=needs, namespaceSelector={"matchLabels": {"a": "b"}}, **ON)]
    ran = preview([service(), service(namespace="kube-system")], policies)
    assert "requiredAPIs was not checked" in ran.err
    assert "namespace default is taken to have no labels" in ran.err
    assert "taken to be excluded" in ran.entry("no policy applies")


def test_a_refusal_exits_1_and_leaves_the_object_as_it_came(preview):
    given, policies = [service(annotations={ACTIVATE: "disable"})], [policy(mode="Enforce", **ON)]
    assert preview(given, policies).entry("(<stdin>:1)").endswith("would be refused")
    code, out, err = preview(given, policies, "-o", "yaml")
    assert (code, list(yaml.safe_load_all(out))) == (1, given)
    assert 'refused: Service default/hello: GuardDefaults "cluster" enforces' in err


def test_other_objects_pass_through_and_a_second_pass_changes_nothing(preview):
    same = [other("Service"), owned(service(kind="Configuration"), "Service")]
    first = preview([*same, service(), service(kind="Configuration")], [policy(**ON)], "-o", "yaml")
    printed = list(yaml.safe_load_all(first.out))
    assert printed[:2] == same
    assert [values(each) for each in printed[2:]] == [GUARDED, GUARDED]
    assert preview(first.out, [policy(**ON)], "-o", "json").json["items"] == printed


@pytest.mark.parametrize("word", ["true", "yes", "n", "010", "1e3", "1.5"])
def test_an_unquoted_word_where_a_string_belongs_has_a_line(preview, word):
    text = yaml.safe_dump(service(annotations={"a.b/c": "WORD"})).replace("WORD", word)
    code, out, err = preview(text, [policy(**ON)])
    assert (code, out) == (2, "")
    assert "<stdin>:10: spec.template.metadata.annotations[a.b/c]: must be a string" in err


@pytest.mark.parametrize(
    ("obj", "flags", "says"),
    [
        (service() | {"apiVersion": "serving.knative.dev/v1alpha1"}, [], "apiVersion: is"),
        (service() | {"spec": {}}, [], "spec.template: is required"),
        (service(containers={"image": "a"}), [], "containers: must be a list"),
        (service(timeoutSeconds="300"), [], "timeoutSeconds: must be"),
        (other("EXPORT", version="client.knative.dev/v1alpha1"), [], "write Export"),
        (service("a-{{ .Release.Name }}"), [], "unrendered Helm template"),
        (service(namespace=".."), [], "is not the name of a namespace"),
        (service(), ["-n", "shop"], 'is "default", but -n says "shop"'),
        (service(), ["--hook", "absent"], 'hook "absent" is not installed'),
    ],
)
def test_a_faulty_workload_cannot_be_previewed(preview, obj, flags, says):
    code, _, err = preview([obj], [policy(**ON)], *flags)
    assert code == 2
    assert says in err


def test_an_invalid_policy_is_not_silently_left_out(preview):
    code, _, err = preview([service()], [policy("a", **ON), policy("b", guard={"enabled": "yes"})])
    assert code == 2
    assert "policies.yaml:15: spec.guard.enabled" in err


def test_a_file_s_text_cannot_drive_the_terminal(preview):
    nasty = "\x1b[2J\x9b\u202e[red]"
    for form in ("table", "yaml", "json"):
        out = preview([service(annotations={nasty: nasty})], [policy(**ON)], "-o", form).out
        assert "[red]" in out
        assert out.replace("\n", "").isprintable()


def test_hooks_run_in_the_chain_on_any_kind(preview, hooks):
    given = [other("Deployment", version="apps/v1"), service()]
    flags = "--hook", "label", "--hook", "opt_out"
    deployment, ours = preview(given, [policy(**ON)], *flags, "-o", "json").json["items"]
    assert deployment["metadata"] == {"name": "a", "labels": {"vendor": "acme"}}
    assert values(ours)[ACTIVATE] == "disable"
    ran = preview(given, [policy(**ON)], *flags)
    assert ran.entry("a hook changes") == "a hook changes metadata.labels.vendor"
    assert ran.entry("set by a hook").startswith('guard.knative.dev/enabled: "false"')


def test_a_hook_s_refusal_is_a_finding_and_its_crash_is_not(preview, hooks):
    refused = preview([service()], [policy(**ON)], "--hook", "refuse")
    assert (refused.code, refused.entry("not ours")) == (
        1,
        'refused: spec: not ours (hook "refuse")',
    )
    crashed = preview([service()], [policy(**ON)], "--hook", "crash")
    assert crashed.code == 2
    assert 'hook "crash" raised KeyError' in crashed.err


@pytest.mark.parametrize(
    ("version", "kind", "says"),
    [
        ("serving.knative.dev/v1", "Service.", 'kind: is "Service."; write Service'),
        ("serving.knative.dev/v1", "SERVICE", 'kind: is "SERVICE"; write Service'),
        ("serving.knative.dev/v1", "App", "write Service or Configuration or Revision"),
        ("serving.knative.dev", "Servce", "write Service"),
        ("guard.security.knative.dev/v1alpha1", "GuardDefaults.", "write GuardDefaults"),
    ],
)
def test_an_unknown_kind_in_knative_s_group_or_ours_is_an_error(preview, version, kind, says):
    typo = other(kind, version=version)
    for ran in (preview([typo], [policy(**ON)]), preview([service()], [policy(**ON), typo])):
        assert (ran.code, ran.out) == (2, "")
        assert says in ran.err
    validated = run("validate", "-f", "-", stdin=[typo])
    assert validated.code == 1
    assert says in validated.entry("<stdin>:2: error: kind")


def test_the_real_kinds_of_those_groups_are_left_alone(preview):
    kinds = {
        "serving.knative.dev/v1": ("RouteList", "ServiceList"),
        "serving.knative.dev/v1beta1": ("DomainMapping",),
        "guard.security.knative.dev/v1alpha1": ("Guardian", "GuardianList", "GuardDefaultsList"),
        "example.com/v1": ("Service.",),
    }
    given = [other(kind, version=version) for version in kinds for kind in kinds[version]]
    assert "7 other objects left alone" in preview(given, [policy(**ON)]).out
    assert run("validate", "-f", "-", stdin=[policy(**ON), *given]).code == 0


ENFORCE = policy("production", mode="Enforce", priority=10, **ON)


def keeping(**spec):
    usual = {"priority": 10, "workloads": ["default/hello"], "reason": "SEC-142"}
    return policy("free", mode="Exempt", **usual | spec)


def test_an_exemption_that_keeps_defaults_allows_an_opt_out_and_guards_any_other_deploy(preview):
    policies = [ENFORCE, keeping(), policy("trial", mode="Audit", **ON)]
    policies.append(policy("a-default", priority=10, guard={"enabled": False}))
    ordinary = preview([service()], policies)
    assert ordinary.entry(ACTIVATE).endswith(
        '"enable" set by production (Enforce, priority 10); '
        'a-default would set "disable", but Enforce beats Default'
    )
    assert ordinary.entry("policy free") == (
        "policy free keeps its defaults, but lets it opt out of every policy of priority 10 or "
        "lower: SEC-142"
    )
    because = "because of free (Exempt, priority 10)"
    assert ordinary.entry("policy production").endswith(f"acts as Default here, {because}")
    assert ordinary.entry("policy trial").endswith(f"does not apply, {because}")
    assert "warning" not in ordinary.out

    opted_out = preview([service(annotations={ACTIVATE: "disable"})], policies)
    assert opted_out.code == 0, opted_out.out
    assert 'stays; production (Enforce, priority 10) would set "enable"' in opted_out.entry(
        ACTIVATE
    )


def test_an_exemption_whose_priority_is_too_low_says_what_it_covers(preview):
    ran = preview([service(annotations={ACTIVATE: "disable"})], [ENFORCE, keeping(priority=0)])
    assert ran.code == 1
    assert "opt out of every policy of priority 0 or lower" in ran.entry("policy free")


def test_a_policys_warnings_are_shown(preview):
    guard = {"enabled": True, "guardianSource": "ConfigMap"}
    ran = preview([service()], [policy(mode="Enforce", guard=guard)])
    assert ran.code == 0
    assert "spec.guard.guardianSource" in ran.err


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        ({"mode": "Audit"}, 0),
        ({"mode": "Enforce", "namespaceSelector": {"matchLabels": {"env": "other"}}}, 0),
        ({"mode": "Enforce", "workloads": ["other/hello"]}, 0),
        ({"mode": "Enforce"}, 1),
    ],
)
def test_too_many_targets_are_refused_only_where_a_strict_policy_is_enforced(preview, spec, code):
    obj = service()
    obj["spec"]["traffic"] = [{"revisionName": f"r{n}", "tag": f"t{n}"} for n in range(101)]
    ran = preview([obj], [policy(**spec, **ON)])
    assert ran.code == code, ran.out
    assert ("smaller steps" in unwrapped(ran.out)) == bool(code), ran.out


@pytest.mark.parametrize("mode", ["Default", "Enforce"])
def test_a_revision_gets_its_values(preview, mode):
    given, policies = [revision()], [policy(mode=mode, **ON)]
    ran = preview(given, policies)
    assert (ran.code, ran.entry(ACTIVATE).partition(" set by ")[2]) == (
        0,
        f"cluster ({mode}, priority 0)",
    )
    assert "hook" not in ran.out
    printed = preview(given, policies, "-o", "json").json
    assert printed["metadata"]["annotations"].items() > GUARDED.items()


@pytest.mark.parametrize(("labels", "code"), [({"tier": "web"}, 1), ({"tier": "batch"}, 0)])
def test_a_revision_is_selected_by_the_labels_of_its_service_in_the_input(preview, labels, code):
    web = policy(mode="Enforce", objectSelector={"matchLabels": {"tier": "web"}}, **ON)
    own = owned(
        revision(labels={"tier": "batch" if code else "web"}, annotations=OFF), "Configuration"
    )
    ran = preview([service(labels=labels), own], [web])
    assert ran.code == code, ran.out


def export(exported, *revisions):
    """What `kn service export --mode=export` prints. Nothing in it has a namespace."""
    for member in (exported, *revisions):
        del member["metadata"]["namespace"]
    return {
        "apiVersion": "client.knative.dev/v1alpha1",
        "kind": "Export",
        "metadata": {"creationTimestamp": None},
        "spec": {"revisions": list(revisions) or None, "service": exported},
    }


def test_an_export_is_previewed_as_kn_would_import_it(preview):
    given = export(service(), revision("hello-old", annotations=OFF), revision("hello-new"))
    named = policy(mode="Enforce", workloads=["shop/hello"], **ON)
    ran = preview([given], [named], "-n", "shop")
    assert ran.code == 1
    assert ran.entry("Service shop/hello").endswith("would be created")
    assert ran.entry("hello-old") == "Revision shop/hello-old (<stdin>:7) would be refused"
    assert ran.entry("hello-new").endswith("would be created")
    assert ran.entry("previewed") == "3 previewed, 1 refused."
    assert preview([export(service(annotations={ACTIVATE: "disable"}))], [ENFORCE]).code == 1


def test_an_export_is_printed_as_an_export_with_its_services_defaults(preview):
    given = export(service(), revision())
    del given["spec"]["service"]["kind"]
    printed = preview([given], [policy(**ON)], "-o", "json").json
    assert printed["kind"] == "Export"
    assert values(printed["spec"]["service"]) == GUARDED
    assert printed["spec"]["revisions"] == given["spec"]["revisions"]


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({}, "spec.service: is required"),
        ({"service": service(), "revisions": "a"}, "spec.revisions: must be a list"),
        ({"service": service(), "revisions": [None]}, "spec.revisions[0]: is empty"),
        ({"service": other("Service")}, 'apiVersion: is "v1"; write serving.knative.dev/v1'),
        ({"service": service() | {"spec": {}}}, "spec.template: is required"),
    ],
)
def test_a_faulty_export_cannot_be_previewed(preview, spec, says):
    ran = preview([export(service()) | {"spec": spec}], [policy(**ON)])
    assert ran.code == 2, ran.out
    assert says in ran.err


def test_the_explanation_fits_100_columns(tmp_path):
    namespace = other("Namespace", "payments-production", labels={"env": "production"})
    annotations = {ACTIVATE: "disable", INTERVAL: "5s"}
    given = [
        namespace,
        service("checkout-frontend", "payments-production", annotations=annotations),
    ]
    ran = run("preview", "-f", "-", "--policies", ROOT / "manifests/examples", stdin=given)
    assert "refused:" in ran.out
    assert max(map(len, (ran.out + ran.err).splitlines())) <= 100, ran.out + ran.err
