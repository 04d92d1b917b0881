"""The `preview` command: read the files, simulate applying them, and print the result."""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import Sequence

from guard_defaults.admission import hook_loading
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import put
from guard_defaults.cli import output
from guard_defaults.cli.files import policies
from guard_defaults.cli.files.documents import Document, DocumentReader
from guard_defaults.cli.output import StatusWord, counted
from guard_defaults.cli.preview import explanation
from guard_defaults.cli.preview.facts import PreviewFacts
from guard_defaults.cli.preview.simulation import Preview, simulate
from guard_defaults.cli.preview.subjects import Subject, find_subjects, namespace_labels
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.policy.validated import ValidatedPolicy, not_in_force, policy_set

_warn = output.warning_paragraph


def main(arguments: argparse.Namespace) -> int:
    reader = DocumentReader(arguments.recursive)
    documents = reader.read(arguments.filenames)
    if not documents:
        raise CannotRunError("the input holds no objects")
    # What a hook prints must not end up among the objects on standard output.
    with contextlib.redirect_stdout(sys.stderr):
        links = hook_loading.load(arguments.hooks)
    hooked = {(hook.group, hook.resource) for _, hook in links if hook}
    subjects = list(find_subjects(documents, hooked, arguments.namespace))

    async def preview_all(facts: PreviewFacts) -> tuple[Assessor, list[Preview]]:
        _warn_of_unknown_namespaces(facts, subjects)
        with contextlib.redirect_stdout(sys.stderr):
            return facts.assessor, await simulate(facts, links, subjects)

    if arguments.policies:
        assessor = _assessor_from_files(arguments, reader.read(arguments.policies), documents)
        facts = PreviewFacts(assessor, arguments.namespace or "default", documents)
        assessor, results = asyncio.run(preview_all(facts))
    else:
        # The client takes long to import, and a preview with --policies does without it.
        from guard_defaults.cli import connection
        from guard_defaults.cli.preview.from_cluster import read_facts
        from guard_defaults.connection.client import Cluster

        async def work(cluster: Cluster) -> tuple[Assessor, list[Preview]]:
            namespace = arguments.namespace or cluster.namespace
            return await preview_all(await read_facts(cluster, namespace, subjects, documents))

        if any(map(policies.is_policy, documents)):
            _warn("the cluster's policies are used, not those in -f; see --policies")
        assessor, results = connection.run(arguments, work)

    if arguments.output == "table":
        _print_explanations(assessor, results, documents)
    else:
        _print_objects(arguments.output, assessor, results, documents)
    return output.FINDINGS if any(result.refusal for result in results) else output.FINE


def _assessor_from_files(
    arguments: argparse.Namespace,
    policy_documents: Sequence[Document],
    documents: Sequence[Document],
) -> Assessor:
    """An imagined cluster that holds only the given policies, and the input's namespaces."""
    specs = policies.specs(policy_documents)
    if arguments.kubeconfig or arguments.context or arguments.as_user or arguments.as_groups:
        _warn("with --policies no cluster is asked, so --kubeconfig, --context and --as do nothing")
    if unchecked := [name for name, spec in specs.items() if spec.required_apis]:
        _warn(f"requiredAPIs was not checked; taken as active: {', '.join(unchecked)}")
    for policy in policies.check(policy_documents):
        for warning in policy.warnings:
            _warn(str(policy.document.error(warning)))

    validated = [ValidatedPolicy.of_spec(name, spec) for name, spec in specs.items()]
    labels = namespace_labels([*policy_documents, *documents])
    return Assessor(policy_set(validated, None), labels, not_in_force=not_in_force(validated, None))


def _warn_of_unknown_namespaces(facts: PreviewFacts, subjects: Sequence[Subject]) -> None:
    if facts.policies.reads_namespace_labels:
        used = {subject.namespace(facts.default_namespace) for subject in subjects}
        for name in sorted(used - facts.assessor.namespaces.keys()):
            _warn(f"namespace {name} is taken to have no labels; add its Namespace to -f")


def _print_explanations(
    assessor: Assessor, results: Sequence[Preview], documents: Sequence[Document]
) -> None:
    for result in results:
        explanation.show(assessor, result)
        output.say()
    summary = "No Knative Service, Configuration or Revision in the input"
    if results:
        summary = f"{len(results)} previewed, {sum(bool(r.refusal) for r in results)} refused"
    previewed = {result.subject.export or result.subject.document for result in results}
    if others := len(documents) - len(previewed):
        summary += f" ({counted(others, 'other object')} left alone)"
    output.say(f"{summary}.")


def _print_objects(
    form: str, assessor: Assessor, results: Sequence[Preview], documents: Sequence[Document]
) -> None:
    """Print every object of the input, with the operator's changes. Findings go to stderr."""
    objects = {document: document.object for document in documents}
    for result in results:
        title, subject, review = explanation.title(result), result.subject, result.review
        for warning in filter(None, [assessor.exclusion(review.namespace), *review.warnings]):
            output.warn(f"{title}: {warning}")
        manifest = _with_changes(subject.document.object, result.request, review.object)
        if result.refusal:
            output.aside(StatusWord("refused"), f": {title}: {result.refusal}")
        elif subject.export is None:
            objects[subject.document] = manifest
        elif subject.is_workload:
            # The export stays an export, so that `kn service import` can still read it. Its
            # Revisions get their values as they are created.
            objects[subject.export] = put(subject.export.object, ("spec", "service"), manifest)
    output.objects(form, list(objects.values()))


def _with_changes(target: Object, before: Object, after: Object) -> Object:
    """`target`, with the changes that lead from `before` to `after` made to it too.

    The request has more than the user's document, such as a namespace, and that is not printed.
    """
    result = {key: value for key, value in target.items() if key in after or key not in before}
    for key, value in after.items():
        if key in before and before[key] == value:
            continue
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            inner = target.get(key)
            value = _with_changes(inner if isinstance(inner, dict) else {}, before[key], value)
        result[key] = value
    return result
