"""PrerequisitesMet, and what follows from it for the protection of workloads."""

from datetime import UTC, datetime, timedelta

import pytest

from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.cluster.installation_poller import cluster_domain
from guard_defaults.coverage.installation import CannotRead, Handshake, Installation
from guard_defaults.coverage.prerequisites import condition_for, stored_condition
from guard_defaults.coverage.readiness import ClusterReadiness
from tests.support.deciding import policy_set

GUARD = {"guard": {"enabled": True}}
OTHER = {"qpoptions": {"other-activate": "enable"}}
IMAGE, AUDIENCES = "queue-sidecar-image", "queue-sidecar-token-audiences"
DEPLOYMENT = {IMAGE: "example.com/security-guard/cmd/queue", AUDIENCES: "a, guard-service"}
PORTS = {"ports": [{"port": port} for port in (1, 80, 443)]}
HTTP = "http://guard-service.knative-serving"
GOOD = Installation(
    "knative-serving", {"queueproxy.mount-podinfo": "Allowed"}, DEPLOYMENT, PORTS, False
)
ANSWERED = Handshake(frozenset([80, 443]))
UNTRUSTED = {"handshake": ANSWERED._replace(distrust="certificate has expired")}
PLAIN = {"handshake": ANSWERED._replace(speaks_tls=False)}
ONLY_TLS = {"guard_service": {"ports": [{"port": 443}]}, "handshake": Handshake(frozenset([443]))}
DOWN = {"has_endpoint": False}
FORBIDDEN = CannotRead("forbidden")


def guard(**fields):
    return {"guard": {"enabled": True, **fields}}


def condition(spec, **changes):
    return condition_for(policy_set({"a": spec}).policies[0], GOOD._replace(**changes))


@pytest.mark.parametrize(
    ("spec", "changes", "status", "reason"),
    [
        (GUARD, {}, "True", "Configured"),
        ({"guard": {"enabled": False}}, {"features": {}}, "True", "NotNeeded"),
        (
            OTHER,
            {"features": {"_example": "queueproxy.mount-podinfo: allowed"}},
            "False",
            "PodInfoDisabled",
        ),
        (GUARD, {"deployment": DEPLOYMENT | {AUDIENCES: "guard"}}, "False", "TokenAudienceMissing"),
        (GUARD, {"guard_service": None}, "False", "GuardServiceMissing"),
        (OTHER, {"guard_service": None, "deployment": {IMAGE: "mine"}}, "True", "Configured"),
        (OTHER, {"deployment": {}}, "Unknown", "ImageUnknown"),
        (GUARD, {"features": CannotRead("forbidden")}, "Unknown", "CannotRead"),
        (
            GUARD,
            {"features": CannotRead("forbidden"), "guard_service": None},
            "False",
            "GuardServiceMissing",
        ),
        (
            GUARD,
            dict.fromkeys(["features", "deployment", "guard_service"]),
            "Unknown",
            "KnativeConfigNotFound",
        ),
        (
            {"guard": {"enabled": True, "url": "https://guard.example.com"}},
            {"guard_service": None},
            "Unknown",
            "GuardServiceElsewhere",
        ),
        (
            {"guard": {"enabled": True, "url": "https://guard-service.knative-serving.svc"}},
            {},
            "True",
            "Configured",
        ),
        (GUARD, {"has_guardian_crd": False}, "False", "GuardianCRDMissing"),
        (guard(guardianSource="ConfigMap"), {"has_guardian_crd": False}, "True", "Configured"),
        (OTHER, {"has_guardian_crd": False} | DOWN | UNTRUSTED, "True", "Configured"),
        (GUARD, {"has_guardian_crd": FORBIDDEN}, "Unknown", "CannotRead"),
        (GUARD, DOWN, "False", "GuardServiceNotReady"),
        (GUARD, {"has_endpoint": None}, "False", "GuardServiceNotReady"),
        (GUARD, {"has_endpoint": None, "handshake": ANSWERED}, "True", "Configured"),
        (GUARD, DOWN | {"guard_service": {"type": "ExternalName"}}, "True", "Configured"),
        (GUARD, {"has_endpoint": FORBIDDEN}, "Unknown", "CannotRead"),
        (GUARD, {"has_endpoint": FORBIDDEN, "handshake": ANSWERED}, "True", "Configured"),
        (GUARD, UNTRUSTED, "False", "CertificateUntrusted"),
        (GUARD, UNTRUSTED | DOWN, "False", "CertificateUntrusted"),
        (guard(url="https://guard-service.knative-serving:1"), UNTRUSTED, "True", "Configured"),
        (GUARD, PLAIN, "False", "GuardURLMismatch"),
        (guard(url=HTTP), PLAIN, "True", "Configured"),
        (guard(url=HTTP), UNTRUSTED, "False", "GuardURLMismatch"),
        (guard(url=HTTP), {}, "Unknown", "CannotRead"),
        (guard(url=HTTP), ONLY_TLS, "False", "GuardURLMismatch"),
        ({"guard": {"url": HTTP}}, {"handshake": ANSWERED}, "False", "GuardURLMismatch"),
        (guard(url="https://guard-service.knative-serving/"), {}, "False", "GuardURLMismatch"),
        ({"guard": {"url": "https://example.com/"}}, {"features": {}}, "False", "GuardURLMismatch"),
    ],
)
def test_the_worst_problem_gives_the_status_and_the_reason(spec, changes, status, reason):
    assert condition(spec, **changes)[:2] == (status, reason)


@pytest.mark.parametrize(
    "image",
    [
        "gcr.io/knative-releases/knative.dev/serving/cmd/queue@sha256:00",
        "mirror.example.com/knative.dev/serving/cmd/queue:v1.19.0",
        "ko://knative.dev/serving/cmd/queue",
        "mirror.example.com/knative-serving-queue:1",
    ],
)
def test_the_stock_image_is_known_in_a_mirror_too(image):
    assert condition(OTHER, deployment={IMAGE: image}).reason == "StockQueueProxy"


@pytest.mark.parametrize(
    "name", ["kn-serving-queue-rhel8", "kn-serving-queue-rhel9", "serving-queue-rhel8"]
)
def test_openshifts_image_is_stock_and_is_not_replaced_in_a_config_map(name):
    image = f"mirror.example.com/openshift-serverless-1/{name}@sha256:00"
    _, reason, message = condition(OTHER, deployment={IMAGE: image})
    assert reason == "StockQueueProxy"
    assert message.startswith("Set IMAGE_queue-proxy to ")
    assert "ConfigMap" not in message


def test_an_image_that_is_only_named_after_a_stock_one_is_not_stock():
    image = "example.com/kn-serving-queue-rhel9-guard:1"
    assert condition(OTHER, deployment={IMAGE: image}).reason == "Configured"


@pytest.mark.parametrize(
    ("host", "domain", "reason"),
    [
        ("guard-service.knative-serving", "cluster.local", "GuardServiceMissing"),
        ("Guard-Service.Knative-Serving.SVC:443", "cluster.local", "GuardServiceMissing"),
        ("guard-service.knative-serving.svc.cluster.local", "cluster.local", "GuardServiceMissing"),
        ("guard-service.knative-serving.svc.k8s.example.", "k8s.example", "GuardServiceMissing"),
        ("guard-service.knative-serving.example.com", "cluster.local", "GuardServiceElsewhere"),
        ("guard-service.knative-serving.svc.example.com", "cluster.local", "GuardServiceElsewhere"),
        ("guard-service.knative-serving.svc.cluster.local", "k8s.example", "GuardServiceElsewhere"),
        ("guard-service.knative-serving.", "cluster.local", "GuardServiceElsewhere"),
        ("guard-service.knative-serving.svc.", "cluster.local", "GuardServiceElsewhere"),
        ("guard-service.knative-serving-2", "cluster.local", "GuardServiceElsewhere"),
        ("guard-service", "cluster.local", "GuardServiceElsewhere"),
    ],
)
def test_only_a_name_that_resolves_to_the_service_is_checked_as_guard_service(host, domain, reason):
    spec = guard(url=f"https://{host}")
    assert condition(spec, guard_service=None, cluster_domain=domain).reason == reason


@pytest.mark.parametrize(
    ("text", "domain"),
    [
        ("search ours.svc.k8s.example svc.k8s.example k8s.example\nndots:5\n", "k8s.example"),
        ("nameserver 127.0.0.1\r\nsearch svc.K8s.example.\r\n", "k8s.example"),
        ("# search svc.old\nsearch example.com\n", "cluster.local"),
        (None, "cluster.local"),
    ],
)
def test_the_cluster_domain_comes_from_the_pods_search_path(tmp_path, text, domain):
    if text:
        (tmp_path / "resolv.conf").write_text(text)
    assert cluster_domain(tmp_path / "resolv.conf") == domain


def test_each_problem_has_a_message_that_begins_with_its_fix():
    broken = {"features": CannotRead("No. Ask"), "has_guardian_crd": False} | DOWN | UNTRUSTED
    cluster = ClusterReadiness.from_status(GOOD._replace(**broken), [], NOW)
    problems = cluster.under(POLICY, GUARD_ACTIVATE).problems
    assert [problem.split()[0] for problem in problems] == ["Apply", "Set", "Run", "Grant"]
    assert problems[-1].endswith("config-features, because it cannot be read: No. Ask")
    assert condition(GUARD, **broken).message == ". ".join(problems)


def test_the_url_that_a_mismatch_advises_passes():
    changes = {"guard_service": {"ports": [{"port": 8443}]}, "handshake": Handshake({8443})}
    url = "https://guard-service.knative-serving:8443"
    assert f"guard.url to {url}, because" in condition(guard(url=HTTP), **changes).message
    assert condition(guard(url=url), **changes).status == "True"


def test_the_message_gives_every_fix_for_both_kinds_of_install():
    message = condition(GUARD, features={}, deployment={IMAGE: "mine", AUDIENCES: "a"}).message
    assert (
        "queueproxy.mount-podinfo: allowed in ConfigMap knative-serving/config-features" in message
    )
    assert "spec.config.features of the KnativeServing" in message
    assert "queue-sidecar-token-audiences: a,guard-service" in message


def test_the_message_says_when_the_certificate_was_not_checked():
    unchecked = "The certificate of guard-service was not checked: no route"
    assert unchecked in condition(GUARD, handshake=CannotRead("no route")).message
    assert "certificate" not in condition(GUARD, handshake=ANSWERED).message


NOW = datetime(2027, 1, 1, tzinfo=UTC)
(POLICY,) = policy_set({"a": GUARD}).policies


def stored(changes, seconds_ago, name="a", generation=1, age=86400):
    """A policy whose PrerequisitesMet was written about this installation, for generation 1."""
    since = (NOW - timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")
    fields = {"type": "PrerequisitesMet", "observedGeneration": 1, "lastTransitionTime": since}
    status = {"conditions": [condition(GUARD, **changes)._asdict() | fields]}
    created = (NOW - timedelta(seconds=age)).isoformat()
    metadata = {"name": name, "generation": generation, "creationTimestamp": created}
    return {"metadata": metadata, "spec": GUARD, "status": status}


def reported(changes, *policies):
    cluster = ClusterReadiness.from_status(GOOD._replace(**changes), policies, NOW)
    return cluster.under(POLICY, GUARD_ACTIVATE).ready


def counted(changes, *policies, watched_for=0):
    """By a leader that has itself seen guard-service without an endpoint for so many seconds."""
    since = NOW - timedelta(seconds=watched_for) if DOWN.items() <= changes.items() else None
    cluster = ClusterReadiness.from_installation(GOOD._replace(**changes), policies, NOW, since)
    return cluster.under(POLICY, GUARD_ACTIVATE).ready


@pytest.mark.parametrize(
    ("changes", "in_report", "in_counts"),
    [
        ({}, True, True),
        (DOWN, None, True),
        (UNTRUSTED, False, False),
        (DOWN | UNTRUSTED, False, False),
        (DOWN | {"has_guardian_crd": False}, False, False),
        ({"features": FORBIDDEN}, None, None),
        (DOWN | {"features": FORBIDDEN}, None, None),
    ],
)
def test_a_restart_of_guard_service_changes_no_count_and_hides_no_fault(
    changes, in_report, in_counts
):
    assert reported(changes) is in_report
    assert reported({}, stored(changes, 299)) is in_report
    assert counted(changes, stored(changes, 299)) is in_counts


@pytest.mark.parametrize(
    "policies",
    [
        pytest.param([stored(DOWN, 300)], id="by the time that an earlier leader stored"),
        pytest.param([stored(DOWN, 300, generation=2)], id="though the policy was edited"),
        pytest.param(
            [stored(DOWN, 1, age=2), stored(DOWN, 300, "old")], id="though the policy is new"
        ),
    ],
)
def test_after_five_minutes_guard_service_is_not_restarting(policies):
    assert reported(DOWN, *policies) is False
    assert counted(DOWN, *policies) is False


def test_with_no_condition_the_leader_goes_by_its_own_watch():
    assert counted(DOWN, watched_for=299) is True
    assert counted(DOWN, watched_for=300) is False


def test_mending_an_older_fault_guards_nothing_before_guard_service_has_an_endpoint():
    assert counted(DOWN, stored({"guard_service": None}, 3600)) is False
    assert counted({}, stored(DOWN, 3600)) is True


@pytest.mark.parametrize("other_now", [PLAIN, DOWN], ids=["still there", "fixed in the restart"])
def test_another_policys_own_fault_does_not_cut_the_five_minutes_short(other_now):
    policies = stored(DOWN, 10), stored(other_now, 3600, "other")
    assert counted(DOWN, *policies) is True
    assert reported(DOWN, *policies) is None


@pytest.mark.parametrize(("observed", "counts"), [(2, True), (1, False)])
def test_a_stored_condition_counts_only_for_the_spec_that_it_is_about(observed, counts):
    ready = {"type": "Ready", "status": "True", "observedGeneration": 2}
    met = {"type": "PrerequisitesMet", "status": "False", "observedGeneration": observed}
    policy = {"metadata": {"generation": 2}, "status": {"conditions": [ready, met]}}
    assert stored_condition(policy) == (met if counts else {})
