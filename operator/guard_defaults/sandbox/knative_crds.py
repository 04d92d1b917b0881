"""Knative's CRDs for the sandbox: those in `KNATIVE_CRDS`, or small stand-ins."""

import json
import os
from pathlib import Path

from guard_defaults.api import names
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object

VARIABLE = "KNATIVE_CRDS"

_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_STRINGS = {"type": "object", "additionalProperties": {"type": "string"}}
_METADATA = _ANYTHING | {"properties": {"annotations": _STRINGS, "labels": _STRINGS}}
_TEMPLATE = {"type": "object", "properties": {"metadata": _METADATA, "spec": _ANYTHING}}
_TRAFFIC = {"type": "array", "items": _ANYTHING}
_WITH_TEMPLATE = _ANYTHING | {"properties": {"template": _TEMPLATE, "traffic": _TRAFFIC}}


def crds(scratch: Path) -> Path:
    """A file or folder for `kubectl apply -f`. Stand-ins are written into the folder `scratch`."""
    if given := os.environ.get(VARIABLE):
        if not Path(given).is_dir():
            raise CannotRunError(f"{VARIABLE} is {given}, which is not a folder")
        return Path(given)
    items = [
        stand_in(names.SERVING, "v1", "Service", _WITH_TEMPLATE, "ksvc", "kservice"),
        stand_in(names.SERVING, "v1", "Configuration", _WITH_TEMPLATE, "config", "cfg"),
        stand_in(names.SERVING, "v1", "Revision", _ANYTHING, "rev"),
        stand_in(names.SERVING, "v1", "Route", _ANYTHING, "rt"),
        stand_in(names.GROUP, "v1alpha1", "Guardian"),
    ]
    file = scratch / "knative-crds.json"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return file


def stand_in(
    group: str, version: str, kind: str, spec: Object = _ANYTHING, *short_names: str
) -> Object:
    """A CRD for a namespaced kind. `spec` is the schema of its spec."""
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "properties": {"spec": spec, "status": _ANYTHING}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "shortNames": list(short_names)},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }
