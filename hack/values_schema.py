"""The values schema: limits from here, text from values.yaml, and `defaults` from the CRD."""

from guard_defaults.api import durations
from hack.crd import definition as crd
from hack.values import documented

_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_NAME = rf"{_LABEL}(\.{_LABEL})*"
_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}


def _text(pattern):
    return {"type": "string", "pattern": f"^({pattern})$"}


def _fields(*required, **properties):
    closed = {"type": "object", "additionalProperties": False, "properties": properties}
    return closed | ({"required": list(required)} if required else {})


_STRING = {"type": "string"}
_OBJECT = {"type": "object"}
_OBJECTS = {"items": _OBJECT}
_STRINGS = {"additionalProperties": _STRING}
_PORT = {"minimum": 1, "maximum": 65535}
_QUANTITIES = _OBJECT | {"additionalProperties": {"type": ["string", "number"]}}
_PEERS = {"items": _fields(ipBlock=_OBJECT, namespaceSelector=_OBJECT, podSelector=_OBJECT)}

# What each value must be, besides of its default's type. Kubernetes checks its own structures.
_LIMITS = {
    # A colon after the last slash would be a tag.
    "image.repository": _text(r"|([^\s@]+/)?[a-z0-9][-a-z0-9._]*"),
    "image.tag": _text(r"|\w[-.\w]{0,127}"),
    "image.digest": _text("|sha256:[a-f0-9]{64}"),
    "image.pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "imagePullSecrets": {"items": _fields("name", name=_STRING)},
    "excludedNamespaces": {"type": ["array", "null"], "items": _text(_LABEL)},
    "knative.namespace": _text(_LABEL),
    "webhook.failurePolicy": {"enum": ["Fail", "Ignore"]},
    "webhook.timeoutSeconds": {"minimum": 1, "maximum": 30},
    "webhook.port": _PORT,
    "webhook.servicePort": _PORT,
    "guardianReaders.namespaces": {"items": _text(_LABEL), "uniqueItems": True},
    "viewers.groups": {"items": _STRING | {"minLength": 1}, "uniqueItems": True},
    "health.port": _PORT,
    "tls.existingSecret": _text(f"|{_NAME}"),
    "hooks": {"items": _text(r"[^\s,]+"), "uniqueItems": True},
    "hookTimeout": _text(durations.PATTERN),
    "logLevel": {"enum": ["debug", "info", "warning", "error"]},
    "extraArgs": {"items": _STRING},
    "extraEnv": {"items": _fields("name", name=_STRING, value=_STRING, valueFrom=_OBJECT)},
    "replicaCount": {"minimum": 0},
    "resources": _fields(requests=_QUANTITIES, limits=_QUANTITIES),
    "podDisruptionBudget.maxUnavailable": {
        "type": ["integer", "string"],
        "minimum": 0,
        "pattern": "^[0-9]+%$",
    },
    "topologySpreadConstraints": _OBJECTS,
    "nodeSelector": _STRINGS,
    "tolerations": _OBJECTS,
    "affinity": _fields(nodeAffinity=_OBJECT, podAffinity=_OBJECT, podAntiAffinity=_OBJECT),
    "commonLabels": _STRINGS,
    "podLabels": _STRINGS,
    "podAnnotations": _STRINGS,
    "serviceMonitor.labels": _STRINGS,
    "serviceMonitor.interval": _text("([0-9]+(ms|s|m|h))*"),
    "networkPolicy.webhookFrom": _PEERS,
    "networkPolicy.metricsFrom": _PEERS,
    "networkPolicy.egress": _OBJECTS,
}


def schema():
    limits = _LIMITS | {"defaults": _closed(crd.schema()["properties"]["spec"])}
    root = {"$schema": "http://json-schema.org/draft-07/schema#"} | _fields()
    for value in documented():
        *groups, name = value.path.split(".")
        parent = root
        for group in groups:
            if group not in parent["properties"]:
                _add(parent, group, _fields(), required=True)
            parent = parent["properties"][group]
        node = {"type": _TYPES.get(type(value.default))} | limits.pop(value.path, {})
        node["description"] = value.description
        # Helm drops a value that is set to null, which only a list or a map can do without.
        _add(parent, name, node, required=isinstance(value.default, int | str))
    assert not limits, f"not in values.yaml: {list(limits)}"
    # A parent chart passes these down.
    root["properties"] |= {"enabled": {"type": "boolean"}, "global": _OBJECT}
    # A template refuses this one, since a schema's error could not say what to do.
    root["properties"]["nativePolicies"] = {"description": "Removed. Take it out of your values."}
    return root


def _add(parent, name, node, required):
    parent["properties"][name] = node
    if required:
        parent.setdefault("required", []).append(name)


def _closed(node):
    """A CRD's schema as JSON Schema that refuses unknown fields, where Helm 3 would drop them."""
    kept = {
        key: value
        for key, value in node.items()
        if key not in ("default", "description", "format") and not key.startswith("x-")
    }
    for key in ("items", "additionalProperties"):
        if key in kept:
            kept[key] = _closed(kept[key])
    if "properties" in kept:
        kept |= _fields(**{name: _closed(field) for name, field in kept["properties"].items()})
    return kept
