"""Reading the manual's commands and sample output, and running them as they are written."""

import os
import re
import sysconfig
from dataclasses import dataclass

from hack.chart import helm_program
from tests.support.objects import ROOT

DOCS = ROOT / "docs"

_BLOCK = re.compile(r"^```(sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A command is a here-document, or one line and the lines that a backslash joins to it.
_COMMAND = r"(?P<command>.*<<EOF.*\n(?s:.*?)\nEOF|(?:.*\\\n)*.+)\n"
_STEP = {
    "sh": re.compile(_COMMAND),
    "console": re.compile(rf"\$ {_COMMAND}(?P<output>(?:(?!\$ ).*\n)*)"),
}


@dataclass(frozen=True)
class Step:
    """One command of a page, and what the page says that it does."""

    command: str
    output: str | None
    """None in an `sh` block, which shows no output."""
    output_start: int
    """Where that output begins in the page's text."""

    @property
    def exit_status(self):
        return 1 if "# exits 1" in self.command else 0


def steps(text):
    """Every command in the `sh` and `console` blocks of a page, in order."""
    for block in _BLOCK.finditer(text):
        for step in _STEP[block[1]].finditer(text, *block.span(2)):
            yield Step(step["command"], step.groupdict().get("output"), step.end("command") + 1)


def commands(page, heading, block=0):
    """A shell block under this heading: the first, unless `block` counts further."""
    sections = re.split(r"^#+ ", (DOCS / page).read_text(), flags=re.MULTILINE)
    (section,) = (section for section in sections if section.startswith(f"{heading}\n"))
    return re.findall(r"^```sh\n(.*?)^```", section, re.MULTILINE | re.DOTALL)[block]


def run(sandbox, script, helm=4, checkout=ROOT):
    """Run a script from the top of a checkout, with the sandbox's kubectl and this Helm."""
    ours = sysconfig.get_path("scripts")
    folders = [ours, sandbox.bin, helm_program(helm).parent, os.environ["PATH"]]
    env = {"PATH": os.pathsep.join(map(str, folders)), "HOME": str(sandbox.folder)}
    result = sandbox.run("sh", "-ec", script, env=env, cwd=checkout)
    assert result.returncode == 0, (script, result.stdout, result.stderr)
    return result


def follow(sandbox, page, heading, helm=4, block=0):
    return run(sandbox, commands(page, heading, block), helm)
