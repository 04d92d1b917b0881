"""A large cluster on the real API server, and larger ones from a stand-in."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from types import SimpleNamespace

from guard_defaults.sandbox.operator import Operator
from tests.bench.measuring import Figure, cpu_seconds, for_seconds, mebibytes, p99, repeated, send
from tests.bench.population import Population, samples, team_policy
from tests.bench.replay import replaying
from tests.bench.reviews import CREATE, start_ours
from tests.support import guard_service
from tests.support.api import ref
from tests.support.objects import CONTROLLER, conditions
from tests.support.sandbox import Sandbox

POLICIES, REVISIONS = 100, 10
CHART_MEBIBYTES = 256
POLICY = ref("GuardDefaults", "cluster")
MOST_SECONDS = 600
CHANGES, CHANGE_SECONDS = 100, 10


class GaveUp(Exception):
    """The leader has stopped counting, as it does before its memory runs out."""


class Leader:
    """A new process, which has to list and count everything."""

    def __init__(self, sandbox, population, *flags):
        self._sandbox, self._population = sandbox, population
        self.flip()
        self.operator = Operator(sandbox, [f"--memory-limit={CHART_MEBIBYTES * 2**20}", *flags])
        self.process = self.operator.process
        self.process.wait_until(lambda: self.operator.get("/healthz")[0])
        self._started = time.monotonic()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stop()

    def flip(self):
        """Make every Service outdated, or again only those that have an unguarded Revision."""
        current = self._sandbox.api.get(POLICY)["spec"]["guard"]["podMonitorInterval"] == "2s"
        guard = {"podMonitorInterval": "9s" if current else "2s"}
        self._sandbox.api.patch(POLICY, {"spec": {"guard": guard}})
        self._outdated = self._population.services // (1 if current else 10)

    def is_counted(self):
        stored = self._sandbox.api.get(POLICY)
        status, services = stored.get("status", {}), self._population.services
        if status.get("observedGeneration") != stored["metadata"]["generation"]:
            return False
        if (counted := conditions(stored).get("Counted", {})).get("status") == "False":
            raise GaveUp(counted["message"])
        found = [
            status.get("coverage", {}).get(key) for key in ("matched", "outdated", "unguarded")
        ]
        return found == [services, self._outdated, services // 10]

    def wait(self):
        """The seconds from its start to the right counts."""
        while not self.is_counted():
            assert time.monotonic() < self._started + MOST_SECONDS, self._sandbox.api.get(POLICY)
            time.sleep(0.2)
        return time.monotonic() - self._started

    def tail(self, seconds):
        return p99(send(self.operator.webhook_port, repeated(CREATE), for_seconds(seconds)))

    def tail_while_counting(self):
        """The median p99 of up to five seconds, each of which began before the count ended."""
        self.operator.wait_until_ready()
        tails = [self.tail(1)]
        while len(tails) < 5 and not self.is_counted():
            tails.append(self.tail(1))
        return statistics.median(tails)

    def tails_once_counted(self):
        """While it counts again after a policy change, and then at rest."""
        self.flip()
        busy = self.tail_while_counting()
        self.wait()
        self._rest()
        return busy, statistics.median(self.tail(1) for _ in range(5))

    def cpu_while_one_service_changes(self):
        """CPU seconds for a steady run of changes, each of which changes the counts."""
        knative = self._sandbox.client(CONTROLLER)
        self._sandbox.api.apply(self._population.namespace(0))
        changed = json.loads(self._population.text("services", 1))
        del changed["metadata"]["uid"], changed["metadata"]["managedFields"]
        changed["metadata"]["name"] = "changing"
        self._rest()
        before = cpu_seconds(self.process)
        for number in range(CHANGES):
            (knative.delete if number % 2 else knative.create)(changed)
            time.sleep(CHANGE_SECONDS / CHANGES)
        return cpu_seconds(self.process) - before

    def _rest(self):
        """Until it has written the status of each policy, so that nothing else takes its time."""

        def versions():
            stored = self._sandbox.api.list("GuardDefaults")
            return [each["metadata"]["resourceVersion"] for each in stored]

        before = None
        while before != (before := versions()):
            assert time.monotonic() < self._started + MOST_SECONDS
            time.sleep(2)


def _prepared(sandbox, policies, revisions=REVISIONS):
    """The samples, with the operator installed and stopped."""
    sandbox.install_knative()
    found = samples(sandbox, revisions)
    guard_service.set_up_knative(sandbox.api)
    start_ours(sandbox).process.stop()
    for team in range(1, policies):
        sandbox.api.create(team_policy(team))
    return found


def _memory(name, peak, most, baseline=""):
    return Figure(name, f"{peak:.0f} MiB", baseline, f"at most {most} MiB", peak <= most)


def _tails(what, starting, recounting, idle):
    for when, tail in (("a start", starting), ("a policy change", recounting)):
        yield Figure(
            f"p99 of a review while {what} are counted after {when}",
            f"{tail * 1000:.1f} ms ({tail / idle:.1f}x)",
            f"idle: {idle * 1000:.1f} ms",
            "at most 3x",
            tail <= 3 * idle,
        )


def _report(sandbox, services):
    """The peak MiB and the seconds of `report -A`."""
    command = [sys.executable, "-m", "guard_defaults", "report", "-A", "-o", "json"]
    started = time.monotonic()
    with (sandbox.folder / "report").open("w+") as out:
        process = subprocess.Popen(command, env=sandbox.env, stdout=out)
        peak = 0
        # The rusage of a child includes the memory of the process that it was forked from.
        while process.poll() is None:
            with contextlib.suppress(OSError, TypeError):
                peak = mebibytes(SimpleNamespace(popen=process), "VmHWM")
            time.sleep(0.02)
        out.seek(0)
        assert (process.returncode, out.read().count("old-revision")) == (0, services // 10)
    return peak, time.monotonic() - started


def _size(services):
    return f"{services:,} Services with {REVISIONS} Revisions each, {POLICIES} policies"


@contextlib.contextmanager
def _leading_replayed(sandbox, population):
    with (
        replaying(sandbox, population) as kubeconfig,
        Leader(sandbox, population, f"--kubeconfig={kubeconfig}") as leader,
    ):
        yield leader


def scale(services):
    with Sandbox() as sandbox:
        population = Population(_prepared(sandbox, POLICIES), services, POLICIES)
        population.store(sandbox)
        with Leader(sandbox, population) as leader:
            starting = leader.tail_while_counting()
            seconds = leader.wait()
            tails = leader.tails_once_counted()
            peak = mebibytes(leader.process, "VmHWM")
        name = f"Peak memory of the leader: {_size(services)}"
        yield _memory(name, peak, 160, f"counted in {seconds:.0f} s")
        yield from _tails("they", starting, *tails)
        peak, seconds = _report(sandbox, services)
    yield _memory("Peak memory of `report -A -o json` on them", peak, 200, f"in {seconds:.0f} s")


def capacity(services):
    """Whether the chart's limit holds so many, and whether the costs grow as they should."""
    name = f"Peak memory of the leader, from a stand-in: {_size(services)}"
    with Sandbox() as sandbox:
        found = _prepared(sandbox, POLICIES)
        with _leading_replayed(sandbox, Population(found, services // 10, POLICIES)) as leader:
            quick = leader.wait()
            few = leader.cpu_while_one_service_changes()
        with _leading_replayed(sandbox, Population(found, services, POLICIES)) as leader:
            try:
                starting = leader.tail_while_counting()
                slow = leader.wait()
                many = leader.cpu_while_one_service_changes()
                tails = leader.tails_once_counted()
            except GaveUp as cause:
                stopped_at = f"stopped at {mebibytes(leader.process, 'VmHWM'):.0f} MiB"
                yield Figure(name, stopped_at, str(cause), "counted within the limit", False)
                return
            peak = mebibytes(leader.process, "VmHWM")
    yield _memory(name, peak, CHART_MEBIBYTES)
    yield Figure(
        "Time from the start to their coverage",
        f"{slow:.0f} s ({slow / quick:.1f}x)",
        f"a tenth of the Services: {quick:.1f} s",
        "at most 12x",
        slow <= 12 * quick,
    )
    yield Figure(
        f"CPU of the leader while one of them changes {CHANGES} times",
        f"{many:.2f} s ({many / few:.1f}x)",
        f"a tenth of the Services: {few:.2f} s",
        "at most 1.5x",
        many <= 1.5 * few,
    )
    yield from _tails("they", starting, *tails)


def annotations():
    """As in Knative, each Service's annotation is on its Configuration and its Revisions too."""
    with Sandbox() as sandbox:
        found = _prepared(sandbox, policies=2, revisions=2)
        population = Population(found, 1800, policies=2, annotation_bytes=100_000)
        with _leading_replayed(sandbox, population) as leader:
            seconds = leader.wait()
            peak = mebibytes(leader.process, "VmHWM")
    name = "Peak memory of the leader: 1,800 Services, each with its own 100 kB annotation"
    yield _memory(name, peak, 150, f"counted in {seconds:.0f} s")
