"""Enforce refuses a violation however it is made, and Audit only warns."""

import pytest

from tests.support.api import Refused
from tests.support.objects import (
    ACTIVATE,
    CONTROLLER,
    GUARDED,
    POD_INFO,
    RECORD,
    URL,
    annotations,
    owned,
    revision,
    service,
    values,
)
from tests.support.webhook import Webhook

ENFORCE = {"mode": "Enforce", "guard": {"enabled": True}}


def refusal(write, *arguments, **options):
    with pytest.raises(Refused) as refused:
        write(*arguments, **options)
    assert refused.value.code == 403
    assert 'GuardDefaults "cluster" enforces' in refused.value.message
    return refused.value.message


def annotate(api, obj, changes):
    return api.patch(obj, {"metadata": {"annotations": changes}})


@pytest.mark.parametrize(
    "fields",
    [
        {"annotations": {ACTIVATE: "disable"}},
        {"annotations": {"QPOption.knative.dev/Guard-Activate-x": "disable"}},
        {"annotations": {"guard.knative.dev/enabled": "false"}},
        {"annotations": {POD_INFO: "disabled"}},
        {"automountServiceAccountToken": False},
    ],
    ids=str,
)
def test_a_violation_is_refused_on_create_and_on_update(cluster, namespace, fields):
    cluster.set_policy(**ENFORCE)
    violating = service("hello", namespace, **fields)
    refusal(cluster.api.create, violating)
    assert values(cluster.api.create(service("hello", namespace))) == GUARDED
    refusal(cluster.api.patch, violating, violating)


def test_a_forged_record_does_not_get_a_value_stored(cluster, namespace):
    cluster.set_policy(**ENFORCE)
    forged = {
        ACTIVATE: "disable",
        RECORD: f'{{"v":1,"by":{{"cluster":{{"{ACTIVATE}":"disable"}}}}}}',
    }
    manifest = service("hello", namespace, annotations=forged)
    assert values(cluster.api.create(manifest)) == GUARDED
    assert values(cluster.api.patch(manifest, manifest)) == GUARDED


@pytest.mark.parametrize(
    "change",
    [{ACTIVATE: None}, {ACTIVATE: "disable"}, {POD_INFO: None}, {URL.upper(): "https://mine"}],
    ids=str,
)
def test_an_enforced_value_cannot_be_taken_off_a_revision(cluster, namespace, change):
    cluster.set_policy(mode="Enforce", guard={"enabled": True, "url": "https://ours"})
    stored = cluster.client(CONTROLLER).create(revision("r", namespace, annotations=GUARDED))
    refusal(annotate, cluster.api, stored, change)


def test_a_revision_from_before_the_rule_can_still_be_annotated_and_deleted(cluster, namespace):
    stored = cluster.api.create(revision("r", namespace, annotations={ACTIVATE: "disable"}))
    cluster.set_policy(**ENFORCE)
    kept = annotate(cluster.api, stored, {"serving.knative.dev/no-gc": "true"})
    assert kept["metadata"]["annotations"][ACTIVATE] == "disable"
    cluster.api.delete(stored)


def test_a_revision_is_selected_by_its_configurations_labels_or_else_its_own(cluster, namespace):
    api, web = cluster.api, {"tier": "web"}
    cluster.set_policy(**ENFORCE, objectSelector={"matchLabels": web})
    api.create(service("selected", namespace, kind="Configuration", labels=web))
    api.create(service("free", namespace, kind="Configuration"))

    off = revision("a", namespace, labels=web, annotations={ACTIVATE: "disable"})
    refusal(api.create, owned(off, "Configuration", "selected"))
    refusal(api.create, off)
    api.create(owned(off, "Configuration", "free"))

    stored = api.create(
        owned(revision("b", namespace, annotations=GUARDED), "Configuration", "selected")
    )
    disowned = {"metadata": {"ownerReferences": None, "annotations": {ACTIVATE: None}}}
    refusal(api.patch, stored, disowned)


def test_a_later_webhook_that_undoes_ours_is_caught(cluster, namespace):
    cluster.set_policy(**ENFORCE)
    with Webhook(cluster, "zzz.undo.example.com", lambda obj, _: annotations(obj).pop(ACTIVATE, 0)):
        message = refusal(cluster.api.create, service("hello", namespace))
    assert "a later webhook took them off" in message


def test_audit_changes_nothing_and_warns(cluster):
    cluster.set_policy(mode="Audit", guard={"enabled": True})
    assert cluster.defaults() == {}
    assert f'(Audit) would set {ACTIVATE}: "enable"' in cluster.api.warnings
    assert cluster.defaults(annotations={ACTIVATE: "disable"}) == {ACTIVATE: "disable"}
    assert "(Audit) would refuse this" in cluster.api.warnings


def test_an_option_on_the_service_itself_is_warned_of_though_the_template_is_unchanged(
    cluster, namespace
):
    cluster.set_policy(**ENFORCE)
    stored = cluster.api.create(service("hello", namespace))
    assert (
        annotate(cluster.api, stored, {"guard.knative.dev/enabled": "false"})["spec"]
        == stored["spec"]
    )
    assert "move it to spec.template.metadata.annotations" in cluster.api.warnings
