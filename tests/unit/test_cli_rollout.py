"""The parts of a rollout that a cluster shows only by chance."""

import argparse
import json
import shlex

import pytest

from guard_defaults.cli.rollout import display, services
from guard_defaults.cli.rollout.plan import Step
from guard_defaults.cli.rollout.services import Mark
from guard_defaults.policy.policies import NOTHING
from guard_defaults.policy.standing import Stored, standing
from tests.support.command import run
from tests.support.objects import ROLLOUT, service


def with_status(observed, created, ready, **conditions):
    obj = service()
    obj["metadata"]["generation"] = 2
    obj["status"] = {
        "observedGeneration": observed,
        "latestCreatedRevisionName": created,
        "latestReadyRevisionName": ready,
        "conditions": [{"type": kind, "status": status} for kind, status in conditions.items()],
    }
    return obj


BEFORE = with_status(1, "a-1", "a-1", Ready="True")
MARK = Mark.new(BEFORE, BEFORE)


@pytest.mark.parametrize("flags", [[""], ["-n", ""], ["-n", "a,"], ["--namespace-selector", " "]])
def test_an_empty_name_is_refused_before_it_can_widen_a_rollout(flags):
    with pytest.raises(SystemExit, match="2"):
        run("rollout", "--yes", "--kubeconfig=/nowhere", *flags)


@pytest.mark.parametrize("flag", ["--selector", "--from-policy"])
def test_a_blank_filter_is_refused_before_it_can_widen_a_rollout(flag):
    assert f"{flag} is empty" in run("rollout", "--yes", "--kubeconfig=/nowhere", flag, " ").err


def test_two_requests_in_one_second_differ():
    assert MARK.text() != MARK.text()


def test_a_mark_holds_only_for_the_template_that_it_made():
    marked = {"metadata": {"annotations": {ROLLOUT: MARK.text()}}}
    assert Mark.of(service() | marked).previous == "a-1"
    assert Mark.of(service(image="other") | marked) is None


def test_a_status_about_the_revision_before_is_neither_success_nor_failure():
    assert services.ready_revision(BEFORE, MARK) is None
    assert services.ready_revision(with_status(2, "a-1", "a-1", Ready="True"), MARK) is None
    assert services.failure(with_status(1, "a-1", None, Ready="False")) is None


def test_a_route_that_lags_does_not_fail_a_revision():
    obj = with_status(2, "a-2", "a-2", ConfigurationsReady="True", Ready="False")
    assert (services.ready_revision(obj, MARK), services.failure(obj)) == ("a-2", None)


def test_the_way_back_keeps_tags_and_its_text_stays_text(capsys):
    nasty = "a'; $(reboot) \x1b[2J"
    pinned = {"revisionName": "a-0", "percent": 10}
    obj = service()
    obj["spec"]["traffic"] = [pinned, {"latestRevision": True, "percent": 90, "tag": nasty}]
    step = Step(obj, standing(NOTHING, Stored.of(obj)), "failed", mark=MARK)
    flags = {"output": "table", "dry_run": False, "kubeconfig": None, "context": "my $HOME"}
    display.show_end([step], argparse.Namespace(**flags), interrupted=False)

    line = capsys.readouterr().out.splitlines()[-1]
    words = shlex.split(line)
    assert line.isprintable()
    assert words[:2] == ["kubectl", "--context=my $HOME"]
    back = {"latestRevision": False, "percent": 90, "tag": nasty, "revisionName": "a-1"}
    assert json.loads(words[-1]) == {"spec": {"traffic": [pinned, back]}}
