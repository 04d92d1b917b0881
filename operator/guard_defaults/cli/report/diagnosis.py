"""Finding the one cause that says why a workload is as it is, with its facts and its commands."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guard_defaults.api import qpoptions
from guard_defaults.api.names import POD_INFO, ROLLOUT, ROLLOUT_MANAGER, SERVING
from guard_defaults.api.qpoptions import GUARD_ACTIVATE, GUARD_URL, GUARD_USE_CRD
from guard_defaults.api.text import at_most, quoted
from guard_defaults.cli import describing
from guard_defaults.cli.report.causes import Cause, Urgency
from guard_defaults.cli.report.rows import Row
from guard_defaults.cli.report.shell import Command, Shell
from guard_defaults.cli.times import format_time
from guard_defaults.cluster.listers import Scope
from guard_defaults.coverage.compliance import RevisionCompliance
from guard_defaults.coverage.protection import as_guard_reads
from guard_defaults.coverage.transforms import Revision
from guard_defaults.knative import TOKEN, Annotations
from guard_defaults.policy.decision import decide
from guard_defaults.policy.normalized import is_active
from guard_defaults.policy.own_values import mistakes
from guard_defaults.policy.ownership import StoredTemplate
from guard_defaults.policy.policies import NO_POLICIES, Policy
from guard_defaults.policy.revisions import after_changes


class Diagnosis(NamedTuple):
    """A cause, as it applies to one workload."""

    cause: Cause
    facts: Sequence[str] = ()
    """The particulars, such as the annotation at fault."""
    commands: Sequence[Command] = ()
    """Run in this order, they mend it. There are none where that takes an edit or a decision."""

    @property
    def note(self) -> str:
        """The column NOTES."""
        is_noted = self.cause.urgency in (Urgency.WORKLOAD, Urgency.ALLOWED)
        return self.cause.label if is_noted else ""

    @property
    def detail(self) -> str:
        """The column DETAIL, and the field `detail`."""
        return ": ".join(filter(None, [self.cause.label, "; ".join(at_most(self.facts))]))


def diagnose(row: Row, scope: Scope, shell: Shell) -> Diagnosis:
    """Where several causes apply, this is the one to mend first. The next shows after that."""
    diagnosis = next(_Examination(row, scope, shell).diagnoses(), Diagnosis(Cause.NOTHING_WRONG))
    if expired := row.expired_exemption:
        fact = f"{row.title} was exempt by {describe_exemption(expired)}"
        return diagnosis._replace(facts=[*diagnosis.facts, fact])
    return diagnosis


def diagnose_cluster(row: Row) -> Diagnosis | None:
    """What keeps Guard from working anywhere, if that decides this workload's protection."""
    if "cluster-not-ready" not in row.protection.reasons and row.protection.level != "unknown":
        return None
    readiness = row.inputs.protection.readiness(row.assessment.resolution, GUARD_ACTIVATE)
    if readiness.ready:
        return None
    cause = Cause.CLUSTER_UNCHECKED if readiness.ready is None else Cause.CLUSTER_NOT_READY
    return Diagnosis(cause, readiness.problems)


def describe_exemption(exemption: Policy) -> str:
    """As in `legacy, until 2027-03-01T00:00:00Z: "Waits for the new base image"`."""
    end = f"until {format_time(exemption.expires)}" if exemption.expires else "with no end"
    reason = quoted(exemption.reason, 200) if exemption.reason else "no reason is given"
    return f"{exemption.name}, {end}: {reason}"


class _Examination:
    """Looks for each cause in one workload. `diagnoses` holds the order in which they count."""

    def __init__(self, row: Row, scope: Scope, shell: Shell) -> None:
        self._row, self._scope, self._shell = row, scope, shell
        self._workload, self._compliance = row.workload, row.assessment.compliance

    def diagnoses(self) -> Iterator[Diagnosis]:
        row = self._row
        if row.assessment.exclusion:
            yield Diagnosis(Cause.EXCLUDED)
        if row.state == "violating":
            # Mending a token takes more than the refusal says: the pods must be replaced too.
            if any(violation.key == TOKEN for violation in self._compliance.decision.violations):
                yield from self._rest_of_guards_needs()
            yield Diagnosis(Cause.REFUSED, self._compliance.decision.refusals)
        if row.has_hidden_revisions:
            yield Diagnosis(Cause.HIDDEN_REVISIONS)
        yield from self._lost_extensions()
        exemption = row.assessment.resolution.exemption
        if exemption and row.is_exception and not row.escapes_enforce:
            # Where Guard runs in spite of the exemption, its values should still be current.
            if row.protection.level == "guarded":
                yield from self._outdated_values()
            yield Diagnosis(Cause.EXEMPT, [describe_exemption(exemption)])
        # A template keeps its values after a rollout has taken Guard off the Revisions.
        is_off = not {"no-policy", "old-revision"}.isdisjoint(row.protection.reasons)
        if is_off and not is_active(self._compliance.decision.normalized, GUARD_ACTIVATE):
            yield from self._audit_refusals()
            yield self._no_policy()
        yield from self._own_values()
        yield from self._rest_of_guards_needs()
        yield from self._unknowns()
        yield from self._others_revisions()
        yield from self._outdated_values()
        yield from self._old_revisions()
        yield from self._audit_refusals()
        if of_cluster := diagnose_cluster(row):
            yield of_cluster
        yield from self._guardian()
        if row.state == "overridden":
            keys = map(describing.short_key, self._compliance.overridden)
            yield Diagnosis(Cause.OVERRIDDEN, list(keys))

    def _lost_extensions(self) -> Iterator[Diagnosis]:
        """An extension that we switched on, and that the policies no longer give."""
        lost: set[str] = set()
        for judged in self._compliance.revisions:
            lost |= describing.extensions_lost(*_before_and_after_rollout(judged))
        if lost:
            yield Diagnosis(Cause.LOSES_EXTENSION, [f"{name}-activate" for name in sorted(lost)])

    def _own_values(self) -> Iterator[Diagnosis]:
        """An annotation of the team's own that keeps Guard from working, or contradicts Enforce."""
        at_fault: dict[str, dict[str, str]] = {}
        for serving in self._row.revisions:
            if serving.compliance is None or not serving.reachable.is_own:
                continue
            revision, reasons = serving.compliance.revision, serving.protection.reasons
            options = {found.key for found in serving.compliance.violations if found.found}
            if serving.compliance.in_place:
                # `rollout` skips a Revision that has a value which cannot work.
                found = mistakes(decide(NO_POLICIES, revision.template.users).normalized)
                options |= {mistake.key for mistake in found if not mistake.only_warns}
            if not {"opted-out", "old-revision", "not-deployed"}.isdisjoint(reasons):
                yield from self._in_template(Cause.OPTED_OUT, GUARD_ACTIVATE, POD_INFO)
                options |= {GUARD_ACTIVATE, POD_INFO}
            if "redirected" in reasons:
                yield from self._in_template(Cause.REDIRECTED, GUARD_URL, GUARD_USE_CRD)
                options |= {GUARD_URL, GUARD_USE_CRD}
            if own := self._own_annotations(revision.template, options):
                at_fault[revision.name] = own
        if at_fault:
            facts = [f"{name} has {text}" for name, own in at_fault.items() for text in _shown(own)]
            commands = [
                self._edit_revision("annotate", name, *(f"{key}-" for key in own))
                for name, own in at_fault.items()
            ]
            rollout = self._shell.guard_defaults("rollout", self._row.title)
            yield Diagnosis(Cause.REVISIONS_OWN_VALUE, facts, [*commands, rollout])

    def _in_template(self, cause: Cause, *options: str) -> Iterator[Diagnosis]:
        own = self._own_annotations(self._workload.stored, set(options))
        if own and self._workload.has_template:
            yield Diagnosis(cause, _shown(own))

    def _own_annotations(self, template: StoredTemplate, options: set[str]) -> dict[str, str]:
        """The team's annotations that give these options a value other than the intended one."""
        users = template.users.annotations
        values = {key: (qpoptions.option_of(key) or key, value) for key, value in users.items()}
        # Deciding with no policy adds only the options that shorthands (`guard.knative.dev/*`)
        # stand for, each with the shorthand's key as its source.
        for option, entry in decide(NO_POLICIES, template.users).added.items():
            if option != POD_INFO:
                values[entry.source] = option, entry.value
        wanted = self._row.assessment.resolution.wanted
        intended = {**wanted, GUARD_ACTIVATE: qpoptions.ENABLE, POD_INFO: "enabled"}
        return {
            key: users[key]
            for key, (option, value) in values.items()
            if option in options
            and qpoptions.is_for_extensions(option)
            and _as_read(option, value) != _as_read(option, intended.get(option, ""))
        }

    def _rest_of_guards_needs(self) -> Iterator[Diagnosis]:
        """Beside its annotations, Guard needs a token, and a name by which to find its rules."""
        for serving in self._row.revisions:
            revision, reasons = serving.reachable.revision, serving.protection.reasons
            if not isinstance(revision, Revision):
                continue
            if "no-token" in reasons:
                yield self._no_token(revision)
            if "relabelled" in reasons:
                label, service = f"{SERVING}/service", revision.expected_service
                edit = f"{label}={service}" if service else f"{label}-"
                command = self._edit_revision("label", revision.name, edit, "--overwrite")
                yield Diagnosis(Cause.RELABELLED, commands=[command])
            if "reserved-name" in reasons:
                yield Diagnosis(Cause.RESERVED_NAME)

    def _no_token(self, revision: Revision) -> Diagnosis:
        namespace, account = self._workload.namespace, revision.service_account
        if revision.automount_token is None:
            # A pod gets its token only when it is created, and a rollout replaces the pods anyway.
            users = f"--field-selector=spec.serviceAccountName={account}"
            pods = "pods", "-n", namespace, "-l", f"{SERVING}/revision", users
            replace_pods = self._shell.kubectl("delete", *pods)
            if (judged := self._compliance.of_revision(revision.name)) and judged.in_place:
                replace_pods = self._shell.guard_defaults("rollout", self._row.title)
            patch = self._shell.patch("serviceaccount", account, namespace, {TOKEN: None})
            fact = f"The field is on the ServiceAccount {namespace}/{account}."
            return Diagnosis(Cause.NO_TOKEN, [fact], [patch, replace_pods])
        if self._workload.stored.users.has_token or not self._workload.has_template:
            return Diagnosis(Cause.OLD_REVISION, [f"{revision.name} has {TOKEN}: false"])
        return Diagnosis(Cause.NO_TOKEN, [f"The field is in the pod spec of {self._row.title}."])

    def _unknowns(self) -> Iterator[Diagnosis]:
        workload = self._workload
        if workload.problem:
            yield Diagnosis(Cause.UNREADABLE, [f"{self._row.title}: {workload.problem}"])
        for serving in self._row.revisions:
            name, _, revision, _ = serving.reachable
            subject = f"Revision {workload.namespace}/{name}"
            if isinstance(revision, Revision):
                if "failing" in serving.protection.reasons:
                    yield Diagnosis(Cause.FAILING, [f"{subject}: {revision.failure}"])
            elif revision:
                yield Diagnosis(Cause.UNREADABLE, [f"{subject}: {revision.cause}"])
            elif self._row.inputs.protection.sees_traffic:
                yield Diagnosis(Cause.UNREADABLE, [f"{subject} is gone, but a Route names it"])

    def _others_revisions(self) -> Iterator[Diagnosis]:
        for serving in self._row.revisions:
            revision = serving.reachable.revision
            is_at_fault = serving.protection.has_gap or serving.differing_keys
            if is_at_fault and not serving.reachable.is_own and isinstance(revision, Revision):
                owner = f"{self._workload.namespace}/{revision.configuration}"
                command = self._shell.guard_defaults("report", owner)
                yield Diagnosis(Cause.OTHERS_REVISION, [f"{revision.name} is {owner}'s"], [command])

    def _outdated_values(self) -> Iterator[Diagnosis]:
        workload, compliance = self._workload, self._compliance
        for judged in compliance.revisions:
            # `rollout` gives Guard to no Revision on which it could not start.
            gained = describing.extensions_gained(*_before_and_after_rollout(judged))
            if "guard" in gained and not judged.revision.template.users.has_token:
                yield self._no_token(judged.revision)
        if changing := [judged for judged in compliance.revisions if judged.in_place]:
            yield self._needs_rollout(changing)

        facts = list(map(describing.change_in_words, compliance.changes))
        keys = {change.key for change in compliance.changes}
        template_lacks = any(change.key in keys for change in compliance.template_changes)
        if template_lacks and not workload.names_revision:
            request = f"{ROLLOUT}={self._row.inputs.now:%Y%m%dT%H%M%S}"
            target = f"{workload.kind.lower()}s.{SERVING}", workload.name, "-n", workload.namespace
            command = self._shell.kubectl("annotate", *target, "--overwrite", request)
            yield Diagnosis(Cause.NEEDS_DEPLOY, facts, [command])
        # A tool's template is stored bare, so its newest Revision shows what its last deploy got.
        newest = workload.newest and compliance.of_revision(workload.newest.name)
        if template_lacks or (newest and newest.changes):
            yield Diagnosis(Cause.NEEDS_DEPLOY, facts)

    def _needs_rollout(self, changing: Sequence[RevisionCompliance]) -> Diagnosis:
        """The command includes each reason for which `rollout` would skip these Revisions."""
        row, flags, include = self._row, self._scope_flags(), []
        changes = map(_before_and_after_rollout, changing)
        if row.is_exception and any(describing.extensions_gained(*each) for each in changes):
            flags, include = [row.title], ["exempt"]
        keys = (f"{self._workload.namespace}/{judged.revision.name}" for judged in changing)
        is_idle = all(key in row.inputs.scaled_to_zero for key in keys)
        if is_idle:
            include.append("unproven")
        if include:
            flags += ["--include", ",".join(include)]
        cause = Cause.NEEDS_ROLLOUT_WHILE_IDLE if is_idle else Cause.NEEDS_ROLLOUT
        return Diagnosis(cause, commands=[self._shell.guard_defaults("rollout", *flags)])

    def _old_revisions(self) -> Iterator[Diagnosis]:
        """What is left once all that a rollout or a deploy can mend has been ruled out."""
        for serving in self._row.revisions:
            name, reasons = serving.reachable.name, serving.protection.reasons
            if serving.differing_keys:
                differing = ", ".join(at_most(serving.differing_keys))
                yield Diagnosis(Cause.OLD_REVISION, [f"{name} differs in {differing}"])
            if serving.protection.has_gap and reasons != ("cluster-not-ready",):
                yield Diagnosis(Cause.OLD_REVISION, [f"{name} is not guarded"])

    def _audit_refusals(self) -> Iterator[Diagnosis]:
        refusals = [
            f"{policy} asks for {violation.detail}"
            for policy, trial in self._compliance.trials.items()
            for violation in trial.decision.violations
            if violation.policy == policy
        ]
        if refusals and self._workload.has_template:
            yield Diagnosis(Cause.WOULD_BE_REFUSED, refusals)

    def _no_policy(self) -> Diagnosis:
        assessor, shell, policy = self._row.inputs.assessor, self._shell, self._row.guard_policy
        if policy and policy.mode == "Audit":
            command = shell.patch("gd", policy.name, None, {"spec": {"mode": "Enforce"}})
            return Diagnosis(Cause.AUDIT_ONLY, commands=[command])
        if any(GUARD_ACTIVATE in policy.activations for policy in assessor.policies.policies):
            return Diagnosis(Cause.NOT_SELECTED)
        if assessor.policies.policies or assessor.not_in_force:
            return Diagnosis(Cause.NO_POLICY_AT_ALL)
        option = "--qpoptions", "guard-activate: enable"
        print_policy = shell.guard_defaults("import", *option, connects=False)
        command = *print_policy, "|", *shell.kubectl("create", "-f", "-")
        return Diagnosis(Cause.NO_POLICY_AT_ALL, commands=[command])

    def _guardian(self) -> Iterator[Diagnosis]:
        row = self._row
        if row.guard_status == "has no rules":
            yield Diagnosis(Cause.NO_RULES)
        if row.guard_status == "alerts only":
            yield Diagnosis(Cause.ALERTS_ONLY)
        if row.awaits_restart:
            yield Diagnosis(Cause.AWAITS_RESTART)
        if row.blocks_from:
            fact = f"{row.title} blocks from {format_time(row.blocks_from)}"
            yield Diagnosis(Cause.WILL_BLOCK, [fact])

    def _edit_revision(self, verb: str, name: str, *edits: str) -> Command:
        # Enforce would refuse the edit, unless it comes from an admin under rollout's manager.
        target = f"revisions.{SERVING}", name, "-n", self._workload.namespace
        return self._shell.kubectl(verb, *target, *edits, f"--field-manager={ROLLOUT_MANAGER}")

    def _scope_flags(self) -> list[str]:
        """The flags that aim `rollout` at the workloads of this report."""
        scope = self._scope
        if scope.names:
            return [self._row.title]
        if scope.namespace_labels:
            flags = [f"--namespace-selector={scope.namespace_labels}"]
        else:
            flags = ["-n", ",".join(scope.namespaces)] if scope.namespaces else ["-A"]
        return [*flags, f"--selector={scope.labels}"] if scope.labels else flags


def _before_and_after_rollout(judged: RevisionCompliance) -> tuple[Annotations, Annotations]:
    template = judged.revision.template
    return template.values, after_changes(judged.in_place, template).values


def _as_read(option: str, value: str) -> str:
    has_default = option in (GUARD_URL, GUARD_USE_CRD)
    return as_guard_reads(option, value) if has_default else qpoptions.as_read(value)


def _shown(annotations: Annotations) -> list[str]:
    return [f"{key}: {quoted(value)}" for key, value in annotations.items()]
