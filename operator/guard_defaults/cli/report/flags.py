"""The flags of `report`. Light, since `--help` imports it."""

import argparse

from guard_defaults.cli import flags


def add(parser: argparse.ArgumentParser) -> None:
    flags.add_policies(parser, "report as if these were applied; implies -A unless -n is given")
    flags.add_recursive(parser)
    flags.add_scope(parser)
    flags.add_output(parser, "table", "json", "yaml")
