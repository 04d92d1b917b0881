"""The one decision: what a deploy gets, given the policies and the user's own annotations.

- A *deploy* is a write in which the user changes the template of a Service or Configuration.
- An *extension* is a plug-in of Knative's queue-proxy, such as Security-Guard ("Guard"). An
  *activation* is the annotation that switches one on. It needs the *pod info* annotation too, for
  which Knative mounts the pod's annotations where the extension can read them.
- A *shorthand* is a user's `guard.knative.dev/*` annotation, which stands for an option of Guard's.
- The *record* is the annotation in which we list the annotations that we added.
"""

from dataclasses import dataclass
from itertools import chain, islice

from guard_defaults.api import qpoptions
from guard_defaults.api.names import POD_INFO, RECORD
from guard_defaults.api.qpoptions import GUARD_ACTIVATE
from guard_defaults.api.text import at_most, quoted
from guard_defaults.knative import TOKEN, Annotations, PodTemplate
from guard_defaults.policy import own_values, record, shorthand
from guard_defaults.policy.enforcement import Violation, violations
from guard_defaults.policy.normalized import NormalizedAnnotations, is_active, normalize
from guard_defaults.policy.policies import Resolution
from guard_defaults.policy.record import Entry, FromAnnotation, FromPolicy, Source

MAX_ANNOTATION_BYTES = 256 * 1024
"""Kubernetes' limit on the annotations of one object, keys and values together."""
_MAX_MISTAKES = 64


@dataclass(frozen=True, slots=True)
class Decision:
    """The annotations that a deploy gets, and what its user is told."""

    values: dict[str, str]
    """The template's annotations, the user's and ours, without the record."""
    normalized: NormalizedAnnotations
    """The same annotations, grouped by the key that an extension reads each of them as."""
    added: dict[str, Entry]
    """The annotations that are ours, each with the policy or shorthand that it comes from."""
    annotations: dict[str, str]
    """What is stored: the values, and the record of those that we added."""
    violations: list[Violation]
    errors: list[str]
    """Grounds for a refusal other than Enforce."""
    warnings: list[str]

    @property
    def refusals(self) -> list[str]:
        return at_most(chain(self.errors, self.violations))


def decide(resolution: Resolution, users: PodTemplate) -> Decision:
    """Decide a deploy. `users` has only the annotations that the user wrote, and none of ours."""
    normalized = normalize(users.annotations)
    expansion = shorthand.expand(users.annotations, normalized)

    # A key takes the user's annotation first, then the user's shorthand, then the policy's value,
    # and last the one that the workload keeps from a policy which is invalid or inactive.
    added = {key: entry for key, entry in expansion.options.items() if key not in normalized}
    own = normalized | {key: {key: entry.value} for key, entry in added.items()}
    for key, policy in resolution.winners.items():
        if key not in own:
            added[key] = Entry(policy.annotations[key], FromPolicy(policy.name))
    kept = {key: by for key, by in resolution.kept.items() if key not in own and key not in added}
    added |= kept
    normalized |= {key: {key: entry.value} for key, entry in added.items()}

    activations = _activations_in_effect(resolution, expansion, kept, normalized)
    for key, value in qpoptions.required_by(activations).items():
        if key not in own:
            added[key] = Entry(value, next(iter(activations.values())))
            normalized[key] = {key: value}

    values = {**users.annotations, **{key: entry.value for key, entry in added.items()}}
    broken = [
        in_users_terms(violation, added, users.annotations)
        for violation in violations(resolution, users._replace(annotations=values))
        # `found` is None for a missing annotation. The only one that can still be missing is pod
        # info, when the user disabled an enforced extension. That is refused already, and fixing
        # it brings pod info, so it needs no message of its own.
        if violation.found
    ]
    refused_keys = {violation.key for violation in broken}
    errors, warnings = _check_own_values(resolution, expansion, own, users, refused_keys)
    if activations and values[POD_INFO].lower() != "enabled" and POD_INFO not in refused_keys:
        warning = f'{POD_INFO} is not "enabled", so extensions may not see their options'
        warnings.append(resolution.with_contact(next(iter(activations)), warning))
    if not users.has_token and is_active(normalized, GUARD_ACTIVATE) and TOKEN not in refused_keys:
        warnings.append(resolution.with_contact(GUARD_ACTIVATE, _token_warning(users)))

    annotations = {**values, RECORD: record.write(added)} if added else values
    if added and (size := size_of(annotations)) > MAX_ANNOTATION_BYTES:
        # The API server does not check a template's size, but would refuse the Revision made of it.
        errors.append(
            f"with its defaults the template has {size} bytes of annotations, over Kubernetes' "
            f"limit of 256 KiB, and would get no Revision; remove {size - MAX_ANNOTATION_BYTES}"
        )
        values = annotations = dict(users.annotations)
        normalized = normalize(values)
    return Decision(values, normalized, added, annotations, broken, errors, warnings)


def _activations_in_effect(
    resolution: Resolution,
    expansion: shorthand.Expansion,
    kept: record.Record,
    normalized: NormalizedAnnotations,
) -> dict[str, Source]:
    """The `-activate` keys that a policy or a shorthand enables, unless the user disabled them."""
    sources: dict[str, Source] = {
        key: FromPolicy(policy.name) for key, policy in resolution.activations.items()
    }
    from_shorthand = expansion.options.get(GUARD_ACTIVATE)
    if from_shorthand and from_shorthand.value == qpoptions.ENABLE:
        sources.setdefault(GUARD_ACTIVATE, from_shorthand.source)
    sources |= {key: by.source for key, by in kept.items() if qpoptions.extension_activated_by(key)}
    return {key: source for key, source in sources.items() if is_active(normalized, key)}


def _check_own_values(
    resolution: Resolution,
    expansion: shorthand.Expansion,
    own: NormalizedAnnotations,
    users: PodTemplate,
    refused_keys: set[str],
) -> tuple[list[str], list[str]]:
    """The errors and the warnings for the user's values, with their shorthands written out.

    A value that cannot work is an error only for an extension that a policy or a shorthand gives a
    value. Any other is none of our business.
    """
    errors, warnings = list(expansion.errors), list(expansion.warnings)
    for key, spelling, problem, only_warns in islice(own_values.mistakes(own), _MAX_MISTAKES):
        if key in refused_keys:
            continue
        written = spelling if spelling in users.annotations else expansion.options[key].source
        message = f"{quoted(written)}: {quoted(users.annotations[written])} {problem}"
        given = chain(resolution.winners, resolution.kept, expansion.options)
        is_ours = qpoptions.extension_of(key) in map(qpoptions.extension_of, given)
        (errors if is_ours and not only_warns else warnings).append(message)
    return errors, at_most(warnings)


def _token_warning(pod: PodTemplate) -> str:
    if not pod.withheld_by:
        return f"{TOKEN}: false stops Guard from starting, so the pod serves unguarded"
    return (
        f"ServiceAccount {quoted(pod.withheld_by)} has {TOKEN}: false, so Guard cannot start and "
        "the pod serves unguarded; change that, or name another ServiceAccount"
    )


def in_users_terms(violation: Violation, added: record.Record, users: Annotations) -> Violation:
    """Blame the shorthand that the user wrote, and not the option that we made of it."""
    entry = added.get(violation.key)
    if entry is None or not isinstance(entry.source, FromAnnotation):
        return violation
    return violation._replace(found=(entry.source, users[entry.source]))


def size_of(annotations: Annotations) -> int:
    """The bytes that count towards MAX_ANNOTATION_BYTES."""
    return len("".join([*annotations, *annotations.values()]).encode(errors="surrogatepass"))
