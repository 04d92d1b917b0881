"""docs/reference.md: the fields and columns of a GuardDefaults, and how it is validated."""

# The tables of the page have long lines.
# ruff: noqa: E501

from guard_defaults.api import names
from guard_defaults.crd import definition as crd

INTRODUCTION = f"""\
# GuardDefaults reference

A GuardDefaults is a cluster-scoped resource in `{names.API_VERSION}`, with the short
name `gd`. This page lists its [spec](#spec), its [status](#status), the [columns](#columns) of
`kubectl get gd`, and [what is refused or warned of](#validation). `kubectl explain gd.spec` shows
the same descriptions.

A *workload* is a Knative Service, or a Configuration that no Service owns.
"""

VALIDATION = """\
## Validation

To check a file with no cluster, and get all its errors at once:

```text
guard-defaults validate -f FILE
```

In a cluster, a policy is checked three times:

| By | What it does | When |
|---|---|---|
| The CRD's schema and CEL rules | Refuses the errors below | Always, with the operator stopped too |
| The validating webhook | Gives the warnings below, and refuses what another version's CRD let through | While the operator runs. It fails open, so a policy can always be repaired |
| The status | Repeats the errors and warnings in the `Accepted` condition | For every stored policy |

Nothing is refused because of another object. An invalid policy that got stored decides nothing, and
can be edited or deleted. Workloads keep what they had from it.

### Refused

| Field | Refused |
|---|---|
| A `qpoptions` key | With a prefix or upper case; over 63 characters; not `<extension>-activate` or `<extension>-config-<key>`. An extension's name has no hyphen |
| `<extension>-activate` | Anything but `enable` or `disable` |
| Guard's intervals | Not a Go duration. A pod monitor interval under 2s, which never fires. A sync interval under 1s, which crashes Guard |
| Guard's URL | Not `http` or `https` with a host. `""` is accepted, and stands for Guard's built-in one |
| `guard` and `qpoptions` | The same option with different values |
| A selector | A bad label key or value; `In` or `NotIn` with no values; `Exists` or `DoesNotExist` with some |
| A `templateAnnotations` key | Not an annotation key; in `knative.dev` or a subdomain |
| `requiredAPIs` | An empty list; an entry without `groups`, `versions` and `kinds`, in the plural |
| `workloads` | An empty list; an entry that is not `namespace/name` |
| `strict` | `true` in a mode other than `Enforce` or `Audit` |
| `keepDefaults` | `true` in a mode other than `Exempt` |
| `expires` | In a mode other than `Exempt`. Not an RFC 3339 time with its zone, such as `2030-03-01T00:00:00Z`, which needs no quotes |
| The spec | One that sets nothing; an `Exempt` one that sets something, or has neither `workloads` nor a selector that is not empty; anything over the [limits](#spec) |

The rules on Guard's options hold whether they are given in `guard` or in `qpoptions`.

One error gets past the schema, and is left to the webhook and the status: an `expires` on a day that
does not exist, such as 30 February. A time in the past is valid, and gives the reason `Expired`.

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

`guard-defaults validate` also warns of a `metadata.namespace`, which is ignored, and of an unrendered Helm
template in a value.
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
    header = ["| Field | Type | Limits | Description |", "|---|---|---|---|"]
    return "\n".join([f"## {title}", "", *header, *_field_rows(schema, ""), ""])


def _columns_section():
    rows = [
        f"| {column.name.upper()} | {'With `-o wide`' if column.wide else 'Always'} "
        f"| {column.description} |"
        for column in crd.COLUMNS
    ]
    return "\n".join(["## Columns", "", "| Column | Shown | Meaning |", "|---|---|---|", *rows, ""])


def _field_rows(node, prefix):
    """A row for each field in a node of the schema, followed by the rows of its own fields."""
    while node["type"] == "array":
        node, prefix = node["items"], f"{prefix}[]"
    for name, field in node.get("properties", {}).items():
        path = f"{prefix}.{name}".removeprefix(".")
        yield f"| `{path}` | {_type(field)} | {_limits(field)} | {field['description']} |"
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
