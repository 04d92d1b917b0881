"""Installed hooks, on the real API server."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import knative
from tests.support.api import Refused, ref
from tests.support.installing import EXAMPLE, declare, install_example
from tests.support.objects import (
    ACTIVATE,
    CONTROLLER,
    GUARDED,
    ON,
    ROOT,
    annotations,
    revision,
    service,
    values,
)
from tests.support.sandbox import log_of, metric, running, stopped
from tests.support.writers import Apply, GetEditPut, ParentController, ServerSideApply

IMAGE = "registry.example.com/app:1"
LABEL = "example.com/distribution"
HOOKS = "--hooks=acme-labels,acme-registry,builtin,trouble"


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hooks")
    install_example(folder)
    declare(folder, trouble="tests.support.trouble_hooks:ALL")
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}


@pytest.fixture(scope="module")
def operator(sandbox, env):
    with knative.webhook(sandbox):
        operator = sandbox.operator(HOOKS, env=env)
        sandbox.set_policy(**ON)
        yield operator


def service_for_hook(label, namespace="default", image=IMAGE):
    """A Service with the label that makes one of the trouble hooks act on it."""
    return service("hello", namespace, labels={label: "yes"}, image=image)


def deployment(labels):
    pod = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    }
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pod}
    metadata = {"name": "web", "namespace": "default", "labels": labels}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def calls(operator, phase):
    return metric(operator, "guard_defaults_reviews_total", webhook=phase)


def test_the_examples_own_tests_pass(empty, env):
    result = empty.run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", EXAMPLE, env=env)
    assert "2 passed" in result.stdout


def test_the_example_labels_revisions_and_chosen_deployments(cluster, operator):
    cluster.set_policy(**ON)
    made = cluster.client(CONTROLLER).create(revision(), dryRun="All")
    assert made["metadata"]["annotations"].items() > GUARDED.items()
    assert made["metadata"]["labels"] == {LABEL: "acme"}

    chosen = cluster.api.create(deployment({"example.com/managed": "true"}), dryRun="All")
    before = calls(operator, "mutate")
    other = cluster.api.create(deployment({}), dryRun="All")
    assert chosen["metadata"]["labels"][LABEL] == "acme"
    assert "labels" not in other["metadata"]
    assert chosen["spec"] == other["spec"]
    assert calls(operator, "mutate") == before


def test_the_example_refuses_a_foreign_image_with_its_field(cluster):
    with pytest.raises(Refused) as refused:
        cluster.defaults(image="example.org/app")
    assert refused.value.code == 403
    assert (
        "spec.template.spec.containers[0].image: example.org/app is outside"
        in refused.value.message
    )


@pytest.mark.parametrize("mode", ["Default", "Enforce"])
def test_a_write_is_one_call_a_phase_and_a_hook_is_told_about_it(
    cluster, operator, namespace, mode
):
    cluster.set_policy(**ON, mode=mode)
    api = cluster.client("alice")
    before = calls(operator, "mutate"), calls(operator, "validate")

    assert values(api.create(service_for_hook("told", namespace))) == GUARDED
    assert "CREATE None alice False" in api.warnings
    api.patch(
        service_for_hook("told", namespace), {"metadata": {"labels": {"a": "b"}}}, dryRun="All"
    )
    assert "UPDATE hello alice True" in api.warnings
    assert (calls(operator, "mutate"), calls(operator, "validate")) == (
        before[0] + 2,
        before[1] + 2,
    )


@pytest.mark.oldest
def test_a_hook_can_refuse_a_delete_of_a_core_kind(cluster, namespace):
    kept = ref("ConfigMap", "kept", namespace)
    kept["metadata"]["labels"] = {"keep": "yes"}
    cluster.api.create(kept)
    with pytest.raises(Refused, match=r"metadata.labels: it is kept"):
        cluster.api.delete(kept)


@pytest.mark.parametrize("writer", [Apply, ServerSideApply, ParentController, GetEditPut])
def test_a_hook_that_never_answers_the_same_makes_no_revision(cluster, namespace, writer):
    write = writer(cluster)
    cluster.set_policy(**ON)
    stored = write(service_for_hook("restless", namespace))
    assert stored["spec"]["template"]["spec"]["containers"][0]["env"][0]["name"] == "NONCE"

    cluster.set_policy(guard={"enabled": False})
    for user in ("alice", "bob"):
        assert write(service_for_hook("restless", namespace), user)["spec"] == stored["spec"]
    deployed = write(service_for_hook("restless", namespace, f"{IMAGE}.1"))
    assert deployed["metadata"]["generation"] == 2
    assert values(deployed)[ACTIVATE] == "disable"


def test_preview_runs_hooks(cluster, namespace, env):
    def preview(manifest):
        hooks = "--hook=acme-registry", "--hook=builtin", "--hook=trouble"
        return cluster.cli("preview", "-f", "-", *hooks, stdin=json.dumps(manifest), env=env)

    cluster.set_policy(**ON)
    assert preview(service_for_hook("restless", namespace)).returncode == 0
    foreign = preview(service_for_hook("restless", namespace, "example.org/app"))
    assert foreign.returncode == 1, foreign.stderr
    assert "example.org/app is outside" in foreign.stdout


def test_a_hook_cannot_defeat_enforce(cluster):
    cluster.set_policy(**ON, mode="Enforce")
    with pytest.raises(Refused, match="broke an enforced value"):
        cluster.api.create(service_for_hook("undoes"), dryRun="All")
    # On Knative's own write the hook's failure stops nothing, and costs the Revision no value.
    made = cluster.client(CONTROLLER).create(revision(labels={"undoes": "yes"}), dryRun="All")
    assert made["metadata"]["annotations"].items() > GUARDED.items()


def test_a_hook_that_raises_fails_closed_and_is_named(cluster, operator):
    cluster.set_policy(**ON)
    before = metric(operator, "guard_defaults_hook_failures_total", hook="trouble")
    with pytest.raises(Refused, match=r"failed calling webhook.*trouble.* raised KeyError"):
        cluster.api.create(service_for_hook("raises"), dryRun="All")
    assert metric(operator, "guard_defaults_hook_failures_total", hook="trouble") == before + 1
    assert "hook trouble raised KeyError" in [line["message"] for line in log_of(operator)]
    assert "a-value-from-the-object" not in operator.process.log.read_text()


def test_a_hook_that_hangs_holds_up_no_other_review(cluster):
    cluster.set_policy(**ON)
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(cluster.client().create, service_for_hook("hangs"), dryRun="All")
        answered = 0
        while not hanging.done():
            assert cluster.defaults(image=IMAGE) == GUARDED
            answered += 1
    assert "overran its 2s" in str(hanging.exception())
    assert answered > 10


def test_with_the_operator_down_traffic_shifts_and_knative_still_work(cluster, operator, namespace):
    cluster.set_policy(**ON)
    stored = cluster.api.create(service_for_hook("told", namespace))
    with stopped(operator):
        cluster.api.patch(stored, {"spec": {"traffic": [{"revisionName": "a", "percent": 100}]}})
        cluster.client(CONTROLLER).create(revision("a", namespace, annotations=annotations(stored)))
        # This fix would ship if no hook were for it.
        with pytest.raises(Refused, match="failed calling webhook"):
            cluster.api.patch(stored, service_for_hook("told", namespace, f"{IMAGE}.1"))


def test_under_ignore_a_failure_lets_the_write_through(cluster, operator, env):
    with stopped(operator), running(cluster, HOOKS, "--failure-policy=Ignore", env=env) as lenient:
        cluster.set_policy(**ON)
        assert cluster.defaults(image=IMAGE) == GUARDED
        assert values(cluster.api.create(service_for_hook("raises"), dryRun="All")) == {}
        assert metric(lenient, "guard_defaults_reviews_total", result="error") == 1
        lenient.process.stop()
        assert (
            "annotations"
            not in cluster.client(CONTROLLER).create(revision(), dryRun="All")["metadata"]
        )


def test_a_hook_that_cannot_be_loaded_stops_the_start(sandbox, env):
    result = sandbox.cli("run", "--hooks=acme-lables", env=env)
    assert result.returncode == 2, result.stderr
    assert 'hook "acme-lables" is not installed (installed: acme-labels,' in result.stderr
