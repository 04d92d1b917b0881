"""The counts over all workloads in the scope, as data and in words."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from guard_defaults.api.names import Object
from guard_defaults.cli.output import counted, listing
from guard_defaults.cli.report.rows import GuardStatus, Row
from guard_defaults.coverage.protection import LEVELS
from guard_defaults.flags.report import STATES

_MOST_NAMESPACES = 10


class Summary:
    """Counts the rows as they pass, and keeps none of them."""

    def __init__(self) -> None:
        self._states: Counter[str | None] = Counter()
        self._levels: Counter[str] = Counter()
        self._statuses: Counter[GuardStatus] = Counter()
        self._states_under_enforce: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._namespaces: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._lagging = 0
        self._affected_by_proposal = 0

    @property
    def workloads(self) -> int:
        return self._states.total()

    @property
    def unguarded(self) -> int:
        return self._levels["unguarded"] + self._levels["partly"]

    def add(self, row: Row) -> None:
        self._states[row.state] += 1
        self._levels[row.protection.level] += 1
        self._statuses[row.guard_status] += 1
        of_namespace = self._namespaces[row.workload.namespace]
        of_namespace["workloads"] += 1
        of_namespace["unguarded"] += row.protection.has_gap
        self._lagging += bool(row.lagging_revisions)
        self._affected_by_proposal += row.is_affected_by_proposal
        if row.workload.has_template:
            for policy, trial in row.assessment.compliance.trials.items():
                self._states_under_enforce[policy][trial.state] += 1

    def as_data(self) -> Object:
        return {
            "workloads": self.workloads,
            **{state: self._states[state] for state in STATES},
            "servingWithoutValues": self._lagging,
            "unguarded": self.unguarded,
            "blocking": self._statuses["blocks"],
            "protection": {level: self._levels[level] for level in LEVELS},
            "namespaces": {name: dict(counts) for name, counts in self._namespaces.items()},
            "underEnforce": {
                policy: {state: counts[state] for state in STATES if state != "unmatched"}
                for policy, counts in sorted(self._states_under_enforce.items())
            },
        }

    def lines(self, has_proposal: bool) -> Iterator[str]:
        yield self._headline()
        if len(self._namespaces) > 1 and self.unguarded:
            yield f"Unguarded by namespace: {self._worst_namespaces()}."
        for policy, counts in sorted(self._states_under_enforce.items()):
            outcome = f"would change {counts['outdated']} and refuse {counts['violating']}"
            yield f"Under Enforce, policy {policy} (Audit) {outcome}."
        if has_proposal:
            workloads = counted(self._affected_by_proposal, "workload")
            yield f"The proposal changes the next deploy of {workloads}."

    def _worst_namespaces(self) -> str:
        worst_first = sorted(self._namespaces.items(), key=lambda item: -item[1]["unguarded"])
        figures = [
            f"{name} {counts['unguarded']} of {counts['workloads']}"
            for name, counts in worst_first
            if counts["unguarded"]
        ]
        return listing(figures[:_MOST_NAMESPACES], len(figures))

    def _headline(self) -> str:
        """The first three counts are always given. With the others they add up to the total."""
        statuses = self._statuses
        always = [
            counted(statuses["blocks"], "blocks", "block"),
            counted(statuses["alerts only"], "only alerts", "only alert"),
            counted(self.unguarded, "is unguarded", "are unguarded"),
        ]
        others = [
            (statuses["will block"], "will block", "will block"),
            (statuses["has no rules"], "has no rules", "have no rules"),
            (statuses["guarded"], "has unreadable rules", "have unreadable rules"),
            (statuses["no traffic"], "has no traffic", "have no traffic"),
            (statuses["unknown"], "is unknown", "are unknown"),
        ]
        counts = always + [counted(number, one, many) for number, one, many in others if number]
        return f"{counted(self.workloads, 'workload')}: {', '.join(counts)}."
