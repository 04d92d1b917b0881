"""The CustomResourceDefinition of GuardDefaults, built from the models in `api`.

`make generate` writes it to `crds/`, and into the package, from where the operator applies it.
"""

from typing import NamedTuple

from guard_defaults.api import names
from guard_defaults.api.models import Model, Spec
from guard_defaults.api.names import Object
from hack.crd import schema_rules
from hack.crd.status import Status

# The schema's revision, which is unrelated to Knative's Revisions. Raise it with every change to
# the definition. The operator never applies a lower number over a higher one, so an old pod cannot
# take away a new field in the middle of an upgrade.
REVISION = 4


class Column(NamedTuple):
    """A column of `kubectl get gd`."""

    name: str
    type: str
    json_path: str
    description: str
    wide: bool = False
    """Shown only with `-o wide`."""


def _condition(kind: str) -> str:
    return f'.status.conditions[?(@.type=="{kind}")].status'


# Without `-o wide`, only the columns that say what is wrong are shown. Beside the longest reason,
# they leave 23 of 100 characters for the name.
COLUMNS = [
    Column("Mode", "string", ".spec.mode", "Default, Enforce, Audit or Exempt."),
    Column("Priority", "integer", ".spec.priority", "The higher one wins.", wide=True),
    Column("Ready", "string", _condition("Ready"), "Whether the policy is in effect."),
    Column(
        "Prerequisites",
        "string",
        _condition("PrerequisitesMet"),
        "Whether Knative is set up for the extensions that the policy activates.",
        wide=True,
    ),
    Column("Reason", "string", ".status.reason", "What most needs attention, or Active."),
    Column(
        "Matched",
        "integer",
        ".status.coverage.matched",
        "Workloads that the policy selects.",
        wide=True,
    ),
    Column(
        "Outdated",
        "integer",
        ".status.coverage.outdated",
        "Workloads whose reachable Revisions lack the current values.",
    ),
    Column(
        "Violating",
        "integer",
        ".status.coverage.violating",
        "Workloads whose next deploy is refused, or under Audit would be.",
    ),
    Column(
        "Unguarded",
        "integer",
        ".status.coverage.unguarded",
        "Workloads with a reachable Revision on which Guard, or another extension that the policy "
        "activates, does not run. `guard-defaults report` says whether Guard blocks.",
    ),
    # A string, because kubectl shows a date as an age, and a future one as "<invalid>".
    Column("Expires", "string", ".spec.expires", "When an exemption ends.", wide=True),
    Column(
        "Age", "date", ".metadata.creationTimestamp", "The time since it was created.", wide=True
    ),
]

# Deleting the CRD would delete every policy with it, so GitOps tools must never prune it. Flux's
# helm-controller needs no annotation: like Helm, it never deletes what a chart has in `crds/`.
_NEVER_PRUNE = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def definition() -> Object:
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": names.CRD,
            "labels": dict(names.LABELS),
            "annotations": {names.SCHEMA_REVISION: str(REVISION), **_NEVER_PRUNE},
        },
        "spec": {
            "group": names.GROUP,
            "scope": "Cluster",
            "names": {
                "kind": names.KIND,
                "listKind": f"{names.KIND}List",
                "plural": names.PLURAL,
                "singular": names.PLURAL,
                "shortNames": ["gd"],
            },
            "versions": [
                {
                    "name": names.VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": [_printer_column(column) for column in COLUMNS],
                    "schema": {"openAPIV3Schema": schema()},
                }
            ],
        },
    }


def _printer_column(column: Column) -> Object:
    fields: Object = {
        "name": column.name,
        "type": column.type,
        "jsonPath": column.json_path,
        "description": column.description,
    }
    # The API server drops `priority: 0`, and the stored CRD would then differ from ours for ever.
    return fields | {"priority": 1} if column.wide else fields


def schema() -> Object:
    """The OpenAPI schema of a GuardDefaults, with the CEL rules on its spec."""
    spec = _schema_of(Spec, "What the policy sets, where, and how strictly.")
    schema_rules.add_to(spec)
    return {
        "description": "Default annotations for Knative Services and Configurations. They reach a "
        "workload at its next deploy or by `guard-defaults rollout`, and never cause a Revision.",
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": _schema_of(Status, "What the operator has observed."),
        },
    }


def _schema_of(model: type[Model], description: str) -> Object:
    generated = model.model_json_schema()
    definitions = generated.pop("$defs")
    return _structural(generated | {"description": description}, definitions)


def _structural(node: Object, definitions: Object) -> Object:
    """A node of Pydantic's JSON Schema, as the "structural schema" that Kubernetes requires."""
    node = dict(node)
    # Pydantic writes an optional field as "its type, or null". In Kubernetes it is just left out.
    if "anyOf" in node:
        node |= next(option for option in node.pop("anyOf") if option != {"type": "null"})
    # Kubernetes allows no references, so a nested model is copied in. The field's description wins.
    if "$ref" in node:
        model_name = node.pop("$ref").rpartition("/")[2]
        node = definitions[model_name] | node
    # Titles only repeat the names, and `default: null` is not allowed.
    node = {key: value for key, value in node.items() if key != "title" and value is not None}
    # Kubernetes refuses this beside `properties`, and prunes unknown fields by itself.
    if node.get("additionalProperties") is False:
        del node["additionalProperties"]
    if "description" in node:
        node["description"] = " ".join(node["description"].split())

    for key in {"items", "additionalProperties"} & node.keys():
        node[key] = _structural(node[key], definitions)
    if "properties" in node:
        fields = node["properties"].items()
        node["properties"] = {name: _structural(field, definitions) for name, field in fields}
    return dict(sorted(node.items()))
