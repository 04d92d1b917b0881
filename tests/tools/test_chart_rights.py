"""The rights that the chart gives out, and the values that switch them on."""

import pytest
import yaml

from hack.chart import NAME, render, template
from tests.support.chart_render import EVERY_OPTION

READER = f"{NAME}-guardian-reader"


def rights(objects):
    return {
        (resource, name, verb)
        for obj in objects.values()
        for rule in obj.get("rules", ())
        for resource in rule["resources"]
        for name in rule.get("resourceNames", ["*"])
        for verb in rule["verbs"]
    }


def bound(values, role):
    """Who holds the role, and in which namespace; None stands for all."""
    return {
        (subject["kind"], subject["name"], obj["metadata"].get("namespace"))
        for obj in yaml.safe_load_all(template(values).stdout)
        if obj.get("roleRef", {}).get("name") == role
        for subject in obj["subjects"]
    }


def test_of_admission_the_operator_may_touch_only_webhook_configurations():
    resources = {resource for resource, _, _ in rights(render(EVERY_OPTION))}
    assert [resource for resource in resources if "admissionpolic" in resource] == []


def test_policy_reports_add_rights_on_reports_of_one_name_only():
    added = rights(render({"policyReports": {"enabled": True}})) - rights(render())
    verbs = ("list", "watch", "create", "update", "patch", "delete")
    assert added == {("policyreports", NAME, verb) for verb in verbs}


@pytest.mark.parametrize(
    ("readers", "holders"),
    [
        (
            {"namespaces": ["shop", "123"]},
            {("Group", f"system:serviceaccounts:{each}", each) for each in ("shop", "123")},
        ),
        ({"allNamespaces": True}, {("Group", "system:serviceaccounts", None)}),
    ],
)
def test_guardian_readers_may_get_guardians_and_nothing_else(readers, holders):
    values = {"guardianReaders": readers}
    assert bound(values, READER) == holders
    assert rights(render(values)) - rights(render()) == {("guardians", "*", "get")}


def test_by_default_only_the_operator_is_given_a_right():
    subjects = [each for obj in render().values() for each in obj.get("subjects", ())]
    assert {(each["kind"], each["name"]) for each in subjects} == {("ServiceAccount", NAME)}


def test_the_view_role_is_bound_to_the_groups_as_they_are_spelled():
    groups = ["oidc:team #1", "true"]
    holders = bound({"viewers": {"groups": groups}}, f"{NAME}-view")
    assert holders == {("Group", group, None) for group in groups}
