"""The first tier of validation: what the API server refuses with no operator running."""

import pytest

from tests.support.api import Refused
from tests.support.objects import ROOT, policy
from tests.support.specs import EXAMPLES, INVALID, VALID
from tests.support.waiting import eventually

pytestmark = pytest.mark.oldest


@pytest.fixture(scope="module")
def schema_only(empty):
    empty.kubectl("apply", "-f", ROOT / "crds")
    empty.kubectl("wait", "--for=condition=Established", "-f", ROOT / "crds")
    return empty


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
    assert "created" in schema_only.kubectl("apply", "--dry-run=server", "-f", file)


def test_kubectl_explains_a_field(schema_only):
    explain = "explain", "gd.spec.guard.podMonitorInterval"
    assert eventually(lambda: "How often Guard checks" in schema_only.run_kubectl(*explain).stdout)
