"""The shell commands that `report` suggests. Each can be pasted and run as it is."""

import argparse
import json
import shlex
from collections.abc import Sequence
from typing import NamedTuple, Self

from guard_defaults.api.names import Object
from guard_defaults.cli import output
from guard_defaults.flags.shared import kubectl_flags

Command = tuple[str, ...]
"""The words of a command line, each already quoted for a POSIX shell."""


class Shell(NamedTuple):
    """Builds commands that reach the same cluster, as the same user, as the running one."""

    program: str
    """`guard-defaults`, or `kubectl guard-defaults` if it was run as a plugin."""
    connection: Sequence[str] = ()
    """The flags that chose the cluster and the user. kubectl and we take the same ones."""

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> Self:
        return cls(arguments.program, kubectl_flags(arguments))

    def kubectl(self, *words: str) -> Command:
        return _quoted("kubectl", *self.connection, *words)

    def patch(self, kind: str, name: str, namespace: str | None, patch: Object) -> Command:
        place = ("-n", namespace) if namespace else ()
        text = json.dumps(patch, separators=(",", ":"))
        return self.kubectl("patch", kind, name, *place, "--type=merge", "-p", text)

    def guard_defaults(self, *words: str, connects: bool = True) -> Command:
        return _quoted(*self.program.split(), *words, *(self.connection if connects else ()))


def show(command: Command, indent: str) -> None:
    """Print a command. A long one is continued with a backslash, before a flag or a pipe."""
    pieces = [indent + command[0]]
    for word in command[1:]:
        if word.startswith(("-", "|")):
            pieces.append(word)
        else:
            pieces[-1] += f" {word}"
    line = pieces[0]
    for piece in pieces[1:]:
        if len(f"{line} {piece} \\") <= output.WIDTH:
            line += f" {piece}"
        else:
            output.say(f"{line} \\")
            line = f"{indent}  {piece}"
    output.say(line)


def _quoted(*words: str) -> Command:
    return tuple(map(shlex.quote, words))
