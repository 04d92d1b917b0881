"""The flags that several commands have."""

import argparse
from argparse import ArgumentParser
from pathlib import Path

from guard_defaults.flags import values


def add_connection(parser: ArgumentParser) -> None:
    """The flags that choose a cluster and a user."""
    add, name = parser.add_argument, values.not_empty()
    add("--kubeconfig", metavar="FILE", help="instead of KUBECONFIG")
    add("--context", metavar="NAME", help="the kubeconfig context to use")
    add("--as", dest="as_user", type=name, metavar="USER", help="impersonate this user")
    add(
        "--as-group",
        dest="as_groups",
        action="append",
        type=name,
        metavar="GROUP",
        help="with --as, impersonate this group; repeat it for several",
    )


def kubectl_flags(arguments: argparse.Namespace) -> list[str]:
    """The flags that make kubectl connect as this command does. They are not quoted for a shell."""
    kubeconfig = arguments.kubeconfig
    # A pipe is gone by then. Leaving the flag out would aim the command at another cluster.
    if kubeconfig and Path(kubeconfig).is_fifo():
        kubeconfig = "YOUR-KUBECONFIG"
    flags = [("kubeconfig", kubeconfig), ("context", arguments.context)]
    flags.append(("as", arguments.as_user))
    flags += [("as-group", group) for group in arguments.as_groups or ()]
    return [f"--{name}={value}" for name, value in flags if value]


def add_scope(parser: ArgumentParser, names_help: str) -> None:
    """The flags that choose workloads in a cluster."""
    add = parser.add_argument
    add("names", nargs="*", type=values.workload_name, metavar="[NAMESPACE/]NAME", help=names_help)
    add(
        "-n",
        "--namespace",
        dest="namespaces",
        action="append",
        type=values.namespace_names,
        metavar="A,B",
        help="these namespaces (default: the context's)",
    )
    add("-A", "--all-namespaces", action="store_true", help="every namespace")
    selector = values.not_empty("for every namespace, give -A")
    add("--namespace-selector", type=selector, metavar="LABELS", help="namespaces, by label")
    add("-l", "--selector", metavar="LABELS", help="Services, by label, as in tier=web,env!=test")
    add_connection(parser)


def add_filenames(parser: argparse._ActionsContainer, what: str, required: bool = True) -> None:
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


def add_policies(parser: ArgumentParser, text: str) -> None:
    parser.add_argument("--policies", action="extend", nargs="+", metavar="FILE", help=text)


def add_recursive(parser: ArgumentParser) -> None:
    parser.add_argument("-R", "--recursive", action="store_true", help="read subfolders too")


def add_output(parser: ArgumentParser, default: str, *others: str, note: str = "") -> None:
    text = f"default: {default}{note}"
    parser.add_argument("-o", "--output", choices=(default, *others), default=default, help=text)
