"""Specs that every tier of validation must judge alike."""

import yaml

from tests.support.objects import ROOT

INVALID = [
    *yaml.safe_load((ROOT / "tests/support/invalid_specs.yaml").read_text()),
    {
        "name": "too many entries",
        "spec": {"templateAnnotations": {f"k{n}": "" for n in range(65)}},
        "field": "spec.templateAnnotations",
        "says": "has more than 64 entries",
        "schema_says": "must have at most 64 items",
    },
    {
        "name": "value too long",
        "spec": {"qpoptions": {"a-config-b": "x" * 1025}},
        "field": "spec.qpoptions[a-config-b]",
        "says": "has more than 1024 characters",
        "schema_says": "1024",
    },
    {
        "name": "prefix too long",
        "spec": {"templateAnnotations": {f"{'a' * 254}/b": ""}},
        "field": f"spec.templateAnnotations[{'a' * 254}/b]",
        "says": "has a prefix of over 253 characters",
        "schema_says": "has a prefix of over 253 characters",
    },
]

EXAMPLES = sorted((ROOT / "manifests/examples").glob("*.yaml"))

VALID = {
    "an exemption that keeps defaults": {
        "mode": "Exempt",
        "keepDefaults": True,
        "workloads": ["a/b"],
    },
    "false in any mode": {"guard": {"enabled": True}, "strict": False, "keepDefaults": False},
    "false and empty are values": {"guard": {"monitorPod": False, "url": ""}},
    "an empty annotation": {"templateAnnotations": {"a": ""}},
    "the same in both": {"guard": {"enabled": False}, "qpoptions": {"guard-activate": "disable"}},
    "nulls": {"guard": {"enabled": True, "url": None}, "qpoptions": None, "priority": None},
    "the shortest intervals": {
        "guard": {"podMonitorInterval": "2000ms", "guardianSyncInterval": "1s"}
    },
    "a compound interval": {"guard": {"guardianSyncInterval": "1h.5m30.25s"}},
    "a URL with all parts": {"guard": {"url": "http://[::1]:65535/a?b=c"}},
    "a look-alike domain": {"templateAnnotations": {"notknative.dev/a": "b", "Example.COM/B": "c"}},
    "a key that ends like an activation": {"qpoptions": {"a-config-b-activate": "yes"}},
    "an exemption with an empty guard": {"mode": "Exempt", "guard": {}, "workloads": ["a/b"]},
    **{
        f"an exemption by {selector}.{field}": {"mode": "Exempt", selector: {field: terms}}
        for selector in ("namespaceSelector", "objectSelector")
        for field, terms in [
            ("matchLabels", {"a": ""}),
            ("matchExpressions", [{"key": "a", "operator": "Exists"}]),
        ]
    },
    "a URL that cannot work, which must not cost the policy its Enforce": {
        "mode": "Enforce",
        "guard": {"enabled": True, "url": "https://guard-service.knative-serving/"},
    },
    "the core group": {
        "guard": {"enabled": True},
        "requiredAPIs": [[{"groups": [""], "versions": ["v1"], "kinds": ["Pod"]}]],
    },
    "every limit reached": {
        "priority": -(2**31),
        "qpoptions": {f"a-config-{n:054}": "é" * 1024 for n in range(64)},
        "templateAnnotations": {f"{'a' * 253}/{n:063}": "x" * 1024 for n in range(64)},
    },
}
