"""The chart's values, as the comments in values.yaml describe them."""

import re
from typing import Any, NamedTuple

import yaml

from hack.chart import CHART


class Value(NamedTuple):
    path: str
    default: Any
    description: str


def documented():
    """A key with a comment above it is one value, whatever it holds. Any other groups values."""
    text = (CHART / "values.yaml").read_text()
    lines = text.splitlines()

    def walk(node, defaults, prefix):
        for key, child in node.value:
            path, default = prefix + key.value, defaults[key.value]
            above = "".join(f"{line.strip()}\n" for line in lines[: key.start_mark.line])
            if comment := re.search(r"(^# .*\n)+\Z", above, re.MULTILINE):
                yield Value(path, default, " ".join(line[2:] for line in comment[0].splitlines()))
            else:
                assert isinstance(default, dict), f"{path} has no comment"
                assert default, f"{path} has no comment"
                yield from walk(child, default, f"{path}.")

    return list(walk(yaml.compose(text), yaml.safe_load(text), ""))


def page():
    lines = [
        "# Chart values",
        "",
        "Helm refuses any other value, apart from a subchart's `enabled` and `global`. The",
        "[reference](reference.md) lists the fields of `defaults`.",
        "",
        "| Value | Default | Description |",
        "|---|---|---|",
    ]
    for value in documented():
        lines.append(f"| `{value.path}` | `{_inline(value.default)}` | {value.description} |")
    return "\n".join(lines) + "\n"


def _inline(default):
    text = yaml.safe_dump([default], default_flow_style=True, sort_keys=False, width=1000)
    return text.strip()[1:-1].replace("''", '""')
