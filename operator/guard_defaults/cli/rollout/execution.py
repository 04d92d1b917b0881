"""Carrying out a plan: annotate a batch of Services, wait for their Revisions, take the next.

Writing a new value to a Service's rollout annotation makes the operator's webhook put the current
defaults into its template. That value is the Mark, which also lets us recognise the new Revision.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from guard_defaults.api.names import ROLLOUT, Object
from guard_defaults.cli.rollout import checks, plan, services
from guard_defaults.cli.rollout.mark import Mark, template_digest
from guard_defaults.cli.rollout.plan import Step
from guard_defaults.cluster import resources
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.policy.writes import values_of

_WRITE_ATTEMPTS = 5
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 2.0


@dataclass(frozen=True, kw_only=True)
class Execution:
    """One run of a plan. It writes each outcome into its Step, and tells the two callbacks."""

    cluster: Cluster
    include: Collection[str]
    batch: int
    max_failures: int
    timeout: float
    wait: bool
    on_batch: Callable[[Sequence[Step]], None]
    on_done: Callable[[Step], None]

    async def run(self, steps: Sequence[Step]) -> None:
        # The Revisions that an earlier run left pending come first. A failure there counts too.
        pending = [step for step in steps if step.result == "requested"]
        for start in range(0, len(pending), self.batch):
            await self._run_batch(pending[start : start + self.batch])
        waiting = deque(plan.startable(steps, self.max_failures))
        while waiting:
            batch = [waiting.popleft() for _ in range(min(self.batch, len(waiting)))]
            await self._run_batch(batch)
            if any(step.result == "failed" for step in batch):
                waiting = deque(plan.startable(steps, self.max_failures))

    async def _run_batch(self, batch: Sequence[Step]) -> None:
        self.on_batch(batch)
        await asyncio.gather(*map(self._run_step, batch))

    async def _run_step(self, step: Step) -> None:
        try:
            if step.result == "planned":
                await self._request_rollout(step)
                await checks.read_previous_revisions(self.cluster, [step])
        except ApiError as error:
            step.end("failed", "write-failed", str(error))
        if step.result == "requested" and step.mark and self.wait:
            await self._wait_for_revision(step, step.mark)
            await checks.check_new_revision(self.cluster, step)
        self.on_done(step)

    async def _request_rollout(self, step: Step) -> None:
        """Annotate the Service, unless someone has changed it since the plan was made."""
        # Knative's status writes change the resourceVersion too, so a conflict is tried again.
        for _ in range(_WRITE_ATTEMPTS):
            stored = await self.cluster.find(_path(step))
            if stored is None or _user_written(stored) != _user_written(step.service):
                break
            if plan.skip_if_unsafe(step, stored, self.include):
                return
            try:
                await self._annotate(step, stored)
                return
            except ApiError as error:
                if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    raise
        step.end("skipped", "changed", "it has changed since the plan; run this again")

    async def _annotate(self, step: Step, stored: Object) -> None:
        """Write the Mark, if a dry run shows that the operator gives the planned values.

        The Mark holds a digest of the new template, which only the dry run can tell beforehand.
        """
        dry_run = await self._patch(step, stored, Mark.new(stored, stored), dry_run=True)
        if _fail_unless_as_planned(step, dry_run):
            return
        mark = Mark.new(stored, dry_run)
        written = await self._patch(step, stored, mark, dry_run=False)
        if _fail_unless_as_planned(step, written):
            return
        step.result, step.service = "requested", written
        step.mark = mark._replace(template=template_digest(written))

    async def _patch(self, step: Step, stored: Object, mark: Mark, dry_run: bool) -> Object:
        version = stored["metadata"]["resourceVersion"]
        metadata = {"resourceVersion": version, "annotations": {ROLLOUT: mark.text()}}
        return await self.cluster.patch(_path(step), {"metadata": metadata}, dry_run)

    async def _wait_for_revision(self, step: Step, mark: Mark) -> None:
        clock = asyncio.get_running_loop().time
        # The timeout runs from the write, which an earlier run may have made.
        spent = max((datetime.now(UTC) - mark.time).total_seconds(), 0)
        deadline = clock() + self.timeout - spent
        pause = _FIRST_POLL_SECONDS
        while True:
            try:
                stored = await self.cluster.find(_path(step))
            except ApiError as error:
                last_seen = str(error)
            else:
                _record_outcome(step, mark, stored, out_of_time=clock() >= deadline)
                if step.result != "requested":
                    return
                last_seen = mark.progress(step.service)
            if clock() >= deadline:
                step.end("failed", "timeout", f"not Ready after {self.timeout:g}s: {last_seen}")
                return
            await asyncio.sleep(min(pause, deadline - clock()))
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)


def _record_outcome(step: Step, mark: Mark, stored: Object | None, out_of_time: bool) -> None:
    """End the step if the stored Service shows how its rollout went."""
    if stored is None or template_digest(stored) != mark.template:
        step.mark = None
        step.end("skipped", "changed", "it was deployed again or deleted meanwhile")
        return
    step.service = stored
    revision, is_moving = mark.ready_revision(stored), services.is_moving_traffic(stored)
    if revision and (out_of_time or not is_moving):
        step.result, step.revision, step.message = "ready", revision, ""
        if is_moving:
            step.warnings["still-moving"] = "its Route is still moving traffic to it"
    elif failure := mark.revision_failure(stored):
        step.end("failed", "revision-failed", failure)


def _fail_unless_as_planned(step: Step, response: Object) -> bool:
    """Fail the step, and return True, if a write gave other values than the plan showed."""
    values = values_of(response)
    if values == step.compliance.decision.values:
        return False
    if values == values_of(step.service):
        why = "the operator did not change the template; is it running, and is the policy Ready?"
        step.end("failed", "not-changed", why)
    else:
        why = "the operator gives other values than the plan; has a policy changed since?"
        step.end("failed", "other-values", why)
    return True


def _user_written(service: Object) -> list[object]:
    """The parts of a Service that people write. Its generation stands for its spec."""
    fields = ("uid", "generation", "labels", "annotations", "deletionTimestamp")
    return [service["metadata"].get(field) for field in fields]


def _path(step: Step) -> str:
    return resources.SERVICES.path(step.name, step.namespace)
