"""The promises, checked against the API server's audit log."""

import json
from collections import Counter
from datetime import datetime

from tests.soak.timeline import API_SERVER_DOWN, CALLS_FAIL, LAG_SECONDS, NOT_REGISTERED
from tests.soak.traffic import DEPLOY, STAMP, TOOL
from tests.support.objects import GUARDED, ROLLOUT, annotations, conditions

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "omitManagedFields": True,
    "rules": [
        {
            "level": "RequestResponse",
            "verbs": ["create", "update", "patch"],
            "resources": [
                {"group": "serving.knative.dev"},
                {"group": "guard.security.knative.dev"},
            ],
        }
    ],
}

# An exemption's end is judged by the Date header, which is good to this many seconds.
_CLOCK_SECONDS = 2


class Audit:
    """Reads the log's lines, and lists each write that breaks a promise."""

    def __init__(self, lines, timeline):
        self.violations = []
        self.counts = Counter()
        """The deploys and Revisions that were stored, by how they were admitted."""
        self.half_reviewed = []
        """Each failed write to which a replica had already given new values: its time and error."""
        self._timeline = timeline
        self._stamps = []
        """Each time that the Default policy was written as Ready, and its version."""
        self._exempt_from, self._exempt_until = {}, {}
        self._templates = {}
        for event in _events(lines):
            resource = event["objectRef"]["resource"]
            if event["responseStatus"]["code"] >= 300:
                self._check_refusal(event)
            elif resource == "guarddefaults":
                self._note_policy(event)
            elif resource == "services":
                self._check_service(event)
            elif resource == "revisions" and event["verb"] == "create":
                self._check_revision(event)

    def _note_policy(self, write):
        policy, at = write["responseObject"], _span(write)[1]
        if policy["metadata"]["name"] == "stamp" and _is_ready(policy):
            self._stamps.append((at, int(policy["spec"]["templateAnnotations"][STAMP])))
        for workload in policy["spec"].get("workloads", ()):
            expires = datetime.fromisoformat(policy["spec"]["expires"])
            self._exempt_until[workload] = expires.timestamp()
            if _is_ready(policy):
                self._exempt_from.setdefault(workload, at)

    def _check_refusal(self, event):
        """The workers judge the other failures, since they know which writes are sound."""
        workload, (start, end) = _workload(event), _span(event)
        if _was_changed(event):
            self.half_reviewed.append((start, event["responseStatus"]["message"]))
            self.counts["writes that failed after a replica had given them new values"] += 1
        if workload in self._exempt_from and "denied" in event["responseStatus"]["message"]:
            is_known = start > self._exempt_from[workload] + LAG_SECONDS
            if is_known and end < self._exempt_until[workload] - _CLOCK_SECONDS:
                self._report("refused though its exemption was Ready", event)

    def _check_service(self, write):
        stored = write["responseObject"]
        values, exempt_until = annotations(stored), self._exempt_until.get(_workload(write))
        self._check_unchanged(write)
        if exempt_until is not None:
            if _span(write)[0] > exempt_until + _CLOCK_SECONDS and not _is_guarded(values):
                self._report("an exemption was used after it expired", write)
        elif stored["metadata"]["name"].startswith(TOOL):
            if values and not self._was_unregistered(write):
                self._report("a tool's template was not stored as it was written", write)
        elif not _is_guarded(values):
            self._report("an enforced value is missing", write)
        elif f"fieldManager={DEPLOY}" in write["requestURI"]:
            self._check_defaults("deploys", write, values)

    def _check_unchanged(self, write):
        """Each deploy has an image of its own, and each rollout an annotation of its own."""
        metadata, spec = write["responseObject"]["metadata"], write["responseObject"]["spec"]
        template, rollout = spec["template"], metadata.get("annotations", {}).get(ROLLOUT)
        deploy = metadata["uid"], template["spec"]["containers"][0]["image"], rollout
        if self._templates.get(deploy, template) != template and not self._was_unregistered(write):
            self._report("a template changed with no deploy", write)
        self._templates[deploy] = template

    def _check_revision(self, write):
        values = write["responseObject"]["metadata"].get("annotations", {})
        if _is_guarded(values):
            self._check_defaults("Revisions", write, values)
        elif self._was_unregistered(write):
            self.counts["Revisions without values, while our mutating webhook was removed"] += 1
        else:
            self._report("a Revision lacks an enforced value", write)

    def _check_defaults(self, what, write, values):
        """One that no replica reviewed may keep an old value, but must not lose it."""
        reviewed, known_before = _was_reviewed(write), _span(write)[0] - LAG_SECONDS
        self.counts[f"{what} that {'a' if reviewed else 'no'} replica reviewed"] += 1
        in_force = max((version for at, version in self._stamps if at < known_before), default=0)
        if STAMP not in values:
            self._report("a default is missing", write)
        elif reviewed and int(values[STAMP]) < in_force:
            self._report(f"admitted without version {in_force} of the defaults", write)

    def _was_unregistered(self, write):
        return bool(self._timeline.faults_between(*_span(write)) & NOT_REGISTERED)

    def _report(self, violation, event):
        faults = sorted(self._timeline.faults_between(*_span(event)))
        self.violations.append(f"{violation}: {_workload(event)}, during {faults}")


def is_excused(failure, timeline, half_reviewed=()):
    """Whether a fault accounts for the failure of a write that a replica would admit."""
    faults = timeline.faults_between(failure.started, failure.ended)
    if faults & API_SERVER_DOWN:
        return True
    # Once a replica has given a fix new values, it is no longer one that may skip the next call.
    was_changed = any(
        failure.started <= start <= failure.ended and failure.message.endswith(message)
        for start, message in half_reviewed
    )
    if failure.needs_no_replica and not was_changed:
        return False
    if "failed calling webhook" in failure.message:
        return bool(faults & CALLS_FAIL)
    # The validating webhook refuses what the mutating one was not called to fill in.
    return "it is missing" in failure.message and bool(faults & NOT_REGISTERED)


def _is_guarded(values):
    return GUARDED.items() <= values.items()


def _was_reviewed(event):
    """Whether a replica answered the mutating webhook's call."""
    notes = event.get("annotations", {})
    was_called = any(key.startswith("mutation.webhook") for key in notes)
    return was_called and not any(key.startswith("failed-open.mutation") for key in notes)


def _was_changed(event):
    """Whether a replica answered the call for a settled template with a patch."""
    notes = event.get("annotations", {})
    calls = (json.loads(notes[key]) for key in notes if key.startswith("mutation.webhook"))
    return any(call["mutated"] and call["webhook"].startswith("settled-") for call in calls)


def _events(lines):
    """Each write that was no dry run, whether it was stored or not."""
    for line in lines:
        try:
            event = json.loads(line)
        except ValueError:  # A kill can cut the last line short.
            continue
        if "dryRun" not in event["requestURI"]:
            yield event


def _workload(event):
    return f"{event['objectRef'].get('namespace')}/{event['objectRef'].get('name')}"


def _span(event):
    """When the request came, and when it was answered."""
    fields = "requestReceivedTimestamp", "stageTimestamp"
    return [datetime.fromisoformat(event[field]).timestamp() for field in fields]


def _is_ready(policy):
    ready = conditions(policy).get("Ready", {})
    is_current = ready.get("observedGeneration") == policy["metadata"]["generation"]
    return is_current and ready["status"] == "True"
