"""The commands. Each names the module in this package whose `main` runs it."""

import argparse
import sys

from guard_defaults import __version__
from guard_defaults.cli import flags
from guard_defaults.cli.report import flags as report_flags
from guard_defaults.controller.runtime import flags as run_flags


def build() -> argparse.ArgumentParser:
    as_plugin = sys.argv[0].removesuffix(".exe").endswith("kubectl-guard_defaults")
    parser = argparse.ArgumentParser(
        prog="kubectl guard-defaults" if as_plugin else "guard-defaults",
        description="Cluster-wide defaults for Knative's queue-proxy extensions.",
        epilog="Exit status: 0 fine, 1 findings, 2 could not run.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"guard-defaults {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, summary: str, module: str = "") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(module=module or name)
        return sub

    summary = "show what workloads in files would get, and why"
    flags.preview(command("preview", summary, "preview.command"))
    flags.validate(command("validate", "check policy files, with no cluster"))
    summary = "show how the cluster's workloads stand to the policies"
    report_flags.add(command("report", summary, "report.command"))
    summary = "bring outdated Services up to date, with one new Revision each"
    flags.rollout(command("rollout", summary, "rollout.command"))
    flags.import_(command("import", "print a policy made from older settings", "importing"))
    run_flags.add(command("run", "run the operator"))

    demo = command("demo", "try it on a local API server, with no cluster")
    demo.add_argument("--keep", action="store_true", help="leave it running until Ctrl-C")
    completion = command("completion", "print the script that sets up a shell's completion")
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))
    return parser
