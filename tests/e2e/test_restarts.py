"""The API server restarts, and the operator's token is rotated."""

import pytest

from tests.support.api import ref
from tests.support.objects import GUARDED, conditions
from tests.support.waiting import eventually


@pytest.mark.oldest
def test_it_catches_up_after_the_api_server_restarts(cluster, operator):
    guardians = {"groups": ["guard.security.knative.dev"], "versions": ["v1alpha1"]}
    required = [[guardians | {"kinds": ["Guardian"]}]]
    cluster.set_policy("gone", templateAnnotations={"a": "b"})
    before = cluster.set_policy(guard={"enabled": True}, requiredAPIs=required)

    cluster.api_server.kill()
    cluster.start_api_server()

    assert cluster.defaults() == GUARDED | {"a": "b"}
    cluster.delete_policies("gone")
    assert cluster.defaults() == GUARDED
    after = cluster.wait_for("cluster", "Ready", "True")
    assert conditions(after)["RequirementsMet"] == conditions(before)["RequirementsMet"]
    assert operator.ready


def test_it_picks_up_a_rotated_token(cluster, operator):
    api, file = cluster.api, cluster.folder / "token"
    api.create(ref("ServiceAccount", "operator", "guard-defaults"))
    binding = "create", "clusterrolebinding", "operator", "--clusterrole=cluster-admin"
    cluster.kubectl(*binding, "--serviceaccount=guard-defaults:operator")

    def rotate(holder):
        """A token that ends with this Secret, as a pod's ends with the pod."""
        api.create(ref("Secret", holder, "guard-defaults"))
        bound = "--bound-object-kind=Secret", f"--bound-object-name={holder}"
        file.write_text(
            cluster.kubectl("create", "token", "operator", "-n", "guard-defaults", *bound)
        )
        return cluster.write_kubeconfig(holder, {"token": file.read_text()})

    first = rotate("first")
    operator.process.stop()
    cluster.operator(
        f"--kubeconfig={cluster.write_kubeconfig('rotating', {'tokenFile': str(file)})}"
    )
    rotate("second")
    api.delete(ref("Secret", "first", "guard-defaults"))
    eventually(lambda: cluster.run_kubectl("--kubeconfig", first, "get", "ns").returncode)

    cluster.set_policy(guard={"enabled": True})
    assert cluster.defaults() == GUARDED
