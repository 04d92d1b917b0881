"""Carrying out a plan: annotate a batch of Revisions, wait for their pods, and take the next."""

import argparse
import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus

from guard_defaults.api.names import ROLLOUT_MANAGER, Object
from guard_defaults.api.unstructured import get, identity_of
from guard_defaults.cli import deployments
from guard_defaults.cli.deployments import Deployment
from guard_defaults.cli.rollout.display import ProgressDisplay
from guard_defaults.cli.rollout.plan import UNPROVEN, Step, startable
from guard_defaults.cli.rollout.proof import proven_by
from guard_defaults.cli.rollout.reading import Plan
from guard_defaults.cluster import listers, resources
from guard_defaults.cluster.listers import Scope
from guard_defaults.connection.client import ApiError, Cluster
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.revisions import annotations_patch

_WRITE_ATTEMPTS = 5
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 2.0
_CHANGED = "has changed since the plan; run this again"

_Edit = Mapping[str, str | None]
"""A merge patch of annotations, in which None removes one."""


class Execution:
    """One run of a plan. It writes each outcome into its Step."""

    def __init__(
        self, cluster: Cluster, plan: Plan, flags: argparse.Namespace, progress: ProgressDisplay
    ) -> None:
        self._cluster, self._plan, self._flags, self._progress = cluster, plan, flags, progress
        self._proven = set(plan.proven)
        self._written: dict[Step, tuple[_Edit, _Edit]] = {}
        """For each Revision that this run changed: the edit, and the one that undoes it."""

    async def run(self) -> None:
        steps = self._plan.steps
        # What an earlier run left comes first, since a failure there holds its namespace back.
        earlier = [step for step in steps if step.result == "requested"]
        await self._wait_for_pods(earlier)
        self._progress.on_done(earlier)

        planned = startable(steps, self._flags.max_failures)
        await self._run_in_batches([step for step in planned if step.is_in_use and step.has_pods])
        await self._run_in_batches([step for step in planned if step.is_in_use])
        await self._run_in_batches(planned)
        for step in startable(steps, self._flags.max_failures):
            step.end("skipped", "unproven", UNPROVEN)
            self._progress.on_done([step])

    async def _run_in_batches(self, steps: Sequence[Step]) -> None:
        """A step that lacks its proof stays planned, as a later batch may yet bring that."""
        allowed = set(startable(self._plan.steps, self._flags.max_failures))
        waiting = deque(step for step in steps if step in allowed)
        while waiting:
            batch = [waiting.popleft() for _ in range(min(self._flags.batch, len(waiting)))]
            await self._run_batch(batch)
            self._progress.on_done([step for step in batch if step.result != "planned"])
            if any(step.result == "failed" or step.reasons == ["changed"] for step in batch):
                allowed = set(startable(self._plan.steps, self._flags.max_failures))
                waiting = deque(step for step in waiting if step in allowed)

    async def _run_batch(self, batch: Sequence[Step]) -> None:
        try:
            if await self._stop_if_policies_changed():
                return
            # The plan may be minutes old, and Knative scales to zero within one.
            await self._read_deployments(batch)
        except ApiError as error:
            for step in batch:
                step.end("failed", "write-failed", str(error))
            return
        batch = [step for step in batch if self._may_change(step)]
        await asyncio.gather(*map(self._annotate, batch))
        await self._wait_for_pods([step for step in batch if step.result == "requested"])
        for step in batch:
            # A Deployment that is scaled to zero looks finished, even if its new pods crashed.
            if step.result == "ready" and not self._may_change(step):
                step.result = "planned"
                await self._restore(step)

    def _may_change(self, step: Step) -> bool:
        """Whether it has pods to try its new values on, or needs none."""
        is_proven = step.needs_proof_of <= self._proven
        return step.has_pods or is_proven or "unproven" in self._flags.include

    async def _stop_if_policies_changed(self) -> bool:
        stored = await listers.policy_objects(self._cluster)
        if set(map(identity_of, stored)) == set(map(identity_of, self._plan.policies)):
            return False
        for step in self._plan.steps:
            if step.result == "planned":
                step.end("skipped", "changed", f"a policy {_CHANGED}")
        return True

    async def _annotate(self, step: Step) -> None:
        """Make the planned changes, unless the Revision now needs others."""

        def edit_for(stored: Object) -> _Edit | None:
            changes = step.changes_for(step.resolution, StoredTemplate.of(stored))
            if changes != step.changes:
                return None
            edit, before = annotations_patch(stored, changes), _annotations(stored)
            self._written[step] = edit, {key: before.get(key) for key in edit}
            return edit

        try:
            if await self._write(step, edit_for):
                step.result = "requested"
            else:
                step.end("skipped", "changed", f"it {_CHANGED}")
        except ApiError as error:
            if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
                # Its own annotations leave no room, say, which must not stop the other teams.
                step.end("skipped", "violating", str(error))
            else:
                # With no answer, the write may still have been stored.
                await self._fail(step, "write-failed", str(error))

    async def _fail(self, step: Step, reason: str, message: str) -> None:
        """The restore does not wait for the batch, as a failing Revision holds up its Route."""
        step.end("failed", reason, message)
        if step in self._written:
            await self._restore(step)

    async def _restore(self, step: Step) -> None:
        """Give the Revision its annotations back, apart from any that someone has edited since."""
        written, undo = self._written.pop(step)

        def edit_for(stored: Object) -> _Edit:
            now = _annotations(stored)
            return {key: value for key, value in undo.items() if now.get(key) == written[key]}

        try:
            if await self._write(step, edit_for):
                step.message += "; it has its annotations back"
        except ApiError as error:
            step.result, step.reasons = "failed", [*step.reasons, "not-restored"]
            step.message += f"; it may still have the new values, as undoing them failed: {error}"

    async def _write(self, step: Step, edit_for: Callable[[Object], _Edit | None]) -> bool:
        """Patch the Revision as it is stored now. False if it is gone, or there is no edit."""
        path = resources.REVISIONS.path(step.revision.name, step.workload.namespace)
        # Knative's status writes change the resourceVersion too, so a conflict is tried again.
        for _ in range(_WRITE_ATTEMPTS):
            stored = await self._cluster.find(path)
            if stored is None or not (edit := edit_for(stored)):
                return False
            version = stored["metadata"]["resourceVersion"]
            patch = {"metadata": {"resourceVersion": version, "annotations": edit}}
            try:
                await self._cluster.patch(path, patch, field_manager=ROLLOUT_MANAGER)
                return True
            except ApiError as error:
                if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    raise
        raise ApiError(HTTPStatus.CONFLICT, "others keep writing to the Revision")

    async def _wait_for_pods(self, steps: Sequence[Step]) -> None:
        clock = asyncio.get_running_loop().time
        deadline, pause = clock() + self._flags.timeout, _FIRST_POLL_SECONDS
        while steps and self._flags.wait:
            self._progress.on_waiting(steps)
            await asyncio.sleep(min(pause, deadline - clock()))
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
            is_late = clock() >= deadline
            try:
                found = await self._read_deployments(steps)
                for step in steps:
                    await self._judge(step, found.get(step.title), is_late)
            except ApiError as error:
                for step in steps if is_late else ():
                    await self._fail(step, "timeout", str(error))
            steps = [step for step in steps if step.result == "requested"]

    async def _judge(self, step: Step, deployment: Deployment | None, is_late: bool) -> None:
        """End the step if its Deployment shows how it went, or its time is up."""
        if not (deployment and (missing := deployment.waits_for(step.new_values))):
            step.result, step.message = "ready", "" if step.has_pods else "it has no pods now"
        elif deployment.failure and deployment.has(step.new_values):
            await self._fail(step, "revision-failed", deployment.failure)
        elif is_late:
            await self._fail(step, "timeout", f"after {self._flags.timeout:g}s, {missing}")

    async def _read_deployments(self, steps: Sequence[Step]) -> Mapping[str, Deployment]:
        """With one list, or one for each namespace if the user may not be allowed more."""
        namespaces = tuple({step.workload.namespace for step in steps})
        is_wide = self._plan.scope.namespaces is None and len(namespaces) > 1
        names = (step.revision.name for step in steps)
        found = await deployments.read(self._cluster, Scope(None if is_wide else namespaces), names)
        self._proven |= proven_by(found.values(), self._plan.tokenless_accounts)
        for step in steps:
            step.has_pods = step.title in found and found[step.title].has_pods
        return found


def _annotations(revision: Object) -> Mapping[str, str]:
    return get(revision, "metadata", "annotations") or {}
