"""`validate`, and what all commands share: the terminal, and the time that they take to start."""

import os
import subprocess
import sys

import pytest
import yaml

from tests.support.command import run, unwrapped, written
from tests.support.objects import ROOT, policy, service
from tests.support.specs import INVALID

FAULTS = """\
apiVersion: guard.security.knative.dev/v1alpha1
kind: GuardDefaults
metadata:
  name: Cluster
spec:
  mod: Enforce
  qpoptions:
    a-config-b: on
    a-config-c: Joe
"""


def test_every_finding_has_its_file_line_and_field():
    code, out, _ = run("validate", "-f", "-", stdin=FAULTS)
    assert code == 1
    assert [line.split(": ")[:3] for line in out.splitlines() if line[0] != " "] == [
        ["<stdin>:4", "error", "metadata.name"],
        ["<stdin>:6", "error", "spec.mod"],
        ["<stdin>:8", "error", "spec.qpoptions[a-config-b]"],
        ["<stdin>:9", "warning", "spec.qpoptions[a-config-c]"],
        ["1 policy", "3 errors, 1 warning"],
    ]


def test_json_and_yaml_hold_the_same_findings():
    found = run("validate", "-f", "-", "-o", "json", stdin=FAULTS).json
    assert found == yaml.safe_load(run("validate", "-f", "-", "-o", "yaml", stdin=FAULTS).out)
    assert found["summary"] == {"policies": 1, "errors": 3, "warnings": 1}
    assert found["items"][1] == {
        "file": "<stdin>",
        "line": 6,
        "severity": "error",
        "policy": "Cluster",
        "field": "spec.mod",
        "message": 'unknown field; did you mean "mode"?',
    }


@pytest.mark.parametrize("case", INVALID, ids=lambda case: case["name"])
def test_an_invalid_spec_is_reported_at_its_field(case):
    ran = run("validate", "-f", "-", stdin=[policy(**case["spec"])])
    assert ran.code == 1
    assert f"error: {case['field']}: " in unwrapped(ran.out)


def test_a_warning_fails_only_under_strict():
    warned = [policy(templateAnnotations={"a": "{{ .Values.a }}"})]
    ran = run("validate", "-f", "-", stdin=warned)
    assert ran.code == 0
    assert "unrendered Helm template" in unwrapped(ran.out)
    assert run("validate", "--strict", "-f", "-", stdin=warned).code == 1


def test_a_broken_file_does_not_hide_the_faults_of_the_next(tmp_path):
    (tmp_path / "a.yaml").write_text("a: [\n")
    first = written(tmp_path / "b.yaml", policy(mode="Exempt", workloads=["a/b"]))
    written(tmp_path / "c.yaml", policy(mode="Exempt", workloads=["a/b"]), service())
    ran = run("validate", "-f", tmp_path)
    assert ran.code == 1
    assert "not valid YAML" in ran.entry("a.yaml:")
    assert ran.entry("c.yaml:4").endswith(f"is also the name of the policy at {first}:1")
    assert ran.entry("policies:") == "2 policies: 2 errors, 0 warnings (1 other object not checked)"


def test_input_with_no_policy_does_not_pass():
    assert run("validate", "-f", "-", stdin=[service()]).code == 2


def test_a_terminal_that_lacks_a_character_gets_an_escape(tmp_path):
    file = written(tmp_path / "a.yaml", policy("é", mode="Exempt", workloads=["a/b"]))
    command = [sys.executable, "-m", "guard_defaults", "validate", "-f", file]
    ran = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, stdout=subprocess.PIPE
    )
    assert '"\\xe9" is not a name' in unwrapped(ran.stdout.decode("ascii"))


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_is_for_terminals(no_color, coloured):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "guard_defaults", "validate", "-f", "-"]
    env = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run(command, input=FAULTS.encode(), stdout=theirs, env=env)
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert (b"\x1b[31merror\x1b[0m" if coloured else b": error: ") in shown
    assert coloured or b"\x1b" not in shown


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("rollout --help", {"asyncio", "kubernetes", "pydantic", "rich", "yaml"}),
        ("validate -f .", {"kopf", "kubernetes"}),
        ("preview -f . --policies .", {"kopf", "kubernetes"}),
        ("import --qpoptions a-activate:enable", {"kopf", "kubernetes"}),
    ],
)
def test_a_command_imports_nothing_heavy_that_it_does_not_need(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "guard_defaults", *arguments.split()]
    folder = ROOT / "manifests/examples"
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & unwanted


EXEMPTION = """\
apiVersion: guard.security.knative.dev/v1alpha1
kind: GuardDefaults
metadata: {name: cart}
spec:
  mode: Exempt
  workloads: [shop/legacy-cart]
  expires: WHEN
  reason: Waits for the new base image, SEC-142
  contact: https://wiki.example.com/guard
"""


@pytest.mark.parametrize("when", ["2999-03-01T00:00:00Z", "2999-03-01T05:30:00.5+05:30"])
def test_an_expiry_needs_no_quotes(when):
    ran = run("validate", "--strict", "-f", "-", stdin=EXEMPTION.replace("WHEN", when))
    assert (ran.code, ran.out) == (0, "1 policy: 0 errors, 0 warnings\n")


@pytest.mark.parametrize("when", ["2999-03-01", "2999-03-01 00:00:00Z", "2999-03-01T00:00:00"])
def test_an_expiry_that_is_not_rfc_3339_is_shown_the_right_form(when):
    said = run("validate", "-f", "-", stdin=EXEMPTION.replace("WHEN", when)).entry("<stdin>:7")
    assert f'spec.expires: "{when}" is not' in said
    assert said.endswith('like "2030-03-01T00:00:00Z"')
