"""`guard-defaults import`: a GuardDefaults from the ways in which defaults were set before.

They are a list of qpoptions (Knative's `qpoption.knative.dev/*` annotations, without that prefix),
or config-guard, the ConfigMap of Security-Guard's own defaulting webhook.
"""

import argparse
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from guard_defaults.api import names, qpoptions
from guard_defaults.api.errors import CannotRunError
from guard_defaults.api.models import GUARD_FIELDS
from guard_defaults.api.names import Object
from guard_defaults.api.text import quoted
from guard_defaults.api.unstructured import strings
from guard_defaults.api.validation import Finding, validate
from guard_defaults.cli import output
from guard_defaults.cli.files import shapes
from guard_defaults.cli.files.documents import Document, DocumentReader

# Entries end at a line break or a comma. But a comma with no space after it is part of a value,
# unless an option's key follows it.
_SEPARATOR = re.compile(r"(?i)\n|,(?=[\s,]|$|[\"']?[\w./]{1,300}-(?:activate|config-))")
_MOST_ENTRIES = 1000


@dataclass
class _Imported:
    """The older settings as read, and what to tell the user about them."""

    mode: str = "Default"
    options: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    """The settings that a policy cannot hold. Any of these makes the command exit 1."""
    warnings: list[str] = field(default_factory=list)


def main(arguments: argparse.Namespace) -> int:
    if not shapes.is_name(arguments.name):
        raise CannotRunError(f"--name {quoted(arguments.name)}: use a-z, 0-9, '-' and '.'")
    if arguments.filenames:
        imported = _from_config_map(DocumentReader(arguments.recursive).read(arguments.filenames))
    else:
        imported = _from_text(arguments.qpoptions)
    for text in imported.left_out:
        output.warning_paragraph(f"not carried over: {text}")
    if not imported.options:
        raise CannotRunError('there is no option to import, such as "guard-activate: enable"')

    spec = {"mode": imported.mode, **_spec_fields(imported.options)}
    if arguments.required_apis is not None and (
        apis := _parse_required_apis(arguments.required_apis)
    ):
        spec["requiredAPIs"] = apis
    result = validate(spec)
    if result.errors:
        raise CannotRunError("; ".join(map(str, result.errors)))
    for text in (*imported.warnings, *map(str, result.warnings)):
        output.warning_paragraph(text)
    head = {"apiVersion": names.API_VERSION, "kind": names.KIND}
    output.objects(arguments.output, [head | {"metadata": {"name": arguments.name}, "spec": spec}])
    return output.FINDINGS if imported.left_out else output.FINE


def _from_text(text: str) -> _Imported:
    """Read options that are written as "guard-activate: enable, guard-config-use-crd: true"."""
    imported = _Imported()
    given: dict[str, str] = {}
    entries = _SEPARATOR.split(_strip_quotes(text), maxsplit=_MOST_ENTRIES)
    if len(entries) > _MOST_ENTRIES:
        raise CannotRunError(f"the options have over {_MOST_ENTRIES:,} entries or lines")
    for entry in filter(None, map(str.strip, entries)):
        if entry.startswith("#"):
            continue
        key, colon, value = map(_strip_quotes, entry.partition(":"))
        if not colon:
            imported.left_out.append(f'{quoted(entry)} is not of the form "key: value"')
            continue
        key = qpoptions.lower(key).removeprefix(qpoptions.PREFIX)
        if qpoptions.extension_activated_by(qpoptions.PREFIX + key):
            value = qpoptions.lower(value)
        if given.setdefault(key, value) != value:
            both = f"{quoted(given[key])} and {quoted(value)}"
            raise CannotRunError(f"{quoted(key)} is given twice, as {both}; keep one of them")
    for key, value in given.items():
        if errors := validate({"qpoptions": {key: value}}).errors:
            imported.left_out.append(f"{quoted(key)}: {errors[0].message}")
        else:
            imported.options[key] = value
    return imported


def _from_config_map(documents: list[Document]) -> _Imported:
    sources = list(_config_maps_with_defaults(documents))
    if not sources:
        raise CannotRunError("the input holds no ConfigMap with qpoptions, and no config-guard")
    if len(sources) > 1:
        places = " and ".join(f"{document.file}:{document.line}" for document, _ in sources[:2])
        raise CannotRunError(f"{places} both hold defaults; import each under a --name of its own")
    document, data = sources[0]
    if "qpoptions" not in data:
        return _from_config_guard(document, data)
    imported = _from_text(data["qpoptions"])
    if "Guard" in data:
        imported.left_out.append(
            "Guard, since the ConfigMap has qpoptions too; import it by itself"
        )
    return imported


def _config_maps_with_defaults(
    documents: list[Document],
) -> Iterator[tuple[Document, dict[str, str]]]:
    for document in documents:
        if document.is_core("ConfigMap"):
            document.raise_first(shapes.ConfigMapShape.errors(document.object))
            data = strings(document.object, "data")
            named = shapes.name_of(document.object) == "config-guard"
            if named or data.keys() & {"qpoptions", "Guard"}:
                yield document, data


def _from_config_guard(document: Document, data: dict[str, str]) -> _Imported:
    """Read config-guard, the ConfigMap of Security-Guard's own defaulting webhook."""
    # That webhook takes an absent key as `enable`.
    word = data.get("Guard", "enable").strip().lower()
    if word not in ("enable", "force", "disable"):
        message = f"{quoted(data['Guard'])} is not enable, force or disable"
        raise document.error(Finding(("data", "Guard"), message))
    imported = _Imported("Enforce" if word == "force" else "Default")
    imported.options["guard-activate"] = (
        qpoptions.DISABLE if word == "disable" else qpoptions.ENABLE
    )
    imported.left_out += (
        f"{quoted(key)}, which Security-Guard does not read; its keys are Guard and ServiceAccount"
        for key in data
        if key not in ("Guard", "ServiceAccount", "_example")
    )
    if word == "force":
        imported.warnings.append("force replaced a Service's own value; Enforce refuses the deploy")
    if word == "disable":
        imported.warnings.append("disable wrote nothing; to do the same, apply no policy at all")
    if data.get("ServiceAccount", "").strip().lower() != "disable":
        imported.warnings.append(
            "not carried over: ServiceAccount. A policy sets only annotations, so a Service that "
            "needs the guardian-reader ServiceAccount must name it itself"
        )
    return imported


def _spec_fields(options: dict[str, str]) -> Object:
    """The options as `guard` fields where one writes the very same value, else as `qpoptions`."""
    guard, rest = {}, dict(options)
    for name, (option, words) in GUARD_FIELDS.items():
        # `words` maps a boolean or enum field's values to the option's. A free text has none.
        meanings = {word: meaning for meaning, word in words.items()}
        if option in rest and (not words or rest[option] in meanings):
            value = rest.pop(option)
            guard[name] = meanings.get(value, value)
    return {key: part for key, part in (("guard", guard), ("qpoptions", rest)) if part}


def _parse_required_apis(text: str) -> Any:
    # Gatekeeper's annotation wraps the JSON in quotes without escaping those inside it. Taken
    # from `kubectl get -o json`, it is wrapped once more, and escaped.
    text = text.strip()
    try:
        text = json.loads(text) if text.startswith('"') and '\\"' in text else text
        # Unlike `json`, this parser stops at a depth that validation can still walk.
        apis = from_json(text.strip().strip("\"'").encode())
    except ValueError as error:
        raise CannotRunError(f"--required-apis is not JSON: {error}") from error
    if not isinstance(apis, list) or not all(isinstance(item, list) for item in apis):
        example = '[[{"groups": [""], "versions": ["v1"], "kinds": ["Pod"]}]]'
        raise CannotRunError(f"--required-apis must be a list of lists, such as {example}")
    return apis


def _strip_quotes(text: str) -> str:
    text = text.strip()
    wrapped = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if wrapped and text[0] not in text[1:-1] else text
