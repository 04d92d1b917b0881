"""What the two webhook configurations should hold."""

import pytest

from guard_defaults import hooks
from guard_defaults.controller.registration import paths, platforms
from guard_defaults.controller.registration.match_rules import excluding_namespaces
from tests.support.deciding import INACTIVE
from tests.support.objects import ON
from tests.support.registration import (
    ENFORCE,
    built,
    closed_entries,
    entries,
)


def with_hook(phase, resource, group="serving.knative.dev"):
    return {"hooks": [getattr(hooks, phase)(group, resource)(lambda *_: None)]}


@pytest.mark.parametrize(
    ("spec", "inputs", "expected"),
    [
        (None, {}, ""),
        (ON | {"mode": "Audit"}, {}, ""),
        (ON, {}, "defaults revision-defaults"),
        (ON | INACTIVE, {}, "defaults revision-defaults"),
        (ENFORCE, {"reached": False}, ""),
        (ENFORCE | {"strict": False}, {}, "defaults revision-defaults enforce revisions"),
        (ENFORCE, {}, "defaults revision-defaults enforce revisions routing"),
        (None, with_hook("default", "services"), "defaults"),
        (ON, with_hook("validate", "services"), "defaults revision-defaults deploys"),
        (
            ENFORCE,
            with_hook("validate", "revisions"),
            "defaults revision-defaults enforce revisions routing users",
        ),
    ],
)
def test_an_entry_fails_closed_only_where_nothing_else_would_hold(spec, inputs, expected):
    assert closed_entries(spec, **inputs) == set(expected.split())
    assert closed_entries(spec, "--failure-policy=Ignore", **inputs) == set()


@pytest.mark.parametrize(("setting", "expected"), [(10, 4), (2, 2)])
def test_an_entry_that_always_fails_open_waits_at_most_4_s(setting, expected):
    by_name = entries(ENFORCE, f"--webhook-timeout={setting}")
    for name in ("settled-defaults", "settled-enforce", "settled-revision-defaults", "traffic"):
        assert by_name[name]["timeoutSeconds"] == expected
    assert by_name["defaults"]["timeoutSeconds"] == setting


def test_a_rule_is_namespaced_wherever_its_kinds_are_known_to_be():
    by_name = entries(ENFORCE, **with_hook("validate", "widgets", "example.com"))
    scopes = {name: entry["rules"][0]["scope"] for name, entry in by_name.items()}
    assert scopes == dict.fromkeys(by_name, "Namespaced") | {"policies": "*", "users": "*"}


def test_the_probes_path_differs_for_any_other_registration():
    paths = [
        built("validate", ON)[1],
        built("mutate", ON)[1],
        built("validate", ENFORCE)[1],
        built("validate", ENFORCE, bundle=b"other")[1],
    ]
    assert len(set(paths)) == len(paths), paths
    assert built("validate", ON)[1] == paths[0]


def test_a_registered_token_outlasts_its_secret_and_a_guessable_one_is_replaced():
    old, new = ({"metadata": {"uid": uid}} for uid in ("old", "new"))

    def token_after(registered):
        entry = {"clientConfig": {"service": {"path": f"/revision/{registered}"}}}
        return paths.token_for([entry], new)

    assert token_after(paths.first_token(old)) == paths.first_token(old)
    assert token_after("guessable") == paths.first_token(new) != paths.first_token(old)


OURS = excluding_namespaces(["a"])["matchExpressions"][0]
THEIRS = {"key": "managed", "operator": "DoesNotExist"}
THEIR_NAMES = OURS | {"values": ["theirs"]}


@pytest.mark.parametrize(
    ("stored_terms", "kept"),
    [
        ([OURS, THEIRS], [OURS, THEIRS]),
        ([THEIRS, OURS], [THEIRS, OURS]),
        ([THEIR_NAMES, OURS, THEIRS], [THEIR_NAMES, OURS, THEIRS]),
        ([THEIRS, OURS | {"values": ["a", "edited"]}], [THEIRS, OURS]),
        ([{"key": "nobody", "operator": "Exists"}, OURS], [OURS]),
        ([], [OURS]),
    ],
)
def test_a_platforms_exclusions_stay_where_they_are_and_other_edits_go(stored_terms, kept):
    def entry(terms):
        return {"name": "a", "namespaceSelector": {"matchExpressions": terms}}

    assert platforms.keep_added_terms([entry([OURS])], [entry(stored_terms)]) == [entry(kept)]
