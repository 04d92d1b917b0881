"""The flags of `report`."""

from argparse import ArgumentParser

from guard_defaults.api.names import KNATIVE_NAMESPACE
from guard_defaults.flags import shared, values

STATES = ("current", "outdated", "overridden", "violating", "unmatched")
"""The choices of `report --state`."""


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--state",
        dest="states",
        action="extend",
        type=values.list_of(values.one_of(STATES)),
        metavar="A,B",
        help=f"show only the workloads in these states: {', '.join(STATES)}",
    )
    add("--unguarded", action="store_true", help="show only those with traffic that Guard misses")
    add(
        "--fail-on",
        choices=["unguarded", "not-blocking"],
        help="also exit 1 if a workload with traffic is not wholly guarded, or does not block",
    )
    add(
        "--allow-exceptions",
        action="store_true",
        help="let --fail-on pass over the workloads that are exempt or in an excluded namespace",
    )
    add(
        "--knative-namespace",
        default=KNATIVE_NAMESPACE,
        metavar="NAME",
        help=f"where Knative Serving runs (default: {KNATIVE_NAMESPACE})",
    )
    shared.add_policies(parser, "report as if these were applied; implies -A unless -n is given")
    shared.add_recursive(parser)
    shared.add_scope(parser, "only these Services; name just one to see all that is known of it")
    shared.add_output(parser, "table", "wide", "json", "yaml", "csv")
