"""Which workloads there are, whatever tenants do to their objects."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_defaults.api.unstructured import put as with_field
from guard_defaults.controller.coverage.tally import Tally, coverage_of, display_name, result_of
from guard_defaults.coverage import transforms
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.coverage.index import KINDS
from guard_defaults.coverage.protection import ProtectionInputs
from guard_defaults.coverage.readiness import Readiness
from tests.support.deciding import policy_set
from tests.support.objects import (
    ACTIVATE,
    GUARDED,
    ON,
    RECORD,
    annotations,
    owned,
    revision,
    service,
)
from tests.support.workloads import (
    deployed,
    index_of,
    put,
    revision_of,
    route,
    traffic,
    workloads_of,
)

A, B = service("a"), service("b")
CONFIGURATION = service("a", kind="Configuration")
A1, A2 = revision_of(A), revision_of(A, "00002")
TO_A1 = traffic({"a-00001": 100})
ELSEWHERE = route("elsewhere") | TO_A1
STRIPPED = revision("a-00001")


def deleting(obj):
    return with_field(obj, ("metadata", "deletionTimestamp"), "2027-01-01T00:00:00Z")


# The objects, and each workload with the share of each of its reachable Revisions.
CASES = {
    "a Service stands for its Configuration and Route": (
        [A | TO_A1, owned(CONFIGURATION, "Service", "a"), route("a") | TO_A1, A1, A2],
        {"Service a": {"a-00001": 100}},
    ),
    "a standalone Route reaches a Service's old Revision": (
        [A | traffic({"a-00002": 100}), route("r") | traffic({"a-00001": "old"}), A1, A2],
        {"Service a": {"a-00002": 100, "a-00001": 0}},
    ),
    "a Service sends to another's Revision": (
        [A, B | TO_A1, A1],
        {"Service a": {"a-00001": 100}, "Service b": {"a-00001": 100}},
    ),
    "being deleted, and still reachable": (
        [deleting(A | TO_A1), A1],
        {"Service a": {"a-00001": 100}},
    ),
    "being deleted, and out of reach": ([deleting(A), A1], {}),
    "a Configuration names another Service as its owner": (
        [B, owned(CONFIGURATION, "Service", "b"), ELSEWHERE, A1],
        {"Service b": {}, "Configuration a": {"a-00001": 100}},
    ),
    "a Configuration's owner does not exist": (
        [owned(CONFIGURATION, "Service", "a")],
        {"Configuration a": {}},
    ),
    "a stripped Revision stays its Configuration's": (
        [CONFIGURATION, ELSEWHERE, STRIPPED],
        {"Configuration a": {"a-00001": 100}},
    ),
    "so does one with a false owner": (
        [CONFIGURATION, B, ELSEWHERE, owned(STRIPPED, "Configuration", "b")],
        {"Service b": {"a-00001": 100}, "Configuration a": {"a-00001": 100}},
    ),
    "a Revision with a name of the user's choosing": (
        [A, route("r") | traffic({"blue": 5}), owned(revision("blue"), "Configuration", "a")],
        {"Service a": {"blue": 5}},
    ),
    "a reachable Revision with no workload counts by itself": (
        [ELSEWHERE, STRIPPED, revision("unreached")],
        {"Revision a-00001": {"a-00001": 100}},
    ),
    "a Route with too many targets to keep is named": (
        [route("r") | traffic({f"r-{n}": 1 for n in range(transforms.MAX_TARGETS + 1)})],
        {"Route r": {}},
    ),
}


@pytest.mark.parametrize("title", CASES)
def test_each_reachable_revision_counts_under_some_workload(title):
    objects, expected = CASES[title]
    shares = {
        f"{workload.kind} {workload.name}": {each.name: each.percent for each in workload.reachable}
        for workload in workloads_of(index_of(objects))
    }
    assert shares == expected


def test_a_revision_is_decoded_with_its_own_names():
    stored = service(
        "cart", annotations=GUARDED | {"unread": "x"}, serviceAccountName="cart-runner"
    )
    objects = [stored | traffic({"cart-00001": 100}), revision_of(stored)]
    (workload,) = workloads_of(index_of(objects))
    decoded = workload.reachable[0].revision
    assert decoded.template.values == GUARDED
    assert decoded.service_account == "cart-runner"
    assert decoded.configuration == decoded.service == decoded.guardian_name == "cart"


def test_the_revisions_and_routes_of_like_services_share_their_values():
    one, other = (service(name, annotations=GUARDED) for name in ("one", "other"))
    summarize = transforms.Summarizer().summarize
    made = revision_of(one), revision_of(other, "00007")
    assert summarize("Revision", made[0]) is summarize("Revision", made[1])
    routes = [route(name) | traffic({f"{name}-00001": 100}) for name in ("one", "other")]
    assert summarize("Route", routes[0]) is summarize("Route", routes[1])


def test_a_revision_whose_name_fits_a_neighbour_is_not_taken_for_relabelled():
    named = revision_of(A, "v2-1")
    index = index_of([A | traffic({"a-v2-1": 100}), service("a-v2"), named])
    assert not index.revision("default/a-v2-1").is_relabelled
    moved = revision("a-00001", labels={"serving.knative.dev/service": "b"})
    index = index_of([A | TO_A1, B, owned(moved, "Configuration", "b")])
    assert index.revision("default/a-00001").expected_service == "a"


def test_a_change_to_one_service_affects_none_of_its_neighbours():
    services = [service(f"s{n}") | traffic({f"s{n}-00001": 100}) for n in range(50)]
    index = index_of([*services, *map(revision_of, services)])
    assert put(index, services[7]) == {"default/s7", "default/s7-00001"}


ASSESSOR = Assessor(policy_set({"cluster": {"mode": "Enforce", "guard": {"enabled": True}}}), {})
INPUTS = ProtectionInputs(lambda *_: Readiness(True), False, ())


def count(tally, index, keys):
    for kind, key in ((kind, key) for kind in KINDS for key in keys):
        workload = index.workload(kind, key)
        result = workload and result_of(workload, ASSESSOR, INPUTS, ["cluster"])
        tally.put(display_name(kind, key), result)
    return tally.groups, coverage_of(tally.by_policy()["cluster"], True)


DEFAULTED = annotations(deployed({"cluster": ON}))
NAMES = ["a", "b", "a-1", "a-2", "a-x", "b-1", "a-1-1"]


def any_object(random):
    kind, name = random.choice(KINDS), random.choice(NAMES)
    own = random.choice([{}, GUARDED, DEFAULTED, {ACTIVATE: "disable"}, {"k": 1}])
    named, owner = random.choices([None, None, *NAMES], k=2)
    if kind == "Revision":
        labels = {"serving.knative.dev/service": named}
        obj = revision(name, annotations=own, labels=labels)
    else:
        obj = service(name, kind=kind, annotations=own, revision=named)
        obj |= traffic(dict.fromkeys(random.sample(NAMES, random.randrange(3)), 50))
        obj["status"]["latestCreatedRevisionName"] = random.choice(NAMES)
    if owner:
        obj = owned(obj, "Configuration" if kind == "Revision" else "Service", owner)
    return deleting(obj) if random.random() < 0.2 else obj


@pytest.mark.parametrize("gone", [0.3, 0.7])
def test_counting_only_what_a_change_affects_equals_a_count_from_scratch(gone):
    index, tally, stored, random = index_of([]), Tally(), {}, Random(1)
    for _ in range(200):
        obj, deleted = any_object(random), random.random() < gone
        stored[obj["kind"], obj["metadata"]["name"]] = None if deleted else obj
        followed = count(tally, index, put(index, obj, deleted))
        fresh = index_of(filter(None, stored.values()))
        assert followed == count(Tally(), fresh, [f"default/{name}" for name in NAMES])


WORDS = st.sampled_from(["revisionName", "percent", "tag", "a", "a-00001", "\0", ACTIVATE, RECORD])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
PLACES = [
    *("metadata labels", "metadata annotations", "metadata ownerReferences", "spec", "status"),
    *("metadata managedFields", "spec serviceAccountName", "spec automountServiceAccountToken"),
    *("spec template", "spec template metadata annotations", "spec template metadata name"),
    *("status traffic", "status conditions", "status latestCreatedRevisionName"),
]


@settings(max_examples=150)
@given(st.integers(0, 3), st.dictionaries(st.sampled_from(PLACES), ANYTHING, max_size=3))
def test_an_object_of_any_shape_is_counted_and_leaves_the_others_alone(which, damage):
    objects = [A | TO_A1, CONFIGURATION, ELSEWHERE, A1]
    for place, value in damage.items():
        objects[which] = with_field(objects[which], place.split(), value)
    index = index_of([*objects, B | traffic({"b-00001": 100}), revision_of(B)])
    tally = Tally()
    count(tally, index, [key for kind in KINDS for key in index.of_kind(kind)])
    results = tally.namespaces["default"]
    assert {"default/a", "default/a (Configuration)"} <= results.keys()
    assert results["default/b"].result.protection == ("unguarded", ("not-deployed",))
