"""The API server restarts, etcd is restored, and our CRD is made again."""

import pytest

from guard_defaults.api.names import CRD
from tests.support.api import ref
from tests.support.objects import GUARDED, ON, ROOT, conditions
from tests.support.waiting import eventually


@pytest.mark.oldest
def test_it_catches_up_and_loses_no_kind_after_the_api_server_restarts(cluster, operator):
    guardians = {"groups": ["guard.security.knative.dev"], "versions": ["v1alpha1"]}
    required = [[guardians | {"kinds": ["Guardian"]}]]
    cluster.set_policy("gone", templateAnnotations={"a": "b"})
    before = cluster.set_policy(guard={"enabled": True}, requiredAPIs=required)

    # This makes Kopf look for Knative's kinds again while the API server is starting.
    definition = ref("CustomResourceDefinition", "services.serving.knative.dev")
    cluster.api.patch(definition, {"metadata": {"labels": {"changed": "yes"}}})
    cluster.api_server.kill()
    cluster.start_api_server()

    assert cluster.defaults() == GUARDED | {"a": "b"}
    cluster.delete_policies("gone")
    assert cluster.defaults() == GUARDED
    after = cluster.wait_for("cluster", "Ready", "True")
    assert conditions(after)["RequirementsMet"] == conditions(before)["RequirementsMet"]
    assert operator.ready


def test_changes_that_a_restore_of_etcd_undid_stop_applying(cluster, namespace):
    cluster.set_policy(namespaceSelector={"matchLabels": {"guarded": "yes"}}, **ON)
    snapshot = cluster.back_up_etcd()
    cluster.api.patch(ref("Namespace", namespace), {"metadata": {"labels": {"guarded": "yes"}}})
    cluster.set_policy("undone", templateAnnotations={"a": "b"})
    eventually(lambda: cluster.defaults(namespace) == GUARDED | {"a": "b"})

    cluster.restore_etcd(snapshot)

    cluster.set_policy("later", templateAnnotations={"c": "d"})
    eventually(lambda: cluster.defaults(namespace) == {"c": "d"})


def test_the_policies_go_with_their_crd_and_new_ones_apply(cluster):
    cluster.set_policy(**ON)
    cluster.kubectl("delete", "crd", CRD)
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", ROOT / "crds")
    cluster.wait_for_crds()
    cluster.set_policy("later", templateAnnotations={"a": "b"})
    assert cluster.defaults() == {"a": "b"}
