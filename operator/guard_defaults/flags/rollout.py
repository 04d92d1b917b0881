"""The flags of `rollout`."""

from argparse import ArgumentParser

from guard_defaults.flags import shared, values

SUMMARY = "give the current values to the Revisions that already run, in place"
INCLUDABLE = ("switch-off", "exempt", "unproven", "unready")
"""The reasons for skipping a Revision that `rollout --include` can overrule."""


def add_flags(parser: ArgumentParser) -> None:
    add, count = parser.add_argument, values.whole_number(1)
    add("--from-policy", metavar="NAME", help="only where this policy's values come or go")
    add(
        "--include",
        action="extend",
        type=values.list_of(values.one_of(INCLUDABLE)),
        default=[],
        metavar="A,B",
        help=f"also the Revisions that are skipped for: {', '.join(INCLUDABLE)}",
    )
    add("--dry-run", action="store_true", help="show the plan and stop")
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--batch", type=count, default=5, metavar="N", help="Revisions at a time (default: 5)")
    add(
        "--max-failures",
        type=count,
        default=1,
        metavar="N",
        help="start no batch once this many have failed (default: 1)",
    )
    add(
        "--timeout",
        type=values.duration(0.001),
        default="5m",
        metavar="DURATION",
        help="how long a Revision's new pods may take to be ready (default: 5m)",
    )
    add("--no-wait", dest="wait", action="store_false", help="do not wait for new pods")
    shared.add_scope(parser, "only these Services")
    shared.add_output(parser, "table", "json", "yaml")
