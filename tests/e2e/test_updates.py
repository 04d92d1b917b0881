"""No write but a deploy changes a template, whichever tool sends it and whoever runs that."""

import copy

import pytest

from tests.support import knative
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    INTERVAL,
    LAST_MODIFIER,
    RECORD,
    annotations,
    service,
    values,
)
from tests.support.writers import WRITERS, Apply, Replace

MINE = {"example.com/mine": "kept"}


# Where Knative's defaults come after ours, only our second call sees that a file is the same.
CASES = [(writer, "") for writer in WRITERS] + [(Apply, "zzz."), (Replace, "zzz.")]


@pytest.fixture(params=CASES, ids=lambda case: f"{case[1]}{case[0].__name__}")
def write(request, cluster):
    writer, prefix = request.param
    with knative.webhook(cluster, prefix + knative.NAME):
        yield writer(cluster)


def template(obj):
    return obj["spec"]["template"]


def assert_only_a_deploy_changes_it(write, manifest, stored):
    for user in ("alice", "bob"):
        again = write(manifest, user)
        assert again["spec"] == stored["spec"]
        assert again["metadata"]["generation"] == stored["metadata"]["generation"]
        stamps = (each["metadata"]["annotations"][LAST_MODIFIER] for each in (again, stored))
        assert len(set(stamps)) == 1

    shifted = copy.deepcopy(manifest)
    shifted["metadata"]["labels"] = {"owner": "bob"}
    pinned = {"revisionName": "hello-00001", "percent": 100}
    shifted["spec"]["traffic"] = [pinned]
    after = write(shifted, "bob")
    assert after["spec"]["traffic"] == [pinned | {"latestRevision": False}]
    assert after["metadata"]["labels"]["owner"] == "bob"
    assert template(after) == template(stored)
    return shifted


def deploy(write, manifest, tag, user):
    manifest = copy.deepcopy(manifest)
    template(manifest)["spec"]["containers"][0]["image"] = f"example.com/app:{tag}"
    return manifest, write(manifest, user)


def test_an_added_changed_or_deleted_policy_waits_for_the_next_deploy(cluster, namespace, write):
    manifest = service("hello", namespace, annotations=MINE)
    stored = write(manifest)

    cluster.set_policy(guard={"enabled": True, "podMonitorInterval": "2s"})
    assert write(manifest, "bob")["spec"] == stored["spec"]
    manifest, stored = deploy(write, manifest, 2, "alice")
    assert values(stored) == MINE | GUARDED | {INTERVAL: "2s"}

    cluster.set_policy(guard={"podMonitorInterval": "9s"})
    manifest = assert_only_a_deploy_changes_it(write, manifest, stored)
    manifest, stored = deploy(write, manifest, 3, "bob")
    assert values(stored) == MINE | {INTERVAL: "9s"}

    cluster.delete_policies()
    assert write(manifest, "alice")["spec"] == stored["spec"]
    _, stored = deploy(write, manifest, 4, "alice")
    assert annotations(stored) == MINE


def test_a_service_that_broke_the_rule_before_it_existed_keeps_working(cluster, namespace, write):
    cluster.set_policy(guard={"podMonitorInterval": "2s"})
    manifest = service("hello", namespace, annotations={ACTIVATE: "disable"})
    stored = write(manifest)
    assert RECORD in annotations(stored)
    cluster.set_policy(mode="Enforce", guard={"enabled": True})

    manifest = assert_only_a_deploy_changes_it(write, manifest, stored)
    with pytest.raises(Exception, match=r'GuardDefaults .?"cluster.?" enforces'):
        deploy(write, manifest, 2, "alice")
    cluster.api.delete(manifest)
    assert cluster.api.find(manifest) is None
