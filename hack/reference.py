"""docs/reference.md: the fields and columns of a GuardDefaults, and how it is validated."""

# The tables of the page have long lines.
# ruff: noqa: E501

from guard_defaults.api import names
from hack.crd import definition as crd

INTRODUCTION = f"""\
# GuardDefaults reference

A GuardDefaults is a cluster-scoped resource in `{names.API_VERSION}`, with the short
name `gd`. `kubectl explain gd.spec` shows the same descriptions. A *workload* is a Knative Service,
or a Configuration that no Service owns.
"""

# These have Kubernetes' standard form, so their own fields get no rows.
STANDARD = {"objectSelector": "as namespaceSelector", "conditions": "standard conditions"}

VALIDATION = """\
## Validation

The CRD refuses the errors below, with the operator stopped too. Applying a policy gives the warnings,
and its `Accepted` condition repeats both. [`guard-defaults validate`](cli.md#validate) needs no cluster.

An invalid policy that got stored decides nothing, and can be edited or deleted. Workloads keep what
they had from it.

### Refused

| Field | Refused |
|---|---|
| A `qpoptions` key | With a prefix or upper case; over 63 characters; not `<extension>-activate` or `<extension>-config-<key>` |
| `<extension>-activate` | Anything but `enable` or `disable` |
| Guard's intervals | Not a Go duration. A pod monitor interval under 2s, which never fires. A sync interval under 1s, which crashes Guard |
| Guard's URL | Not `http` or `https` with a host, nor `""` |
| `guard` and `qpoptions` | The same option with different values |
| A selector | What Kubernetes refuses |
| A `templateAnnotations` key | Not an annotation key; in `knative.dev` or a subdomain |
| `requiredAPIs`, `workloads` | An empty list; an entry of another form |
| `strict: true`, `keepDefaults: true`, `expires` | In a mode that they are not for |
| `expires` | Not an RFC 3339 time with its zone. A day that does not exist gets past the CRD, and is refused by the webhook |
| The spec | One that sets nothing; an `Exempt` one that sets something, or has neither `workloads` nor a selector that is not empty |

### Warned of

| The policy has | Why that matters |
|---|---|
| A `url` that ends in a slash, or has `?` or `#` | Guard cannot fetch its rules. `PrerequisitesMet` is false too |
| A `guard-config-*` key that Guard does not read | It has no effect |
| A qpoption value with `=`, upper case, quotes, backslashes or control characters | The extension reads another value |
| An interval with a fraction of a second, a sync interval under 5s, a switch that is neither `true` nor `false`, or `analyze-body` switched off | Guard does not act on it as written |
| `Enforce` with an `objectSelector`, or `Exempt` with only that | Users can relabel their Service to escape |
| `Enforce` of Guard with `strict: false` and no `url` | Users can point Guard at a service of their own |
| `Enforce` of `guardianSource: ConfigMap` | Any user with the `edit` role can rewrite Guard's rules |
| `Exempt` below an `Enforce` policy for the same workloads | It does not free them. Only a cluster can give this warning |
"""


def page():
    schema = crd.schema()["properties"]
    sections = [
        INTRODUCTION,
        _fields_section("spec", schema["spec"]),
        _fields_section("status", schema["status"]),
        _columns_section(),
        VALIDATION,
    ]
    return "\n".join(sections)


def _fields_section(title, schema):
    header = ["| Field | Type and limits | Description |", "|---|---|---|"]
    return "\n".join([f"## {title}", "", *header, *_field_rows(schema, ""), ""])


def _columns_section():
    rows = [
        f"| {column.name.upper()}{' (`-o wide`)' if column.wide else ''} | {column.description} |"
        for column in crd.COLUMNS
    ]
    return "\n".join(["## Columns", "", "| `kubectl get gd` | Meaning |", "|---|---|", *rows, ""])


def _field_rows(node, prefix):
    """A row for each field in a node of the schema, followed by the rows of its own fields."""
    while node["type"] == "array":
        node, prefix = node["items"], f"{prefix}[]"
    for name, field in node.get("properties", {}).items():
        path = f"{prefix}.{name}".removeprefix(".")
        kind = STANDARD.get(path) or "; ".join(filter(None, [_type(field), _limits(field)]))
        yield f"| `{path}` | {kind} | {field['description']} |"
        if path not in STANDARD:
            yield from _field_rows(field, path)


def _type(node):
    if "enum" in node:
        kind = ", ".join(f"`{value}`" for value in node["enum"])
    elif node["type"] == "array":
        kind = f"list of {_type(node['items'])}"
    else:
        kind = "map of string" if "additionalProperties" in node else node["type"]
    return f"{kind}; default `{node['default']}`" if "default" in node else kind


def _limits(node):
    units = {"maxLength": "characters", "maxItems": "items", "maxProperties": "entries"}
    limits = [f"{node[key]:,} {unit}" for key, unit in units.items() if key in node]
    element = node.get("additionalProperties") or node.get("items")
    if element and "properties" not in element and _limits(element):
        limits.append(f"{_limits(element)} each")
    return ", ".join(limits)
