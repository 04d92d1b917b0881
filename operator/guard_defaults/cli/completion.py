"""Shell completion, for `guard-defaults` and for `kubectl guard-defaults`."""

import argparse
import io
import os
import shlex
import sys
from typing import Any

import argcomplete

from guard_defaults.api.names import APP
from guard_defaults.cli.parser import build

# Cobra's directives, with which an answer to kubectl ends.
_OFFER_FILES, _OFFER_NO_FILES = ":0", ":4"


def main(arguments: argparse.Namespace) -> int:
    print(argcomplete.shellcode([APP], use_defaults=False, shell=arguments.shell))
    return 0


def for_shell() -> None:
    """Answer the script that `main` printed, and exit."""
    argcomplete.autocomplete(build(), always_complete_options="long", default_completer=_Files())


def for_kubectl() -> None:
    """kubectl passes the words so far, the last of which may be empty, and reads lines."""
    *before, word = sys.argv[1:] or [""]
    line = f"{shlex.join([APP, *before])} {word}"
    os.environ.update(_ARGCOMPLETE="1", _ARGCOMPLETE_IFS="\n", _ARGCOMPLETE_DFS="\t")
    # With this, only what follows the sign in `--output=j` is offered, which kubectl expects.
    os.environ.update(_ARGCOMPLETE_COMP_WORDBREAKS="=", COMP_LINE=line, COMP_POINT=str(len(line)))
    files, found = _Files(), io.StringIO()
    argcomplete.autocomplete(
        build(),
        always_complete_options="long",
        exit_method=lambda _: None,
        output_stream=found,
        append_space=False,
        default_completer=files,
    )
    # The shell does better with files itself: it knows to add no space after a folder.
    by_shell = files.wanted and not word.startswith("-")
    print(_OFFER_FILES if by_shell else f"{found.getvalue()}\n{_OFFER_NO_FILES}".lstrip())


class _Files(argcomplete.FilesCompleter):
    """Offers files only for the flags that take one."""

    wanted = False

    def __call__(self, prefix: str, **others: Any) -> list[str]:
        self.wanted = others["action"].metavar == "FILE"
        return super().__call__(prefix) if self.wanted else []
