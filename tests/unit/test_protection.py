"""Whether Guard runs in front of a workload's traffic."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from guard_defaults.coverage.assessment import Assessor, all_but
from guard_defaults.coverage.installation import Installation
from guard_defaults.coverage.protection import ProtectionInputs, escapes_enforce, protection
from guard_defaults.coverage.readiness import ClusterReadiness, Readiness
from guard_defaults.policy.policies import Dormant, PolicySet
from tests.support.deciding import policy_set, spelled_out
from tests.support.objects import ACTIVATE
from tests.support.workloads import deployed, index_of, revision_of, route, traffic, workloads_of

CASES = yaml.safe_load(Path(__file__).with_name("protection.yaml").read_text())
ON = {"cluster": {"guard": {"enabled": True}}}
QUEUE = {"queue-sidecar-image": "mine", "queue-sidecar-token-audiences": "guard-service"}
GOOD = Installation("knative-serving", {"queueproxy.mount-podinfo": "allowed"}, QUEUE, {}, False)
READY = ProtectionInputs(lambda *_: Readiness(True), False, ())


@pytest.mark.parametrize("title", CASES)
def test_a_workload_gets_its_level_and_reasons(title):
    case = {"policies": ON, "deploys": [{}], "name": "hello", "kind": "Service"} | CASES[title]
    revisions, shares = [], {}
    for number, deploy in enumerate(case["deploys"], 1):
        fields = {"kind": case["kind"], "annotations": spelled_out(deploy.get("own", {}))}
        specs = deploy.get("under", case["policies"])
        stored = deployed(specs, case["name"], **fields, **deploy.get("pod", {}))
        revisions.append(revision_of(stored, f"{number:05}"))
        metadata = revisions[-1]["metadata"]
        metadata["annotations"] = metadata["annotations"] | spelled_out(deploy.get("edited", {}))
        metadata["labels"] |= {
            f"serving.knative.dev/{k}": v for k, v in deploy.get("labels", {}).items()
        }
        if ready := deploy.get("Ready"):
            revisions[-1]["status"] = {"conditions": [{"type": "Ready", "status": ready}]}
        shares[metadata["name"]] = deploy.get("share", 100 * (number == len(case["deploys"])))
    routed = route(case["name"], "shop") | traffic(shares)
    policies = policy_set(case["policies"])
    (workload,) = workloads_of(index_of([stored, routed, *revisions], policies))

    excluded = all_but(["shop"] if case.get("excluded") else [])
    assessment = Assessor(policies, {}, excluded).assess(workload)
    readiness = Readiness(case.get("ready", True))
    inputs = ProtectionInputs(lambda *_: readiness, False, case.get("tokenless", ()))
    inputs = inputs._replace(**case.get("inputs", {}))
    level, reasons = protection(workload, assessment, inputs, case.get("about", ACTIVATE))
    assert " ".join([level, *reasons]) == case["gives"]
    assert escapes_enforce(workload, assessment, inputs) == case.get("escapes", False)


def test_traffic_to_a_revision_that_is_gone_is_never_called_guarded():
    (workload,) = workloads_of(index_of([deployed(ON) | traffic({"hello-00001": 100})]))
    assessment = Assessor(policy_set(ON), {}).assess(workload)
    assert protection(workload, assessment, READY).level == "unknown"


def test_an_option_that_is_kept_from_a_dormant_policy_is_not_the_users():
    made = revision_of(
        deployed({"cluster": {"guard": {"enabled": True, "guardianSource": "ConfigMap"}}})
    )
    status = {"latestCreatedRevisionName": "hello-00001"} | traffic({"hello-00001": 100})["status"]
    (workload,) = workloads_of(index_of([deployed({}) | {"status": status}, made]))
    for dormant, level in [([Dormant("cluster", 0)], "guarded"), ([], "unguarded")]:
        assessment = Assessor(PolicySet([], dormant), {}).assess(workload)
        assert protection(workload, assessment, READY).level == level


def test_the_policy_that_gives_the_url_is_the_one_whose_prerequisites_count():
    specs = ON | {"url": {"guard": {"url": "https://guard-service.knative-serving/"}}}
    stored, policies = deployed(specs) | traffic({"hello-00001": 100}), policy_set(specs)
    (workload,) = workloads_of(index_of([stored, revision_of(stored)], policies))
    cluster = ClusterReadiness.from_status(GOOD, [], datetime.now(UTC))
    inputs = ProtectionInputs.of(policies, cluster, (), set())
    verdict = protection(workload, Assessor(policies, {}).assess(workload), inputs)
    assert verdict == ("unguarded", ("cluster-not-ready",))
