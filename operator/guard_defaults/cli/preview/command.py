"""The `preview` command: read the files, simulate applying them, and print the result."""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import Sequence

from guard_defaults.admission import hook_loading
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import get, put
from guard_defaults.cli import output
from guard_defaults.cli.files import policies
from guard_defaults.cli.files.documents import Document, DocumentReader
from guard_defaults.cli.output import StatusWord, counted
from guard_defaults.cli.preview import explanation
from guard_defaults.cli.preview.simulation import PreviewResult, Simulation, SimulationInputs
from guard_defaults.cli.preview.subjects import Subject, find_namespaces, find_subjects
from guard_defaults.coverage.assessment import Assessor
from guard_defaults.knative import TEMPLATE_ANNOTATIONS, labels_of
from guard_defaults.policy.policies import PolicySet
from guard_defaults.policy.validated import ValidatedPolicy, in_force, not_in_force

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

    async def simulate(inputs: SimulationInputs) -> tuple[Assessor, list[PreviewResult]]:
        _warn_of_unknown_namespaces(inputs)
        simulation = Simulation(inputs, links, documents)
        with contextlib.redirect_stdout(sys.stderr):
            results = [await simulation.apply(*pair) for pair in inputs.subjects]
        return inputs.assessor, results

    if arguments.policies:
        inputs = _inputs_from_files(arguments, reader.read(arguments.policies), subjects, documents)
        assessor, results = asyncio.run(simulate(inputs))
    else:
        # The client takes long to import, and a preview with --policies does without it.
        from guard_defaults.cli import connection
        from guard_defaults.cli.preview.from_cluster import read_inputs
        from guard_defaults.connection.client import Cluster

        async def work(cluster: Cluster) -> tuple[Assessor, list[PreviewResult]]:
            inputs = await read_inputs(cluster, subjects, documents, arguments.namespace)
            return await simulate(inputs)

        if any(map(policies.is_policy, documents)):
            _warn("the cluster's policies are used, not those in -f; see --policies")
        assessor, results = connection.run(arguments, work)

    if arguments.output == "table":
        _print_explanations(assessor, results, documents)
    else:
        _print_objects(arguments.output, assessor, results, documents)
    return output.FINDINGS if any(result.refusal for result in results) else output.FINE


def _inputs_from_files(
    arguments: argparse.Namespace,
    policy_documents: Sequence[Document],
    subjects: Sequence[Subject],
    documents: Sequence[Document],
) -> SimulationInputs:
    """An imagined cluster that holds only the given policies, and the input's namespaces."""
    specs = policies.specs(policy_documents)
    if arguments.kubeconfig or arguments.context:
        _warn("with --policies no cluster is asked, so --kubeconfig and --context do nothing")
    if arguments.as_user or arguments.as_groups:
        _warn("with --policies no cluster is asked, so --as and --as-group do nothing")
    if unchecked := [name for name, spec in specs.items() if spec.required_apis]:
        _warn(f"requiredAPIs was not checked; taken as active: {', '.join(unchecked)}")
    for policy in policies.check(policy_documents):
        for warning in policy.warnings:
            _warn(str(policy.document.error(warning)))

    validated = [ValidatedPolicy.of_spec(name, spec) for name, spec in specs.items()]
    namespaces = find_namespaces([*policy_documents, *documents])
    assessor = Assessor(
        PolicySet(in_force(validated, served=None)),
        {name: labels_of(namespace) for name, namespace in namespaces.items()},
        not_in_force=not_in_force(validated, served=None),
    )
    none_stored = [(subject, None) for subject in subjects]
    return SimulationInputs(assessor, arguments.namespace or "default", none_stored)


def _warn_of_unknown_namespaces(inputs: SimulationInputs) -> None:
    if inputs.assessor.policies.reads_namespace_labels:
        used = {subject.namespace(inputs.default_namespace) for subject, _ in inputs.subjects}
        for name in sorted(used - inputs.assessor.namespaces.keys()):
            _warn(f"namespace {name} is taken to have no labels; add its Namespace to -f")


def _print_explanations(
    assessor: Assessor, results: Sequence[PreviewResult], documents: Sequence[Document]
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
    form: str, assessor: Assessor, results: Sequence[PreviewResult], documents: Sequence[Document]
) -> None:
    """Print every object of the input, with the operator's changes. Findings go to stderr."""
    objects = {document: document.object for document in documents}
    for result in results:
        title, subject = explanation.title(result), result.subject
        for warning in filter(None, [assessor.exclusion(result.namespace), *result.warnings]):
            output.warn(f"{title}: {warning}")
        if result.refusal:
            output.aside(StatusWord("refused"), f": {title}: {result.refusal}")
        elif subject.export is None:
            objects[subject.document] = _manifest(result)
        elif subject.is_workload:
            # The export stays an export, so that `kn service import` can still read it.
            export = subject.export
            objects[export] = put(export.object, ("spec", "service"), _manifest(result))
    output.objects(form, list(objects.values()))


def _manifest(result: PreviewResult) -> Object:
    """The user's own document, with the changes that the operator would make.

    It is not the whole stored object: applying that would make every field the user's for good.
    """
    manifest = _with_changes(result.subject.document.object, result.request, result.object)
    if not result.subject.is_workload:
        return manifest
    return put(manifest, TEMPLATE_ANNOTATIONS, get(result.object, *TEMPLATE_ANNOTATIONS) or None)


def _with_changes(target: Object, before: Object, after: Object) -> Object:
    """`target`, with the changes that lead from `before` to `after` made to it too."""
    result = {key: value for key, value in target.items() if key in after or key not in before}
    for key, value in after.items():
        if key in before and before[key] == value:
            continue
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            inner = target.get(key)
            value = _with_changes(inner if isinstance(inner, dict) else {}, before[key], value)
        result[key] = value
    return result
