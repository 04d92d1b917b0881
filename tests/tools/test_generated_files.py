"""The files that are made from the code are current, and so is the CRD's revision."""

import hashlib
import json

import pytest

from guard_defaults.crd import definition as crd
from hack.generate import FILES
from tests.support.objects import ROOT

# The digest of the definition at each revision.
REVISIONS = {
    1: "ef483be13f047615",
    2: "f1e2f861c851c290",
    3: "2266887b6cdc9c05",
    4: "cca105c02da1b06d",
}


@pytest.mark.parametrize("path", FILES)
def test_generated_file_is_current(path):
    assert (ROOT / path).read_text() == FILES[path](), "run `make generate`"


def test_a_changed_definition_has_a_new_revision():
    text = json.dumps(crd.definition()["spec"], sort_keys=True)
    assert REVISIONS.get(crd.REVISION) == hashlib.sha256(text.encode()).hexdigest()[:16]


def test_every_field_is_described_for_kubectl_explain():
    def undescribed(node, path):
        for name, field in node.get("properties", {}).items():
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(field, f"{path}.{name}")
        if "items" in node:
            yield from undescribed(node["items"], path)

    assert list(undescribed(crd.schema(), "")) == [".apiVersion", ".kind", ".metadata"]
