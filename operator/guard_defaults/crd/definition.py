"""Reading the generated CRD. hack/crd/ makes it from the models in `api`."""

import json
from importlib.resources import files

from guard_defaults.api.names import SCHEMA_REVISION, Object


def definition() -> Object:
    """A fresh copy, which the caller may edit."""
    parsed: Object = json.loads(files(__package__).joinpath("definition.json").read_bytes())
    del parsed["$comment"]
    return parsed


def schema() -> Object:
    """The OpenAPI schema of a GuardDefaults."""
    (version,) = definition()["spec"]["versions"]
    return dict(version["schema"]["openAPIV3Schema"])


REVISION = int(definition()["metadata"]["annotations"][SCHEMA_REVISION])
"""Rises with each change of the definition. It is unrelated to Knative's Revisions."""
