"""The first tier of validation: what the API server refuses with no operator running."""

import contextlib
import subprocess
from pathlib import Path

import pytest
import yaml

from guard_defaults.api.validation import validate
from guard_defaults.crd import definition as crd
from tests.support.api import Refused, ref
from tests.support.objects import ON, ROOT, policy
from tests.support.specs import EXAMPLES, INVALID, VALID
from tests.support.waiting import eventually

pytestmark = pytest.mark.oldest

RELEASES = {"0.1": "99d12d6", "0.2": "08e85a9", "0.3": "98781c4"}
SLASH = {"mode": "Enforce", "guard": {"enabled": True, "url": "https://guard-service.example/"}}


def released_files(commit, folder):
    """The objects in a folder, as that commit had them."""

    def git(*arguments):
        return subprocess.check_output(["git", "-C", ROOT, *arguments], text=True)

    paths = git("ls-tree", "--name-only", commit, f"{folder}/").split()
    return [yaml.safe_load(git("show", f"{commit}:{path}")) for path in paths]


def install(sandbox, definition):
    """Apply a CRD, and wait until the API server defaults policies by it."""
    marked = yaml.safe_load(yaml.safe_dump(definition))
    revision = marked["metadata"]["annotations"]["guard.security.knative.dev/schema-revision"]
    fields = marked["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    fields[f"revision{revision}"] = {"type": "string"}
    sandbox.api.apply(marked)
    probe = policy(**ON) | {f"revision{revision}": "served"}

    def is_served():
        with contextlib.suppress(Refused):
            return sandbox.api.create(probe, dryRun="All", fieldValidation="Strict")

    eventually(is_served)


@pytest.fixture(scope="module")
def stored_earlier(empty):
    """Policies by name, as each release's CRD stored its examples and what is now frowned on."""
    stored = {}
    for release, commit in RELEASES.items():
        (definition,) = released_files(commit, "crds")
        install(empty, definition)
        examples = released_files(commit, "manifests/examples")
        for obj in [*examples, policy("slash", **SLASH), policy("for-all", mode="Exempt")]:
            name = f"{obj['metadata']['name']}.{release}"
            stored[name] = empty.api.create(policy(name, **obj["spec"]), fieldValidation="Strict")
    empty.api.create(policy("for-all.edited", mode="Exempt"))
    return stored


@pytest.fixture(scope="module")
def schema_only(empty, stored_earlier):
    """Today's CRD, applied over those of the earlier releases."""
    (definition,) = map(yaml.safe_load, map(Path.read_text, (ROOT / "crds").glob("*.yaml")))
    install(empty, definition)
    empty.api.apply(definition)
    return empty


def test_the_policies_of_earlier_releases_open_whole(schema_only, stored_earlier):
    for name, earlier in stored_earlier.items():
        spec = schema_only.api.get(earlier)["spec"]
        assert spec == earlier["spec"], name
        if name.startswith("for-all"):
            assert "must say whom it is for" in str(validate(spec).errors)
        else:
            assert validate(spec).spec.model_dump(by_alias=True, exclude_unset=True) == spec


def test_a_stored_exemption_for_everything_can_be_edited_and_deleted(schema_only):
    api = schema_only.api
    earlier = api.get(ref("GuardDefaults", "for-all.edited"))
    assert api.patch(earlier, {"status": {"reason": "Invalid"}}, "/status")["status"]
    assert api.patch(earlier, {"metadata": {"labels": {"a": "b"}}})["metadata"]["labels"]
    assert api.patch(earlier, {"spec": {"reason": "SEC-1"}})["spec"]["reason"] == "SEC-1"

    api.patch(earlier, {"spec": {"workloads": ["a/b"]}}, dryRun="All")
    api.delete(earlier)
    assert api.find(earlier) is None


@pytest.mark.parametrize(
    ("spec", "edit"),
    [
        ({"mode": "Exempt", "workloads": ["a/b"]}, {"workloads": None}),
        (ON, {"mode": "Exempt", "guard": None}),
    ],
)
def test_no_edit_makes_a_policy_exempt_everything(schema_only, spec, edit):
    stored = schema_only.api.create(policy("edited", **spec))
    with pytest.raises(Refused, match="must say whom it is for"):
        schema_only.api.patch(stored, {"spec": edit})
    schema_only.api.delete(stored)


@pytest.mark.parametrize("case", INVALID, ids=lambda case: case["name"])
def test_the_schema_refuses(schema_only, case):
    with pytest.raises(Refused) as refusal:
        schema_only.api.create(policy(**case["spec"]), dryRun="All", fieldValidation="Strict")
    assert case["schema_says"] in refusal.value.message


@pytest.mark.parametrize("name", VALID)
def test_the_schema_accepts(schema_only, name):
    stored = schema_only.api.create(policy(**VALID[name]), dryRun="All", fieldValidation="Strict")
    assert stored["spec"]["mode"] == VALID[name].get("mode", "Default")


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_the_schema_accepts_each_example(schema_only, file):
    example = yaml.safe_load(file.read_text())
    assert schema_only.api.create(example, dryRun="All", fieldValidation="Strict")["spec"]


def test_kubectl_explains_a_field(schema_only):
    explain = "explain", "gd.spec.guard.podMonitorInterval"
    assert eventually(lambda: "How often Guard checks" in schema_only.run_kubectl(*explain).stdout)


def test_kubectl_get_fits_100_columns_beside_the_longest_reason(schema_only):
    name = "back.payments.checkout"
    stored = schema_only.api.create(policy(name, mode="Enforce", **ON))
    counts = dict.fromkeys(("matched", "current", "outdated", "overridden", "violating"), 20_000)
    status = {"reason": "KnativeConfigNotFound", "coverage": counts | {"unguarded": 20_000}}
    schema_only.api.patch(stored, {"status": status}, "/status")
    table, wide = (schema_only.kubectl("get", "gd", name, *flags) for flags in ([], ["-o", "wide"]))
    schema_only.api.delete(stored)

    header, row = table.splitlines()
    assert " ".join(header.split()) == "NAME MODE READY REASON OUTDATED VIOLATING UNGUARDED"
    assert max(len(header), len(row)) <= 100, table
    assert {"PRIORITY", "PREREQUISITES", "MATCHED", "EXPIRES", "AGE"} <= set(wide.split())


def test_the_api_server_stores_the_definition_as_we_write_it(schema_only):
    """If it dropped or changed a field, the operator would apply the CRD again and again."""
    wanted = crd.definition()
    stored = schema_only.api.get(wanted)
    assert stored["spec"]["versions"] == wanted["spec"]["versions"]
    assert stored["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
