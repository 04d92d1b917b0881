"""The `guard.knative.dev/*` annotations, with which users set Guard's options themselves."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from guard_defaults.api import qpoptions, rules
from guard_defaults.api.text import MAX_MESSAGES, quoted
from guard_defaults.policy.record import Entry, FromAnnotation
from guard_defaults.policy.settings import Settings, same_value
from guard_defaults.policy.workloads import Annotations

PREFIX = "guard.knative.dev/"
_ACTIVATION = {"true": qpoptions.ENABLE, "false": qpoptions.DISABLE}


@dataclass
class Expansion:
    options: dict[str, Entry] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def expand(annotations: Annotations, settings: Settings) -> Expansion:
    """The qpoptions that the user's annotations stand for."""
    result = Expansion()
    values: dict[str, dict[str, tuple[str, str]]] = {}

    def contradicted(option: str, value: str) -> Iterator[tuple[str, str]]:
        """One is enough: to name all would pair each spelling with each other one."""
        if option not in values:
            spellings = reversed([*settings.get(option, {}).items()])
            values[option] = {qpoptions.as_read(text): (key, text) for key, text in spellings}
        return islice((found for read, found in values[option].items() if read != value), 1)

    for key in sorted(key for key in annotations if key.lower().startswith(PREFIX)):
        given = annotations[key]
        said = f"{quoted(key)}: {quoted(given)}"
        name = key.lower().removeprefix(PREFIX)
        if name == "enabled":
            if given not in _ACTIVATION:
                result.errors.append(f'{said} is not understood; use "true" or "false"')
                continue
            option, value = qpoptions.GUARD_ACTIVATE, _ACTIVATION[given]
        else:
            option, value = qpoptions.GUARD_CONFIG + name, given
            short = option.removeprefix(qpoptions.PREFIX)
            if not name.isascii() or rules.first_broken(rules.QPOPTION_KEY, short) or "/" in name:
                result.errors.append(f"{quoted(key)} makes no valid annotation name; remove it")
                continue
            if len(result.warnings) <= MAX_MESSAGES and (
                unknown := qpoptions.unknown_to_guard(name)
            ):
                result.warnings.append(f"{quoted(key)}: {unknown}")
            if broken := rules.first_broken(rules.GUARD_OPTIONS.get(short, ()), given):
                result.warnings.append(f"{said} {broken.message}")

        first = result.options.setdefault(option, Entry(value, FromAnnotation(key)))
        against = [*contradicted(option, qpoptions.as_read(value))]
        if not same_value(option, first.value, value):
            against.append((first.source, annotations[first.source]))
        result.errors += [
            f"{said} contradicts {quoted(other)}: {quoted(text)}; remove one of them"
            for other, text in against
        ]
    del result.errors[MAX_MESSAGES + 1 :]
    return result
