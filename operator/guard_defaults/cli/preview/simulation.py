"""Putting each object through the operator's own admission chain, as if it were being applied.

The chain is the built-in defaulting and checks, with any installed hooks (plug-ins) among them. A
strict policy is one with `spec.strict`, under which changes to traffic are reviewed too.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from guard_defaults import knative
from guard_defaults.admission import traffic
from guard_defaults.admission.chain import Chain
from guard_defaults.admission.hook_loading import NamedHook
from guard_defaults.admission.hook_runner import HookError
from guard_defaults.admission.review import RefusedError, Review
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import SERVING, Object
from guard_defaults.api.text import at_most
from guard_defaults.api.unstructured import MalformedError, get, put
from guard_defaults.cli.files import shapes
from guard_defaults.cli.files.documents import Document
from guard_defaults.cli.preview import revision_reuse
from guard_defaults.cli.preview.request import keeps_revision_name, kubectl_apply, with_stored_pod
from guard_defaults.cli.preview.subjects import Subject
from guard_defaults.cluster.resources import CONFIGURATIONS, REVISIONS, SERVICE_ACCOUNTS
from guard_defaults.connection.resource import Resource
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.policy import conflicts, writes
from guard_defaults.policy.policies import Resolution

USER = "guard-defaults:preview"
"""The user name that hooks see."""

_CHANGED_UNDER_SAME_NAME = (
    "Knative refuses a changed template under an unchanged spec.template.metadata.name, and "
    "counts its own defaults as changes if the file lacks them; give a new name"
)
_EXPORT_EXISTS = "it exists already, so `kn service import` would stop; it is previewed as new"


async def _find_nothing(resource: Resource, namespace: str, name: str) -> None:
    return None


class SimulationInputs(NamedTuple):
    """The objects to preview, and the cluster, real or imagined, to which they are applied."""

    assessor: Assessor
    default_namespace: str
    """For the objects that name none."""
    subjects: Sequence[tuple[Subject, Object | None]]
    """Each with the stored object, if there is one."""
    find: traffic.Finder = _find_nothing
    """Looks up any other stored object."""
    keep_defaults: bool = True
    """Whether the cluster's CRD has that field, for the exemption that a refusal offers."""


class Effect(Enum):
    """What applying an object would do."""

    CREATED = auto()
    UPDATED = auto()
    """For a kind that has no template."""
    NEW_REVISION = auto()
    TEMPLATE_KEPT = auto()
    REVISION_REUSED = auto()
    REVISION_NAME_TAKEN = auto()
    REFUSED = auto()


class PreviewResult(NamedTuple):
    """What would become of one object."""

    subject: Subject
    namespace: str
    request: Object
    """The object as it reached the chain."""
    object: Object
    """The object as the chain left it."""
    resolution: Resolution | None
    """What the policies ask of it. None for a kind that they do not select."""
    effect: Effect
    refusal: str | None
    warnings: list[str]


class Simulation:
    """Applies objects in the input's order. Nothing is sent to the cluster but reads."""

    def __init__(
        self, inputs: SimulationInputs, links: Sequence[NamedHook], documents: Iterable[Document]
    ) -> None:
        self._inputs = inputs
        self._assessor = inputs.assessor
        self._has_strict_policy = any(policy.strict for policy in inputs.assessor.policies.policies)
        # These three go by "namespace/name".
        self._accounts_in_input = {
            self._key(document.object): document.object
            for document in documents
            if document.is_core("ServiceAccount")
        }
        self._configurations_in_input: dict[str, Object] = {}
        self._tokenless_accounts: set[str] = set()
        self._chain = Chain(
            links, self._resolve, is_tokenless=self._tokenless_accounts.__contains__
        )

    async def apply(self, subject: Subject, stored: Object | None) -> PreviewResult:
        document, namespace = subject.document, subject.namespace(self._inputs.default_namespace)
        warnings = [_EXPORT_EXISTS] if subject.export and subject.is_workload and stored else []
        # `kn service import` only ever creates.
        stored = None if subject.export else stored
        request = _request(subject, namespace, stored)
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
            warnings=warnings,
        )
        refusal = await self._admit(subject, review)
        effect = _effect(subject, review.object, stored)
        if stored and effect is Effect.NEW_REVISION and keeps_revision_name(review.object, stored):
            refusal = refusal or _CHANGED_UNDER_SAME_NAME
        if refusal:
            effect = Effect.REFUSED
        elif subject.is_workload and not subject.export:
            effect = await self._check_revision_name(review, effect)

        resolution = None
        # A hook may have left labels that are not strings. The refusal then says so.
        with contextlib.suppress(MalformedError):
            if subject.is_workload or subject.is_revision:
                resolution = await self._resolve(namespace, review.object, stored)
            if subject.is_workload and resolution:
                review.warnings += self._exemption_warnings(review, resolution)
                # A Revision later in the input is selected by the labels of its Configuration,
                # which for a Service are the Service's own.
                if not (refusal and stored):
                    self._configurations_in_input[self._key(request)] = review.object
        warnings = [text for text in dict.fromkeys(review.warnings) if text not in (refusal or "")]
        return PreviewResult(
            subject, namespace, request, review.object, resolution, effect, refusal, warnings
        )

    async def _admit(self, subject: Subject, review: Review) -> str | None:
        """Run what the operator's webhooks would run. Returns the refusal, if there is one."""
        if self._assessor.exclusion(review.namespace):
            return None
        document = subject.document
        is_route = (review.group, review.resource) == (SERVING, "routes")
        try:
            if subject.is_workload:
                await self._look_up_service_account(review)
            await self._chain.run("mutate", review)
            await self._chain.run("validate", review)
            if self._has_strict_policy and (subject.is_workload or is_route):
                document.raise_first(shapes.TrafficShape.errors(document.object))
                await traffic.check_write(
                    review,
                    self._assessor.policies,
                    self._assessor.labels(review.namespace),
                    # An imported Service is created before any of its Revisions.
                    _find_nothing if subject.export else self._find,
                    keep_defaults=self._inputs.keep_defaults,
                )
        except RefusedError as error:
            return str(error)
        except HookError as error:
            raise CannotRunError(f"{document.file}:{document.line}: {error}") from error
        return None

    async def _check_revision_name(self, review: Review, effect: Effect) -> Effect:
        """If the template names a Revision that exists, warn of what differs."""
        name = knative.revision_name(review.object)
        revision = await self._find(REVISIONS, review.namespace, name) if name else None
        if revision is None:
            return effect
        is_rollback = effect is not Effect.TEMPLATE_KEPT
        review.warnings += at_most(revision_reuse.warnings(review.object, revision, is_rollback))
        if effect is not Effect.NEW_REVISION:
            return effect
        is_reused = revision_reuse.is_reused(review.object, revision)
        return Effect.REVISION_REUSED if is_reused else Effect.REVISION_NAME_TAKEN

    async def _look_up_service_account(self, review: Review) -> None:
        """The chain cannot wait for a look-up, so note beforehand if the account gives no token."""
        name = knative.service_account_of(knative.pod_spec_of(review.object))
        key = f"{review.namespace}/{name}"
        account = await self._find(SERVICE_ACCOUNTS, review.namespace, name)
        # A ServiceAccount in the input is applied along with the workloads.
        if key in self._accounts_in_input:
            account = kubectl_apply(self._accounts_in_input[key], account)
        if knative.token_setting(account) is False:
            self._tokenless_accounts.add(key)

    def _exemption_warnings(self, review: Review, resolution: Resolution) -> Iterator[str]:
        """A warning for each Enforce policy that outranks the workload's strongest exemption."""
        exemption = resolution.relaxed_by or resolution.hidden_by
        if exemption is None or self._assessor.exclusion(review.namespace):
            return
        labels = knative.labels_of(review.object)
        for warning in conflicts.exemption_warnings(
            replace(exemption, workloads=frozenset([self._key(review.object)])),
            self._assessor.policies,
            self._assessor.namespaces,
            workload_labels=lambda namespace, name: labels,
        ):
            yield f"policy {exemption.name}: {warning}"

    async def _resolve(self, namespace: str, obj: Object, stored: Object | None) -> Resolution:
        return await self._assessor.policies.resolve_object(
            self._assessor.labels(namespace),
            obj,
            stored,
            lambda name: self._find(CONFIGURATIONS, namespace, name),
        )

    async def _find(self, resource: Resource, namespace: str, name: str) -> Object | None:
        key = f"{namespace}/{name}"
        if resource == CONFIGURATIONS and key in self._configurations_in_input:
            return self._configurations_in_input[key]
        return await self._inputs.find(resource, namespace, name)

    def _key(self, obj: Object) -> str:
        namespace = get(obj, "metadata", "namespace") or self._inputs.default_namespace
        return f"{namespace}/{shapes.name_of(obj)}"


def _request(subject: Subject, namespace: str, stored: Object | None) -> Object:
    """The object that would reach the operator, after kubectl or kn, and after Knative."""
    manifest = put(subject.document.object, ("metadata", "namespace"), namespace)
    if subject.export and subject.is_revision:
        # kn makes the Configuration of the imported Service the owner of each Revision.
        name = shapes.name_of(subject.export.object["spec"]["service"])
        owner = {"apiVersion": f"{SERVING}/v1", "kind": "Configuration", "name": name}
        return put(manifest, ("metadata", "ownerReferences"), [owner | {"controller": True}])
    if subject.export:
        return manifest
    request = kubectl_apply(manifest, stored)
    if stored is None or not subject.is_workload:
        return request
    defaulted = with_stored_pod(request, stored)
    # If the template changes anyway, keep the file's pod. The stored one holds what the hooks added
    # last time, and they would be run on their own output.
    return request if defaulted is None or writes.is_deploy(defaulted, stored) else defaulted


def _effect(subject: Subject, obj: Object, stored: Object | None) -> Effect:
    if stored is None:
        return Effect.CREATED
    if not subject.is_workload:
        return Effect.UPDATED
    same_annotations = knative.template_annotations(obj) == knative.template_annotations(stored)
    is_kept = same_annotations and not writes.is_deploy(obj, stored)
    return Effect.TEMPLATE_KEPT if is_kept else Effect.NEW_REVISION
