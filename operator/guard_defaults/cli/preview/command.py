"""The command: read, simulate, show."""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import Iterable, Sequence

from guard_defaults.admission import loading
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.names import Object
from guard_defaults.cli import output
from guard_defaults.cli.files import policies
from guard_defaults.cli.files.documents import Document, Reader
from guard_defaults.cli.output import Word, counted
from guard_defaults.cli.preview import explanation
from guard_defaults.cli.preview.simulation import Result, Simulation
from guard_defaults.cli.preview.subjects import Subject, namespaces, subjects
from guard_defaults.policy.policies import Policy, PolicySet
from guard_defaults.policy.situation import Situation
from guard_defaults.policy.workloads import labels_of


def main(arguments: argparse.Namespace) -> int:
    reader = Reader(arguments.recursive)
    documents = reader.read(arguments.filenames)
    if not documents:
        raise CannotRunError("the input holds no objects")
    # What a hook prints must not end up among the objects.
    with contextlib.redirect_stdout(sys.stderr):
        links = loading.load(arguments.hooks)
    chosen = list(subjects(documents, links, arguments.namespace))

    stored: Sequence[Object | None]
    if arguments.policies:
        situation = _from_files(arguments, reader.read(arguments.policies), documents)
        default, stored = arguments.namespace or "default", [None] * len(chosen)
    else:
        from guard_defaults.cli.preview.stored import read  # The client takes long to import.

        if any(map(policies.is_policy, documents)):
            output.warn("the cluster's policies are used, not those in -f; see --policies")
        situation, default, stored = read(arguments, chosen, namespaces(documents))
    _warn_of_unknown(situation, (subject.namespace(default) for subject in chosen))

    with contextlib.redirect_stdout(sys.stderr):
        results = asyncio.run(_apply(Simulation(situation, links), chosen, default, stored))
    if arguments.output == "table":
        _explain(situation, results, len(documents) - len(results))
    else:
        _print_objects(arguments.output, situation, results, documents)
    return output.FINDINGS if any(result.refusal for result in results) else output.FINE


def _from_files(
    arguments: argparse.Namespace, given: list[Document], documents: list[Document]
) -> Situation:
    specs = policies.specs(given)
    if arguments.kubeconfig or arguments.context:
        output.warn("with --policies no cluster is asked, so --kubeconfig and --context do nothing")
    if arguments.as_user or arguments.as_groups:
        output.warn("with --policies no cluster is asked, so --as and --as-group do nothing")
    if unchecked := [name for name, spec in specs.items() if spec.required_apis]:
        output.warn(f"requiredAPIs was not checked; taken as active: {', '.join(unchecked)}")
    labels = {name: labels_of(obj) for name, obj in namespaces([*given, *documents]).items()}
    return Situation(PolicySet(Policy.of(name, spec) for name, spec in specs.items()), labels)


def _warn_of_unknown(situation: Situation, used: Iterable[str]) -> None:
    if situation.policies.reads_namespace_labels:
        for name in sorted(set(used) - situation.namespaces.keys()):
            output.warn(f"namespace {name} is taken to have no labels; add its Namespace to -f")


async def _apply(
    simulation: Simulation, chosen: Iterable[Subject], default: str, stored: Iterable[Object | None]
) -> list[Result]:
    pairs = zip(chosen, stored, strict=True)
    return [await simulation.apply(each, each.namespace(default), old) for each, old in pairs]


def _explain(situation: Situation, results: list[Result], others: int) -> None:
    for result in results:
        explanation.show(situation, result)
        output.say()
    refused = sum(bool(result.refusal) for result in results)
    found = f"{len(results)} previewed, {refused} refused"
    output.say(
        found if results else "No Knative Service or Configuration in the input",
        f" ({counted(others, 'other object')} left alone)." if others else ".",
    )


def _print_objects(
    form: str, situation: Situation, results: list[Result], documents: list[Document]
) -> None:
    for result in results:
        title = explanation.title(result)
        for warning in filter(None, [situation.exclusion(result.namespace), *result.warnings]):
            output.warn(f"{title}: {warning}")
        if result.refusal:
            output.aside(Word("refused"), f": {title}: {result.refusal}")
    changed = {result.subject.document: result.manifest for result in results}
    output.objects(form, [changed.get(document, document.object) for document in documents])
