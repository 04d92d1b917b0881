"""Reading what the chart renders."""

import re
from pathlib import Path

import yaml
from kubernetes.utils import parse_quantity

from hack.chart import container

EVERY_OPTION = yaml.safe_load(Path(__file__).with_name("chart_options.yaml").read_text())


def command_of(deployment):
    """The args and env that a kubelet would give the Deployment's container."""
    env = {}

    def expand(text):
        return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)

    for variable in container(deployment)["env"]:
        source = variable.get("valueFrom", {})
        if "resourceFieldRef" in source:
            assert source["resourceFieldRef"] == {"resource": "limits.memory", "divisor": "1"}
            limit = container(deployment)["resources"]["limits"]["memory"]
            env[variable["name"]] = str(parse_quantity(limit))
        elif source:
            assert source["fieldRef"]["fieldPath"] == "metadata.namespace"
            env[variable["name"]] = deployment["metadata"]["namespace"]
        else:
            env[variable["name"]] = expand(variable.get("value", ""))
    return [expand(argument) for argument in container(deployment)["args"]], env
