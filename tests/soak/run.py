"""Two replicas under steady work and faults."""

import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import NamedTuple

from tests.soak import audit
from tests.soak.faults import ALL, Faults
from tests.soak.timeline import Timeline
from tests.soak.traffic import DEPTH, STAMP, Admin, Exempted, Knative, Team, Tenant, Tool
from tests.support.api import ref
from tests.support.forwarder import Forwarder
from tests.support.sandbox import Sandbox
from tests.support.waiting import eventually

FLAGS = ["--shutdown-delay=2s", "--certificate-lifetime=60s", "--ca-lifetime=120s"]
_MOST_SECONDS = 3600


class Result(NamedTuple):
    outcomes: Counter
    stored: Counter
    """The deploys and Revisions in the audit log, by how they were admitted."""
    excused: Counter
    """The sound writes that failed, by the faults that account for that."""
    violations: list
    timeline: Timeline


def soak(seed, seconds, writes=0, faults=ALL, say=lambda text: None, logs=None):
    """Runs for this long, until so many writes are stored, and until each fault has happened."""
    # For the tests' own client, which must read what the tenant stores.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 4 * DEPTH))
    with tempfile.TemporaryDirectory() as folder:
        policy, log = Path(folder, "policy.json"), Path(folder, "audit.log")
        policy.write_text(json.dumps(audit.POLICY))
        flags = [
            f"--audit-policy-file={policy}",
            f"--audit-log-path={log}",
            "--audit-log-maxsize=4096",
        ]
        with Sandbox(flags) as sandbox, Forwarder() as network:
            random = Random(seed)
            workers = _set_up(sandbox, network, random, at_full_speed=writes > 0)
            timeline = _exercise(sandbox, network, random, workers, faults, seconds, writes, say)
            violations = [*_wrong_status(sandbox), *_crashes(network.replicas)]
            if logs:
                Path(logs).mkdir(parents=True, exist_ok=True)
                for replica in network.replicas:
                    shutil.copy(replica.process.log, logs)
        with log.open(errors="replace") as lines:
            record = audit.Audit(lines, timeline)
    excused = Counter()
    for failure in (failure for worker in workers for failure in worker.failures):
        during = ", ".join(sorted(timeline.faults_between(failure.started, failure.ended)))
        if audit.is_excused(failure, timeline, record.half_reviewed):
            excused[during] += 1
        else:
            violations.append(f"{failure.write} failed, during [{during}]: {failure.message[:400]}")
    outcomes = sum((worker.outcomes for worker in workers), Counter())
    return Result(outcomes, record.counts, excused, record.violations + violations, timeline)


def _set_up(sandbox, network, random, at_full_speed):
    """Start the replicas and apply the policies. Returns the workers, with Knative first."""
    sandbox.install_knative()
    for _ in range(2):
        network.replicas.append(sandbox.operator(f"--webhook-url={network.url}", *FLAGS))
    sandbox.set_policy(mode="Enforce", guard={"enabled": True})
    sandbox.set_policy("stamp", templateAnnotations={STAMP: "0"})

    def worker(kind, *arguments):
        return kind(sandbox, Random(random.random()), *arguments)

    knative = worker(Knative)
    teams = [worker(Team, knative) for _ in range(2)]
    for team in teams if at_full_speed else ():
        team.pause, knative.pause = 0.005, 0.001
    return [knative, *teams, worker(Tool, knative), *map(worker, (Admin, Tenant, Exempted))]


def _exercise(sandbox, network, random, workers, names, seconds, writes, say):
    writes_between_faults = max(60, writes // 60)

    def let_work_go_on(writes=writes_between_faults):
        goal = _tried(workers) + writes
        eventually(lambda: _tried(workers) >= goal, timeout=600)

    def is_done():
        enough = len(timeline.periods) >= len(names) and _stored(workers) >= writes
        return enough and time.monotonic() > deadline

    faults, timeline = Faults(sandbox, network, random, let_work_go_on), Timeline()
    deadline, due = time.monotonic() + seconds, []
    knative, *users = workers
    faults.wait_for_endpoints()
    try:
        for worker in workers:
            worker.start()
        while not is_done() and time.monotonic() < deadline + _MOST_SECONDS:
            let_work_go_on()
            due = due or random.sample(names, len(names))
            name = due.pop()
            say(f"{datetime.now(UTC):%H:%M:%S} {name}, after {_stored(workers)} stored writes")
            with timeline.during(name):
                getattr(faults, name)()
                faults.wait_for_endpoints()
            # Deploys need no leader, so this wait excuses no failure.
            faults.wait_for_a_leader()
        assert all(worker.is_alive() for worker in workers), "a worker has crashed"
        for user in users:
            user.stop.set()
            user.join()
        eventually(lambda: not knative.waiting, timeout=300)
    finally:
        for worker in workers:
            worker.stop.set()
    knative.join()
    return timeline


def _tried(workers):
    return sum(sum(list(worker.outcomes.values())) for worker in workers)


def _stored(workers):
    counts = (pair for worker in workers for pair in list(worker.outcomes.items()))
    return sum(count for outcome, count in counts if outcome.startswith("stored"))


def _wrong_status(sandbox):
    """The counts of a leader that has followed it all, against `report`'s count from scratch."""
    sandbox.api.delete(ref("GuardDefaults", "free"))
    for name in ("cluster", "stamp"):

        def right(name=name):
            items = json.loads(sandbox.cli("report", "-A", "-o", "json").stdout)["items"]
            recount = Counter(item["policies"][name] for item in items)
            assert recount.total() == len(sandbox.api.list("Service"))
            stored = sandbox.wait_for(name, "Ready", "True")
            counts = stored["status"].get("coverage", {})
            states = "current", "outdated", "overridden", "violating"
            assert [counts.get(state) for state in states] == [recount[state] for state in states]
            return True

        try:
            eventually(right, timeout=30)
        except AssertionError as error:
            yield f"the status of {name} is wrong: {error}"


def _crashes(replicas):
    for line in (line for each in replicas for line in each.process.log.read_text().splitlines()):
        if not line.startswith("{") or '"stack"' in line:
            yield f"a replica logged an unexpected error: {line}"
