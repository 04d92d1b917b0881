"""Hooks in the admission chain, and the API with which users write and try them."""

import asyncio
import copy
import sys
import threading

import pytest

from guard_defaults import hooks
from guard_defaults.admission import hook_loading
from guard_defaults.admission.chain import Chain
from guard_defaults.admission.hook_loading import NamedHook
from guard_defaults.admission.hook_runner import HookError
from guard_defaults.admission.review import Review
from guard_defaults.api.errors import CannotRunError
from guard_defaults.testing import CONTROLLER, try_hook
from tests.support import deciding
from tests.support.deciding import resolution
from tests.support.installing import declare
from tests.support.objects import ACTIVATE, annotations, owned, service
from tests.support.trouble_hooks import restless

BUILTIN = NamedHook("builtin", None)
RESTLESS = {"restless": "yes"}
HOOKED = "guard.security.knative.dev/hooked"
on_services = hooks.default("serving.knative.dev", "services")


def sets_timeout(seconds):
    return on_services(
        lambda obj, _: obj["spec"]["template"]["spec"].update(timeoutSeconds=seconds)
    )


async def mutate(links, obj, old=None, enabled=True, timeout=10):
    review = Review(
        operation="UPDATE" if old else "CREATE",
        group="serving.knative.dev",
        version="v1",
        resource="services",
        namespace="default",
        object=obj,
        old=old,
    )
    named = [link if link is BUILTIN else NamedHook("mine", link) for link in links]
    facts = deciding.KnownFacts({"cluster": {"guard": {"enabled": enabled}}})
    await Chain(named, facts, hook_timeout=timeout).run("mutate", review)
    return review.object


async def test_links_run_in_order_with_the_built_in_logic_among_them():
    seen = []
    look = on_services(lambda obj, _: seen.append(ACTIVATE in annotations(obj)))
    await mutate([look, BUILTIN, look], service())
    assert seen == [False, True]


@pytest.mark.parametrize(
    "now",
    [[sets_timeout(1), BUILTIN], [sets_timeout(2), BUILTIN], [BUILTIN, sets_timeout(2)], [BUILTIN]],
    ids=["the same hook", "a changed hook", "a moved hook", "no hook any more"],
)
async def test_the_same_file_again_keeps_a_template_that_a_hook_changed(now):
    stored = await mutate([sets_timeout(1), BUILTIN], service())
    assert await mutate(now, service(), stored, enabled=False) == stored


async def test_a_new_hook_waits_for_the_next_deploy():
    stored = await mutate([BUILTIN], service())
    links = [sets_timeout(1), BUILTIN]
    assert await mutate(links, service(), stored) == stored
    deployed = await mutate(links, service(image="app:2"), stored)
    assert deployed["spec"]["template"]["spec"]["timeoutSeconds"] == 1


async def test_the_users_change_to_a_hooked_field_is_a_deploy_and_drops_the_note():
    stored = await mutate([sets_timeout(1), BUILTIN], service())
    edited = copy.deepcopy(stored)
    edited["spec"]["template"]["spec"]["timeoutSeconds"] = 7
    deployed = await mutate([BUILTIN], edited, stored)
    assert deployed["spec"]["template"]["spec"]["timeoutSeconds"] == 7
    assert HOOKED not in annotations(deployed)


async def test_what_the_user_sent_is_remembered_through_a_second_pass():
    links = [restless, BUILTIN]
    stored = await mutate(links, await mutate(links, service(labels=RESTLESS)))
    assert await mutate(links, service(labels=RESTLESS), stored) == stored


async def test_a_note_in_version_1_is_read():
    note = '{"edits":[[["spec","timeoutSeconds"],"74234e98afe7498f","6b86b273ff34fce1"]],"v":1}'
    stored = service(annotations={HOOKED: note}, timeoutSeconds=1)
    assert await mutate([BUILTIN], service(), stored) == stored


@pytest.mark.parametrize("note", ["", "[]", '{"v":1,"edits":[[1,2,3]]}', '{"v":1,"edits":[[]]}'])
async def test_a_damaged_note_blocks_no_deploy(note):
    deployed = await mutate([BUILTIN], service(annotations={HOOKED: note}))
    assert ACTIVATE in annotations(deployed)
    assert HOOKED not in annotations(deployed)


async def blocks_its_loop(obj, request):
    threading.Event().wait()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda obj, _: obj, "raised TypeError: a hook returns None"),
        (lambda obj, _: obj.update(a={1}), "raised TypeError"),
        (lambda *_: sys.exit(1), "raised RuntimeError: SystemExit"),
        (lambda *_: next(iter([])), "raised RuntimeError: StopIteration"),
        (lambda obj, _: obj["spec"]["template"].update(metadata=1), "left a malformed object"),
    ],
)
async def test_a_faulty_hook_is_an_error_with_its_name(function, cause):
    with pytest.raises(HookError, match=f'hook "mine" {cause}'):
        await mutate([on_services(function)], service())


@pytest.mark.parametrize("function", [blocks_its_loop, lambda *_: asyncio.Event().wait()])
async def test_a_hook_that_never_returns_overruns(function):
    with pytest.raises(HookError, match="overran"):
        await mutate([on_services(function)], service(), timeout=0.05)


@pytest.mark.parametrize(
    ("options", "write", "runs"),
    [
        ({}, {}, True),
        ({"version": "v2"}, {}, False),
        ({"operations": ["UPDATE"]}, {}, False),
        ({"operations": ["DELETE"]}, {"operation": "DELETE"}, True),
        ({"selector": {"matchLabels": {"a": "b"}}}, {}, False),
        (
            {"selector": {"matchLabels": {"a": "b"}}},
            {"old_object": service(labels={"a": "b"})},
            True,
        ),
        ({}, {"user": CONTROLLER}, False),
        ({"controller_writes": True}, {"user": CONTROLLER}, True),
    ],
)
def test_a_hook_runs_on_the_writes_that_it_asked_for(options, write, runs):
    hook = hooks.validate("serving.knative.dev", "services", **options)(lambda _, r: r.warn("ran"))
    assert try_hook(hook, service(), **write).warnings == (["ran"] if runs else [])


def test_a_validating_hook_changes_nothing():
    hook = hooks.validate("serving.knative.dev", "services")(lambda obj, _: obj.clear())
    assert try_hook(hook, service()).object == service()


def test_the_template_of_an_owned_configuration_is_not_changed():
    hook = hooks.default("serving.knative.dev", "configurations")(sets_timeout(1).function)
    configuration = owned(service(kind="Configuration"), "Service")
    assert try_hook(hook, configuration).object == configuration


def test_a_hook_on_the_controllers_writes_does_not_hold_back_a_rollout():
    def configuration(enabled):
        matched = resolution({"cluster": {"guard": {"enabled": enabled}}})
        stored = deciding.default(matched, service(kind="Configuration"), None).object
        return owned(stored, "Service")

    look = hooks.default("serving.knative.dev", "configurations", controller_writes=True)
    new, old = configuration(True), configuration(False)
    assert try_hook(look(lambda *_: None), new, old_object=old, user=CONTROLLER).object == new


def test_try_hook_raises_the_hooks_own_error():
    with pytest.raises(KeyError, match="absent"):
        try_hook(on_services(lambda obj, _: obj["absent"]), service())


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("apps/v1", "deployments"), {}, "with no version"),
        (("apps", "Deployment"), {}, "lower-case plural"),
        (("apps", "deployments"), {"version": "*"}, "None for all"),
        (("apps", "deployments"), {"operations": "CREATE"}, "must be a list"),
        (("apps", "deployments"), {"operations": ["DELETE"]}, "must be a list"),
        (("apps", "deployments"), {"selector": {"a": "b"}}, "Extra inputs"),
        (("apps", "deployments"), {"selector": {"matchLabels": {'"': ""}}}, "not a label key"),
    ],
)
def test_a_bad_registration_says_what_is_wrong(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        hooks.default(*arguments, **options)


@pytest.mark.parametrize(
    ("target", "message"),
    [("no_such_module:x", "ModuleNotFoundError"), ("json:loads", "json:loads is not a hook")],
)
def test_a_hook_that_cannot_be_loaded_is_named(tmp_path, monkeypatch, target, message):
    monkeypatch.syspath_prepend(declare(tmp_path, broken=target))
    with pytest.raises(CannotRunError, match=f'hook "broken" cannot be loaded: {message}'):
        hook_loading.load(["broken"])
    assert hook_loading.load([]) == [BUILTIN]
