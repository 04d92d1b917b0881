"""How the layer's objects are compared with what they should be, and how refusals are retried."""

import pytest

from guard_defaults.connection.client import ApiError
from guard_defaults.controller.registration.layer_objects import LayerObjects
from guard_defaults.controller.registration.layer_steps import Action, ObjectState, Part
from guard_defaults.native.compiler import CompiledLayer
from tests.support.registration import run_options

POLICY, BINDING, FILLER, FILLER_BINDING = Part
FIRST, SECOND = (CompiledLayer({"version": n}, {"version": n}, str(n)) for n in (1, 2))


class Layer:
    """The real LayerObjects, over a stand-in for the client that fails with `status` if set."""

    def __init__(self):
        self.now, self.status, self.alter = 0, None, lambda spec: spec
        self.objects = LayerObjects(self, run_options(), lambda: self.now)
        for informer in self.objects.informers:
            informer.served = True
        self.objects.observe(FIRST)

    async def apply(self, path, obj):
        if self.status is not None:
            raise ApiError(self.status, "no")
        stored = obj | {"spec": self.alter(obj["spec"])}
        self.show(stored)
        return stored

    def show(self, policy):
        """Give the validating policy's informer this object, or none."""
        self.objects.informers[0].items = {"guard-defaults": policy} if policy else {}

    def state(self, wanted):
        return self.objects.observe(wanted)[POLICY]

    async def write(self, part, status=None):
        self.status = status
        await self.objects.change(Action("write", part))

    def wait_for_retry(self):
        """The seconds until the failed write may be tried again."""
        start = self.now
        while self.objects.backing_off(self.now):
            self.now += 0.5
        return self.now - start


def test_a_new_leader_takes_a_difference_for_damage_only_once_it_has_seen_the_object_current():
    layer = Layer()
    assert layer.state(FIRST) is ObjectState.ABSENT
    layer.show({"spec": {"version": 0}})
    assert layer.state(FIRST) is ObjectState.OUTDATED
    layer.show({"spec": FIRST.validating})
    assert layer.state(FIRST) is ObjectState.CURRENT
    assert layer.state(SECOND) is ObjectState.OUTDATED
    layer.show({"spec": {"version": 0}})
    assert layer.state(SECOND) is ObjectState.EDITED
    layer.show(None)
    assert layer.state(SECOND) is ObjectState.DELETED


async def test_what_a_platform_makes_of_our_write_counts_as_current():
    layer = Layer()
    layer.alter = lambda spec: spec | {"added": True}
    await layer.write(POLICY)
    assert layer.state(FIRST) is ObjectState.CURRENT
    assert layer.state(SECOND) is ObjectState.OUTDATED


@pytest.mark.parametrize(
    ("part", "status", "is_refused"),
    [
        (POLICY, 422, True),
        (POLICY, 413, True),
        (POLICY, 403, False),
        (BINDING, 500, False),
        (FILLER, 422, True),
        (FILLER_BINDING, 403, True),
        (FILLER, 409, False),
        (FILLER, 0, False),
    ],
)
async def test_which_failures_count_as_refusals_at_once(part, status, is_refused):
    layer = Layer()
    await layer.write(part, status)
    assert layer.objects.unwritable == ({part} if is_refused else set())


async def test_retries_slow_down_and_a_403_is_a_refusal_after_30_s():
    layer, history = Layer(), []
    for _ in range(8):
        await layer.write(POLICY, 403)
        history.append((POLICY in layer.objects.unwritable, layer.wait_for_retry()))
    assert history == [(False, delay) for delay in (0.5, 1, 2, 4, 8, 16)] + [(True, 30)] * 2


async def test_a_refusal_stands_through_a_passing_error_and_ends_with_a_success():
    layer = Layer()
    for status in (422, 0):
        await layer.write(POLICY, status)
        assert layer.objects.unwritable == {POLICY}
    await layer.write(POLICY)
    assert layer.objects.unwritable == set()


async def test_another_version_is_tried_without_waiting():
    layer = Layer()
    await layer.write(POLICY, 422)
    assert layer.objects.backing_off(0) == {Action("write", POLICY)}
    layer.objects.observe(SECOND)
    assert layer.objects.backing_off(0) == set()
