"""The flags of the admin's commands, named as in kubectl. Light, since `--help` imports it."""

import argparse
import re
from collections.abc import Callable, Sequence

from guard_defaults.api import dns, durations
from guard_defaults.cli import connection_flags

INCLUDABLE = ("tags", "split-traffic", "unready", "exempt")


_Parser = argparse.ArgumentParser


def preview(parser: _Parser) -> None:
    _files(parser, "the workloads")
    add_policies(parser, "use these policies and no cluster")
    parser.add_argument(
        "--hook",
        dest="hooks",
        action="append",
        default=[],
        metavar="NAME",
        help="run this installed hook too; repeat it for several, in order",
    )
    text = "for objects that name none (default: the context's, or `default`)"
    parser.add_argument("-n", "--namespace", type=_namespace_name, metavar="NAME", help=text)
    connection_flags.add(parser)
    add_output(parser, "table", "json", "yaml", note="; json and yaml print the objects")


def validate(parser: _Parser) -> None:
    _files(parser, "the policies")
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    add_output(parser, "table", "json", "yaml")


def rollout(parser: _Parser) -> None:
    add = parser.add_argument
    add("--from-policy", metavar="NAME", help="only where this policy's values come or go")
    add(
        "--include",
        action="extend",
        type=words_of(INCLUDABLE),
        default=[],
        metavar="A,B",
        help=f"also the Services that are skipped for: {', '.join(INCLUDABLE)}",
    )
    add("--dry-run", action="store_true", help="show the plan and stop")
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--batch", type=_count, default=5, metavar="N", help="Services at a time (default: 5)")
    add(
        "--max-failures",
        type=_count,
        default=1,
        metavar="N",
        help="start no batch once this many have failed (default: 1)",
    )
    add(
        "--timeout",
        type=_duration,
        default="10m",
        metavar="DURATION",
        help="how long a new Revision may take to be Ready (default: 10m)",
    )
    add("--no-wait", dest="wait", action="store_false", help="do not wait for new Revisions")
    add_scope(parser)
    add_output(parser, "table", "json", "yaml")


def import_(parser: _Parser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--qpoptions", metavar="TEXT", help='as in "guard-activate: enable, ..."')
    _filenames(source, "a ConfigMap with a qpoptions key, or config-guard", required=False)
    add = parser.add_argument
    add("--required-apis", metavar="JSON", help="Gatekeeper's requires-sync-data value")
    add("--name", default="cluster", help="the policy's name (default: cluster)")
    add_recursive(parser)
    add_output(parser, "yaml", "json")


def _files(parser: _Parser, what: str) -> None:
    _filenames(parser, what, required=True)
    add_recursive(parser)


def _filenames(parser: argparse._ActionsContainer, what: str, required: bool) -> None:
    parser.add_argument(
        "-f",
        "--filename",
        dest="filenames",
        action="extend",
        nargs="+",
        required=required,
        metavar="FILE",
        help=f"{what}: files, folders, or - for standard input",
    )


def add_policies(parser: _Parser, text: str) -> None:
    parser.add_argument("--policies", action="extend", nargs="+", metavar="FILE", help=text)


def add_recursive(parser: _Parser) -> None:
    parser.add_argument("-R", "--recursive", action="store_true", help="read subfolders too")


def add_scope(parser: _Parser) -> None:
    add = parser.add_argument
    add("names", nargs="*", type=_service_name, metavar="SERVICE", help="only these Services")
    add(
        "-n",
        "--namespace",
        dest="namespaces",
        action="append",
        type=_namespace_names,
        metavar="A,B",
        help="these namespaces (default: the context's)",
    )
    add("-A", "--all-namespaces", action="store_true", help="every namespace")
    add("--namespace-selector", type=_selector, metavar="LABELS", help="namespaces, by label")
    add("-l", "--selector", metavar="LABELS", help="Services, by label, as in tier=web,env!=test")
    connection_flags.add(parser)


def add_output(parser: _Parser, *forms: str, note: str = "") -> None:
    text = f"default: {forms[0]}{note}"
    parser.add_argument("-o", "--output", choices=forms, default=forms[0], help=text)


def _namespace_name(text: str) -> str:
    if not re.fullmatch(dns.LABEL, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a namespace")
    return text


def _namespace_names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_namespace_name(name.strip()) for name in text.split(",")))


def _service_name(text: str) -> str:
    if not re.fullmatch(dns.SUBDOMAIN, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a Service")
    return text


def _selector(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty; for every namespace, give -A")
    return text


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _duration(text: str) -> float:
    if not (seconds := durations.seconds(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s or 5m")
    return seconds


def words_of(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        words = text.replace(",", " ").split()
        for word in words:
            if word not in known:
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(known)}")
        return words

    return parse
