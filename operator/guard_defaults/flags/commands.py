"""The commands and their flags, named as in kubectl wherever it has the same flag."""

import sys
from argparse import ArgumentParser

from guard_defaults import __version__
from guard_defaults.api.names import APP
from guard_defaults.flags import report, rollout, run, shared, values


def build_parser() -> ArgumentParser:
    """The parsed arguments have `command`, and `program`: our name as the user typed it."""
    is_plugin = sys.argv[0].removesuffix(".exe").endswith("kubectl-guard_defaults")
    parser = ArgumentParser(
        prog=f"kubectl {APP}" if is_plugin else APP,
        description="Cluster-wide defaults for Knative's queue-proxy extensions.",
        epilog="Exit status: 0 fine, 1 findings, 2 could not run.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"{APP} {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, add_flags, summary in [
        ("preview", _preview, "show what workloads in files would get, and why"),
        ("validate", _validate, "check policy files, with no cluster"),
        ("report", report.add_flags, "show which workloads are guarded and up to date"),
        ("rollout", rollout.add_flags, rollout.SUMMARY),
        ("import", _import, "print a policy made from older settings"),
        ("run", run.add_flags, "run the operator"),
        ("demo", _demo, "try it on a local API server, with no cluster"),
        ("completion", _completion, "print the script that sets up a shell's completion"),
    ]:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(command=name, program=parser.prog)
        add_flags(command)
    return parser


def _preview(parser: ArgumentParser) -> None:
    shared.add_filenames(parser, "the workloads")
    shared.add_recursive(parser)
    shared.add_policies(parser, "use these policies and no cluster")
    parser.add_argument(
        "--hook",
        dest="hooks",
        action="append",
        default=[],
        metavar="NAME",
        help="run this installed hook too; repeat it for several, in order",
    )
    parser.add_argument(
        "-n",
        "--namespace",
        type=values.dns_label,
        metavar="NAME",
        help="for objects that name none (default: the context's, or `default`)",
    )
    shared.add_connection(parser)
    shared.add_output(parser, "table", "json", "yaml", note="; json and yaml print the objects")


def _validate(parser: ArgumentParser) -> None:
    shared.add_filenames(parser, "the policies")
    shared.add_recursive(parser)
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    shared.add_output(parser, "table", "json", "yaml")


def _import(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--qpoptions", metavar="TEXT", help='as in "guard-activate: enable, ..."')
    shared.add_filenames(
        source, "a ConfigMap with a qpoptions key, or config-guard", required=False
    )
    add = parser.add_argument
    add("--required-apis", metavar="JSON", help="Gatekeeper's requires-sync-data value")
    add("--name", default="cluster", help="the policy's name (default: cluster)")
    shared.add_recursive(parser)
    shared.add_output(parser, "yaml", "json")


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--keep", action="store_true", help="leave it running until Ctrl-C")


def _completion(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
