"""What the leader keeps of an object does not grow with what a tenant puts in it."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from guard_defaults.cluster.loops import wait_until
from guard_defaults.cluster.policy_cache import PolicyCache
from guard_defaults.controller.coverage.informers import (
    MAX_EXCESS_BYTES,
    MAX_READS,
    WorkloadInformers,
)
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.coverage.index import WorkloadIndex
from guard_defaults.coverage.transforms import TOO_LARGE, Summarizer
from guard_defaults.knative import PodTemplate
from guard_defaults.policy.decision import MAX_ANNOTATION_BYTES, decide, size_of
from tests.support.deciding import policy_set
from tests.support.objects import ACTIVATE, ON, RECORD, owned, revision, service
from tests.support.workloads import deployed, index_of, put, revision_of, traffic, workloads_of

POLICIES = policy_set({"a": ON | {"templateAnnotations": {"read": "1"}}})
LONG = "x" * 100_000
MANY = {f"example.com/key-{number}": "1" for number in range(3000)}


def leaders_summarizer(policies=POLICIES):
    summarizer = Summarizer(MAX_EXCESS_BYTES)
    summarizer.learn(policies)
    return summarizer


@pytest.mark.parametrize("make", [service, revision])
@pytest.mark.parametrize(
    ("fields", "must_be_read_again"),
    [
        pytest.param({"annotations": {"unread": LONG}}, False, id="a long annotation"),
        pytest.param({"annotations": MANY}, False, id="many annotations"),
        pytest.param({"labels": MANY}, False, id="many labels"),
        pytest.param({"annotations": {RECORD: LONG}}, False, id="a record that is none"),
        pytest.param({"serviceAccountName": LONG}, False, id="a long ServiceAccount"),
        pytest.param({"annotations": {"read": LONG}}, True, id="a long value of a policy's key"),
        pytest.param({"annotations": {f"{ACTIVATE}-x": LONG}}, True, id="a long qpoption"),
        pytest.param({"annotations": {"Guard.knative.dev/x": LONG}}, True, id="a long shorthand"),
        pytest.param(
            {"annotations": MANY | {RECORD: json.dumps({"v": 1, "by": {"a": MANY}})}},
            True,
            id="a forged record",
        ),
    ],
)
def test_a_summary_stays_small(make, fields, must_be_read_again):
    obj = owned(make(**fields), LONG)
    summary = leaders_summarizer().summarize(obj["kind"], obj)
    assert len(repr(summary)) < 1200
    assert (summary.template.decode() is TOO_LARGE) == must_be_read_again


def test_a_change_shows_in_a_template_that_is_too_large_to_keep():
    one, other = (service(annotations={f"{ACTIVATE}-x": LONG + end}) for end in "12")
    summarize = leaders_summarizer().summarize
    assert summarize("Service", one) != summarize("Service", other)


@pytest.mark.parametrize(("tags", "is_read"), [(MAX_READS, True), (MAX_READS + 1, False)])
async def test_what_is_too_large_to_keep_is_read_again_up_to_a_limit(tags, is_read):
    own = {f"{ACTIVATE}-x": "enable=" + LONG}
    stored = service(annotations=own) | traffic({f"hello-{n}": "tag" for n in range(tags)})
    objects = {
        obj["metadata"]["name"]: obj
        for obj in [stored, *(revision_of(stored, n) for n in range(tags))]
    }

    async def get(path, query):
        return {"items": [objects[query["fieldSelector"].removeprefix("metadata.name=")]]}

    informers = WorkloadInformers(SimpleNamespace(get=get), PolicyCache(None, set()))
    informers.index.summarizer = informers.summarizer
    for obj in objects.values():
        put(informers.index, obj)
    workload = await informers.workload("Service", "default/hello")
    templates = [workload.stored, *(each.revision.template for each in workload.reachable)]
    assert [each.values for each in templates] == ([own] * (tags + 1) if is_read else [{}])
    assert workload.has_template == is_read


async def test_the_summaries_are_freed_as_soon_as_the_informers_stop():
    async def pages(path, query):
        yield {"metadata": {"resourceVersion": "1"}, "items": [service() | traffic({"other-1": 1})]}
        await asyncio.Event().wait()

    informers = WorkloadInformers(SimpleNamespace(pages=pages), PolicyCache(None, set()))
    running = asyncio.create_task(informers.run())
    await asyncio.wait_for(wait_until(lambda: informers.index.routes_to("default/other-1")), 10)
    running.cancel()
    await asyncio.wait([running])
    assert (informers.services.items, informers.index) == ({}, WorkloadIndex({}, {}, {}, {}))


def test_all_that_a_policy_gives_is_kept_however_large():
    specs = {"a": {"templateAnnotations": {f"key-{n}": "x" * 1000 for n in range(20)}}}
    summary = leaders_summarizer(policy_set(specs)).summarize("Service", deployed(specs))
    assert len(summary.template.decode().ours) == 20


@pytest.mark.parametrize(("over", "state"), [(0, "outdated"), (1, "violating")])
def test_annotations_that_are_not_kept_count_to_the_byte_towards_the_limit(over, state):
    ours = decide(POLICIES.resolve({}, {}), PodTemplate({}, True)).annotations
    room = MAX_ANNOTATION_BYTES - size_of(ours | {"unread": "é"})
    stored = service(annotations={"unread": "é" + "x" * (room + over)})
    (workload,) = workloads_of(index_of([stored], POLICIES))
    assert Assessor(POLICIES, {}).assess(workload).compliance[:2] == (state, {"a": state})


@pytest.mark.parametrize(
    ("spec", "must_list_again"),
    [
        ({"templateAnnotations": {"read": "2"}}, False),
        ({"guard": {"podMonitorInterval": "2s"}}, False),
        (ON | {"namespaceSelector": {"matchLabels": {"a": "b"}}, "workloads": ["a/b"]}, False),
        ({"templateAnnotations": {"new": "1"}}, True),
        (ON | {"objectSelector": {"matchLabels": {"a": "b"}}}, True),
    ],
)
def test_the_cluster_is_listed_again_only_for_a_key_that_was_not_kept(spec, must_list_again):
    assert leaders_summarizer().learn(policy_set({"b": spec})) == must_list_again
