"""One `kubectl apply`, put through the operator's own chain."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from guard_defaults.admission.chain import Chain
from guard_defaults.admission.hooked import HookError
from guard_defaults.admission.loading import Named
from guard_defaults.admission.review import RefusedError, Review
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object
from guard_defaults.cli.preview import knative
from guard_defaults.cli.preview.applying import applied, with_changes
from guard_defaults.cli.preview.subjects import Subject
from guard_defaults.policy import workloads, writes
from guard_defaults.policy.policies import Resolution
from guard_defaults.policy.situation import Situation
from guard_defaults.policy.workloads import TEMPLATE_ANNOTATIONS, get, put

USER = "guard-defaults:preview"

_NAME_KEPT = (
    "Knative refuses a changed template under an unchanged spec.template.metadata.name, and "
    "counts its own defaults as changes if the file lacks them; give a new name"
)

Verdict = Literal["created", "deployed", "kept", "updated", "refused"]


class Result(NamedTuple):
    subject: Subject
    namespace: str
    request: Object
    object: Object
    """As the chain left it."""
    verdict: Verdict
    refusal: str | None
    warnings: list[str]

    @property
    def manifest(self) -> Object:
        """The user's own document, with what the operator makes of it.

        Not the whole stored object: applied, that would make every field the user's for good.
        """
        manifest = self.subject.document.object
        if self.refusal:
            return manifest
        manifest = with_changes(manifest, self.request, self.object)
        if not self.subject.is_workload:
            return manifest
        return put(manifest, TEMPLATE_ANNOTATIONS, get(self.object, *TEMPLATE_ANNOTATIONS) or None)


class Simulation:
    def __init__(self, situation: Situation, links: Sequence[Named]) -> None:
        self._situation = situation
        self._chain = Chain(links, self._resolve)

    async def apply(self, subject: Subject, namespace: str, stored: Object | None) -> Result:
        document = subject.document
        request = applied(put(document.object, ("metadata", "namespace"), namespace), stored)
        if stored and subject.is_workload:
            request = _after_knative(request, stored)
        review = Review(
            operation="UPDATE" if stored else "CREATE",
            group=document.group,
            version=subject.version,
            resource=subject.resource,
            namespace=namespace,
            object=request,
            old=stored,
            username=USER,
            dry_run=True,
        )
        refusal = None
        try:
            if not self._situation.exclusion(namespace):
                await self._chain.run("mutate", review)
                await self._chain.run("validate", review)
        except RefusedError as error:
            refusal = str(error)
        except HookError as error:
            raise CannotRunError(f"{document.file}:{document.line}: {error}") from error

        verdict = _verdict(subject, review.object, stored)
        if stored and verdict == "deployed" and knative.keeps_its_name(review.object, stored):
            refusal = refusal or _NAME_KEPT
        warnings = [text for text in dict.fromkeys(review.warnings) if text not in (refusal or "")]
        verdict = "refused" if refusal else verdict
        return Result(subject, namespace, request, review.object, verdict, refusal, warnings)

    async def _resolve(self, namespace: str, obj: Object, _: Object | None) -> Resolution:
        return self._situation.resolve(
            namespace, workloads.labels_of(obj), workloads.workload_name(obj)
        )


def _after_knative(request: Object, stored: Object) -> Object:
    same_pod = knative.with_stored_pod(request, stored)
    # In a deploy the file's own pod goes on, so that no hook acts on its own earlier result.
    return request if same_pod is None or writes.is_deploy(same_pod, stored) else same_pod


def _verdict(subject: Subject, obj: Object, stored: Object | None) -> Verdict:
    if stored is None:
        return "created"
    if not subject.is_workload:
        return "updated"
    same_annotations = workloads.template_annotations(obj) == workloads.template_annotations(stored)
    return "kept" if same_annotations and not writes.is_deploy(obj, stored) else "deployed"
