"""Which Services a rollout changes, which it skips, and what an earlier run left behind."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal

from guard_defaults.api.names import ROLLOUT, Object
from guard_defaults.cli import flags
from guard_defaults.cli.rollout import services
from guard_defaults.cli.rollout.services import Mark
from guard_defaults.policy import workloads
from guard_defaults.policy.situation import Situation, assess
from guard_defaults.policy.standing import Standing

Result = Literal["planned", "requested", "ready", "failed", "skipped"]
RESULTS: tuple[Result, ...] = ("ready", "requested", "failed", "planned", "skipped")


@dataclass(eq=False)
class Step:
    service: Object
    standing: Standing
    result: Result = "planned"
    reasons: list[str] = field(default_factory=list)
    """Why it was skipped or has failed, in words that scripts can rely on."""
    message: str = ""
    mark: Mark | None = None
    """Set once the Service has been changed, in this run or an earlier one."""
    revision: str | None = None

    @property
    def title(self) -> str:
        return "{namespace}/{name}".format_map(self.service["metadata"])

    def end(self, result: Result, reason: str, message: str) -> None:
        self.result, self.reasons, self.message = result, [reason], message


def step_for(
    situation: Situation, obj: Object, policy: str | None, include: Collection[str]
) -> Step | None:
    """None for a workload that the rollout has no business with."""
    standing = assess(situation, obj).standing
    step = Step(obj, standing)
    if not standing.changes and (mark := Mark.of(obj)) and not services.ready_revision(obj, mark):
        step.mark, step.result, step.message = mark, "requested", "by an earlier run"
        if why := services.failure(obj):
            step.end("failed", "revision-failed", f"in an earlier run: {why}")
        return step
    involved = {violation.policy for violation in standing.decision.violations}
    involved.update(*(change.sources for change in standing.changes))
    if standing.state not in ("outdated", "violating") or (policy and policy not in involved):
        return None
    hold_back(step, obj, include)
    return step


def hold_back(step: Step, obj: Object, include: Collection[str]) -> bool:
    """Skip the step if there is any reason to."""
    found = {why: text for why, text in _obstacles(obj, step.standing) if why not in include}
    if final := {why: text for why, text in found.items() if why not in flags.INCLUDABLE}:
        step.message = "; ".join(final.values())
    elif found:
        step.message = f"{'; '.join(found.values())} (--include {','.join(found)})"
    else:
        return False
    step.result, step.reasons = "skipped", list(final or found)
    return True


def _obstacles(obj: Object, standing: Standing) -> Iterator[tuple[str, str]]:
    if obj["kind"] != "Service":
        yield "configuration", f"it is a Configuration; set a new {ROLLOUT} annotation on it"
    if refusals := standing.decision.refusals:
        yield "violating", "; ".join(refusals)
    if name := workloads.revision_name(obj):
        yield "named-revision", f"its Revision is named {name}; deploy it under a new name"
    if images := services.tagged_images(obj):
        yield "tags", f"{images[0]} is a tag, so a new Revision could ship new code"
    if percent := services.pinned_percent(obj):
        yield "split-traffic", f"{percent}% of its traffic is pinned to a Revision"
    if not services.is_ready(obj):
        yield "unready", "it is not Ready"
