"""Warnings about ways of setting up Guardians that do not do what they seem to.

A Guardian holds Security-Guard's rules for the Service of its name. One named `ns-NAMESPACE` serves
every Service in the namespace that has none of its own.
"""

from collections import defaultdict
from collections.abc import Iterator

from guard_defaults.cli import output
from guard_defaults.cli.report.rows import Row

_MOST_NAMES = 10

_BLOCKS_WHILE_LEARNING = (
    "these Guardians block while they still learn: {names}. With little learned they refuse sound "
    "requests, and without control.force they may learn and block nothing. See docs/blocking.md."
)
_OVERRIDES_BLOCKING = (
    "their own Guardians override the blocking ns-NAMESPACE, so these do not block: {names}."
)
_NEEDS_RESTART = (
    "these take their rules from ns-NAMESPACE, or block by those in a ConfigMap: {names}. An edit "
    "to either reaches the pods only after a restart of guard-service."
)


class GuardianWarnings:
    """Collects names from the rows, to give each warning once."""

    def __init__(self) -> None:
        # For each warning's text, the workloads or Guardians that it is about, as namespace/name.
        self._names: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, row: Row) -> None:
        for guardian in (revision.guardian for revision in row.revisions):
            if guardian.behaviour.blocks_while_learning:
                self._names[_BLOCKS_WHILE_LEARNING].add(f"{row.workload.namespace}/{guardian.name}")
            if guardian.overrides_blocking:
                self._names[_OVERRIDES_BLOCKING].add(row.title)
            blocks_by_config_map = guardian.is_config_map and guardian.action == "block"
            if guardian.is_namespace_wide or blocks_by_config_map:
                self._names[_NEEDS_RESTART].add(row.title)

    def messages(self) -> Iterator[str]:
        for warning, names in sorted(self._names.items()):
            yield warning.format(names=output.listing(sorted(names)[:_MOST_NAMES], len(names)))
