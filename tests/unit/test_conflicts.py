"""One policy is said to defeat another only where it really can."""

import pytest

from guard_defaults.policy import conflicts
from tests.support.deciding import policy_set
from tests.support.objects import ON

NAMESPACES = {"shop": {"env": "production"}, "lab": {"env": "test"}, "kube-system": {}}


def labelled(**labels):
    return {"matchLabels": labels}


def in_namespace(name):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


def ties(specs):
    policies = policy_set(specs)
    return [
        (loser.name, key, winner.name)
        for loser in policies.policies
        for key, winner in conflicts.ties_lost_by(loser, policies)
    ]


def test_a_tie_is_named_only_where_it_can_happen():
    def spec(team, value, **more):
        selector = labelled(team=team) if team else {}
        return {"namespaceSelector": selector, "templateAnnotations": {"k": value}, **more}

    specs = {
        "a": spec("red", "1"),
        "b-elsewhere": spec("blue", "2"),
        "c-agrees": spec("red", "1"),
        "d-loses": spec(None, "3"),
        "e-lower": spec(None, "4", priority=-1),
        "f-audit": spec(None, "5", mode="Audit"),
    }
    assert ties(specs) == [("d-loses", "k", "a")]


@pytest.mark.parametrize(
    ("one", "other", "tie"),
    [
        ({"workloads": ["one/x"]}, in_namespace("two"), False),
        ({"workloads": ["one/x"]}, in_namespace("one"), True),
        ({"workloads": ["one/x"]}, {"workloads": ["one/y"]}, False),
        ({"workloads": ["one/x"]}, {"workloads": ["one/x", "two/y"]}, True),
        (
            {"workloads": ["one/x", "two/y"]} | in_namespace("one"),
            {"workloads": ["one/y", "two/y"]},
            False,
        ),
        ({"objectSelector": labelled(a="1")}, {"objectSelector": labelled(a="2")}, False),
    ],
)
def test_a_tie_needs_a_workload_that_both_can_select(one, other, tie):
    for first, second in ((one, other), (other, one)):
        specs = {
            "a": first | {"templateAnnotations": {"k": "1"}},
            "b": second | {"templateAnnotations": {"k": "2"}},
        }
        assert ties(specs) == ([("b", "k", "a")] if tie else [])


@pytest.mark.parametrize(
    ("field", "other", "tie"),
    [
        ("qpoptions", "joe", False),
        ("qpoptions", "joe=ignored", False),
        ("qpoptions", "ann", True),
        ("templateAnnotations", "joe", True),
    ],
)
def test_values_tie_only_if_their_reader_can_tell_them_apart(field, other, tie):
    key = "gate-config-sender"
    found = ties({"a": {field: {key: "Joe"}}, "b": {field: {key: other}}})
    assert bool(found) == tie, found


PRODUCTION = ON | {
    "mode": "Enforce",
    "priority": 10,
    "namespaceSelector": labelled(env="production"),
}
EVERYWHERE = ON | {"mode": "Enforce", "priority": 10}
OFF = {"guard": {"enabled": False}}
WEB = {"objectSelector": labelled(tier="web")}
CART = {"workloads": ["shop/cart"]}


def warnings(exemption, workload_labels=None, **others):
    (exempt,) = policy_set({"x": {"mode": "Exempt"} | exemption}).policies
    return conflicts.exemption_warnings(
        exempt, policy_set(others), NAMESPACES, {"kube-system"}, lambda *_: workload_labels
    )


def test_an_exemption_below_an_enforce_policy_is_told_the_priority_that_it_needs():
    assert warnings(CART, production=PRODUCTION) == [
        "raise spec.priority to 10: at 0, this exemption does not free shop/cart from "
        'GuardDefaults "production" (Enforce)'
    ]


def test_a_default_policy_that_repeats_the_enforced_value_does_not_silence_the_warning():
    (warning,) = warnings(CART, a=PRODUCTION, b=ON | {"priority": 11})
    assert 'from GuardDefaults "a" (Enforce)' in warning


def test_the_strongest_policy_is_named_first():
    note = {"mode": "Enforce", "priority": 20, "templateAnnotations": {"k": "v"}}
    first, second = warnings(
        {"workloads": ["lab/a", "shop/b"]}, a=EVERYWHERE, b=note | in_namespace("shop")
    )
    assert first.startswith("raise spec.priority to 20")
    assert second.startswith("raise spec.priority to 10")


@pytest.mark.parametrize(
    ("exemption", "policy", "labels", "workload"),
    [
        (CART | {"keepDefaults": False}, PRODUCTION, None, "shop/cart"),
        (in_namespace("shop"), PRODUCTION, None, "workloads in namespace shop"),
        (in_namespace("shop"), EVERYWHERE | CART, None, "shop/cart"),
        ({"workloads": ["not-made-yet/a"]}, EVERYWHERE, None, "not-made-yet/a"),
        (CART | WEB, PRODUCTION | WEB, None, "shop/cart"),
        (CART, PRODUCTION | WEB, {"tier": "web"}, "shop/cart"),
    ],
)
def test_the_warning_names_a_workload_that_both_select(exemption, policy, labels, workload):
    (warning,) = warnings(exemption, labels, a=policy)
    assert f"does not free {workload} from" in warning


@pytest.mark.parametrize(
    ("exemption", "others", "labels"),
    [
        pytest.param(CART | {"priority": 10}, {"a": PRODUCTION}, None, id="equal priority"),
        pytest.param({"workloads": ["lab/a"]}, {"a": PRODUCTION}, None, id="another namespace"),
        pytest.param(in_namespace("lab"), {"a": PRODUCTION}, None, id="all of another namespace"),
        pytest.param({"workloads": ["absent/a"]}, {"a": PRODUCTION}, None, id="no such namespace"),
        pytest.param({"workloads": ["kube-system/a"]}, {"a": EVERYWHERE}, None, id="excluded"),
        pytest.param(CART, {"a": EVERYWHERE | {"workloads": ["shop/b"]}}, None, id="another name"),
        pytest.param(in_namespace("lab"), {"a": EVERYWHERE | CART}, None, id="a name elsewhere"),
        pytest.param(CART, {"a": PRODUCTION | WEB}, None, id="labels unknown"),
        pytest.param(CART, {"a": PRODUCTION | WEB}, {"tier": "db"}, id="other labels"),
        pytest.param(CART | WEB, {"a": PRODUCTION}, {"tier": "db"}, id="not exempted"),
        pytest.param(CART, {"a": PRODUCTION | {"mode": "Default"}}, None, id="Default"),
        pytest.param(CART, {"a": PRODUCTION | {"mode": "Audit"}}, None, id="Audit"),
        pytest.param(CART, {"a": PRODUCTION, "b": OFF | {"priority": 11}}, None, id="wins no key"),
        pytest.param(
            CART,
            {"a": PRODUCTION, "b": {"mode": "Exempt", "priority": 10} | CART},
            None,
            id="freed by another exemption",
        ),
    ],
)
def test_there_is_no_false_alarm(exemption, others, labels):
    assert warnings(exemption, labels, **others) == []


def test_lowering_an_exemption_is_not_excused_by_its_own_earlier_generation():
    assert warnings(CART, a=PRODUCTION, x={"mode": "Exempt", "priority": 10} | CART)
