"""Rendering the chart with real Helm and no cluster."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import yaml

from guard_defaults.sandbox import binaries

ROOT = Path(__file__).parents[1]
CHART = ROOT / "manifests" / "chart"
HELM = {3: "3.19.0", 4: "4.2.0"}
NAME = "guard-defaults"
REPOSITORY = "registry.example.com/guard-defaults"


def helm_program(major):
    return binaries.installed(f"helm-{HELM[major]}", {"kubernetes-helm": HELM[major]}) / "helm"


def helm(*arguments, major=4, stdin=""):
    with tempfile.TemporaryDirectory() as home:
        return subprocess.run(
            [helm_program(major), *arguments],
            input=stdin,
            env={"HOME": home},
            capture_output=True,
            text=True,
            timeout=60,
        )


def template(values=None, *flags, major=4, namespace=NAME):
    """`helm template`, with an image unless `values` has its own."""
    given = json.dumps({"image": {"repository": REPOSITORY}} | (values or {}))
    command = ["template", NAME, CHART, "--namespace", namespace, "--values", "-", *flags]
    return helm(*command, major=major, stdin=given)


def render(values=None, *flags, **options):
    """The objects by kind and name, as `Kind/name`, or as `Kind` where the name is the chart's."""
    result = template(values, *flags, **options)
    assert result.returncode == 0, result.stderr
    return {
        f"{obj['kind']}/{obj['metadata']['name']}".removesuffix(f"/{NAME}"): obj
        for obj in yaml.safe_load_all(result.stdout)
    }


def container(deployment):
    (only,) = deployment["spec"]["template"]["spec"]["containers"]
    return only


def plain_install():
    """The default render with a Namespace, and without what says that Helm manages it."""
    result = template()
    assert result.returncode == 0, result.stderr
    labels = {"app.kubernetes.io/name": NAME, "pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": NAME, "labels": labels},
    }
    helms = r"^(# Source: .*| *app\.kubernetes\.io/managed-by: Helm|)\n"
    rendered = re.sub(helms, "", result.stdout, flags=re.MULTILINE)
    return yaml.safe_dump(namespace, sort_keys=False) + rendered
