"""The decision, stated a second time for the API server. A differential test holds them together.

Each program is a list of CEL variables, in which `$name` stands for `variables.name`. The text is
the same for all policies, which come from `tables`.
"""

from guard_defaults.api import qpoptions
from guard_defaults.api.names import LAST_APPLIED, POD_INFO, PROBE, RECORD, SERVING
from guard_defaults.policy import shorthand
from guard_defaults.policy.cel.match_conditions import (
    ROLLOUT_REQUESTED,
    annotations_of,
    option_keys,
)
from guard_defaults.policy.decision import MAX_ANNOTATION_BYTES
from guard_defaults.policy.enforcement import TOKEN
from guard_defaults.policy.policies import NAME_LABEL

IS_PROBE = "request.kind.kind == 'Lease'"

_IS_REVISION = "request.kind.kind == 'Revision'"
_ANNOTATIONS = "/spec/template/metadata/annotations"
# A loop takes the API server time in the square of its length, so none may be longer than this.
_LONGEST_LOOP = 2048
_SHOWN = 16


def _owners(obj: str, kind: str) -> str:
    return f"""{obj}.metadata.?ownerReferences.orValue([]).filter(o, o.?controller.orValue(false)
        && o.kind == '{kind}' && o.apiVersion.split('/')[0] == '{SERVING}')"""


def _lower(text: str) -> str:
    """Go's lower-casing makes an ASCII letter of two other characters."""
    return rf"{text}.lowerAscii().replace('\u0130', 'i').replace('\u212a', 'k')"


def _as_read(value: str) -> str:
    return f"{_lower(value)}.split('=', 2)[0]"


def _spelling_variables(side: str) -> dict[str, str]:
    """As `settings_of`. Each item of a list is a key as written, and as it is read."""
    return {
        f"{side}Lowered": f"""{option_keys(f"${side}")}.map(s, s.substring(1, size(s) - 2))
            .map(k, k in ${side}, [k, {_lower("k")}])""",
        f"{side}Odd": f"""${side}Lowered
            .filter(k, k[0] != k[1] || k[1].contains('-activate-'))
            .filter(k, k[1].startsWith('{qpoptions.PREFIX}'))
            .map(k, [string(k[0]), k[1].split('-', 3)[?1].orValue('') == 'activate'
                ? k[1].split('-', 2)[0] + '-activate' : string(k[1])])
            .filter(k, k[0] != k[1])""",
    }


def _spellings(key: str, side: str = "new") -> str:
    odd = f"${side}Odd.filter(o, o[1] == {key}).map(o, o[0])"
    return f"(({key} in ${side} ? [{key}] : []) + {odd})"


def _absent(key: str) -> str:
    return f"(!({key} in $new) && !$newOdd.exists(o, o[1] == {key}))"


def _agrees(value: str) -> str:
    """Whether a value is read as that of the enforced entry `e`."""
    return f"({value} == e.value || e.enforced != '' && {value}.lowerAscii().matches(e.enforced))"


def _is_ours(key: str) -> str:
    """As `users_annotations`, with no JSON parser: the stored record is searched as text."""
    plain = rf"$old[{key}].matches(r'^[ !#-\[\]-~]{{0,32}}$')"
    return f"""($record.contains('"' + {key} + '":"' + ({plain} ? $old[{key}] + '"' : ''))
        && !($manifest.contains('"' + {key} + '":') && !$manifest.contains('"{RECORD}"'))
        && !$applied.exists(f, 'f:' + {key} in f && !('f:{RECORD}' in f)))"""


def _some(items: str, each: str) -> str:
    """The first few items in words. `each` describes the item `x`."""
    return f"""{[*range(_SHOWN)]}.filter(i, i < size({items})).map(i, {items}[i]).map(x, {each})
        .join(', ') + (size({items}) > {_SHOWN} ? ' and more' : '')"""


def _quoted(text: str) -> str:
    return f"strings.quote(size({text}) > 100 ? {text}.substring(0, 100) + '...' : {text})"


def _refusal(policy: str, text: str) -> str:
    contact = f"$active.filter(p, p.name == {policy})[0].contact"
    return f"""'GuardDefaults "' + {policy} + '" ' + {text} + {contact}"""


LABELS = {
    # A Revision goes by its Configuration's name, as stored.
    "name": f"""!({_IS_REVISION}) ? object.metadata.?name.orValue('')
        : [oldObject == null ? object : oldObject].map(r,
            ({_owners("r", "Configuration")}.map(o, o.name)
            + [r.metadata.?labels[?'{SERVING}/configuration'].orValue('')])[0])[0]""",
    "labels": f"""{{
        'namespace': dyn(namespaceObject.metadata.labels),
        'own': dyn(object.metadata.?labels.orValue({{}})),
        'name': dyn({{'{NAME_LABEL}': request.namespace + '/' + $name}})}}""",
}

# As `Resolution`, and then what `decide` would add.
COMMON = {
    "matched": """$candidates.map(i, $policies[i]).filter(p, p.terms.all(t, t.holds == (
        size(t.values) == 0 ? t.key in $labels[t.of]
        : $labels[t.of][?t.key].orValue('?') in t.values)))""",
    "exempt": "$matched.filter(p, p.exempt)",
    "active": "$matched.filter(p, !$exempt.exists(x, x.rank <= p.rank))",
    # CEL cannot flatten a list of lists, except by way of a string.
    "won": """$active.map(p, p.entries.map(e, !has(e.contested)
            || !$active.exists(q, e.contested in q.shared && q.rank < p.rank), e.id).join(','))
        .join(',').split(',')""",
    "winners": "$won.map(id, id != '', $entries[int(id)])",
    "new": annotations_of("object"),
    "old": f"oldObject == null ? dyn({{}}) : {annotations_of('oldObject')}",
    **_spelling_variables("new"),
    "activations": f"""$winners.filter(e, has(e.podInfo) && (has(e.enforced)
        || {_absent("e.key")}
        || {_spellings("e.key")}.exists(s,
            $new[s] == 'enable' || {_as_read("$new[s]")} == 'enable')))""",
    "wanted": """size($activations) == 0 ? $winners
        : [$entries[int(($activations.filter(e, has(e.enforced)) + $activations)[0].podInfo)]]
            + $winners""",
    "missing": f"$wanted.filter(e, {_absent('e.key')})",
    "owned": f"request.kind.kind == 'Configuration' && size({_owners('object', 'Service')}) > 0",
    "record": f"$old[?'{RECORD}'].orValue('')",
    "manifest": f"oldObject.metadata.?annotations[?'{LAST_APPLIED}'].orValue('')",
    "applied": """oldObject.metadata.?managedFields.orValue([])
        .filter(m, m.?operation.orValue('') == 'Apply')
        .map(m, m.?fieldsV1[?'f:spec'][?'f:template'][?'f:metadata'][?'f:annotations']
            .orValue({}))""",
    # What we stored and this write lacks. A write with a record of its own speaks for itself.
    "left": f"""$record == '' || $new[?'{RECORD}'].orValue($record) != $record ? []
        : $record.findAll('"[^"]+":"', {_LONGEST_LOOP}).map(s, s.substring(1, size(s) - 3))
            .filter(k, k in $old && {_absent("k")} && {_is_ours("k")})
            + ('{RECORD}' in $new ? [] : ['{RECORD}'])""",
}

# A mutating policy runs before Knative's defaulting, so it cannot tell a deploy from the same file
# again. It fills in a create, and in an update only carries the stored defaults forward.
FILLING = {
    "added": f"""$owned || !has(object.spec.template) ? []
        : oldObject != null ? $left.map(k, [string(k), string($old[k])])
        : '{RECORD}' in $new || size($missing) == 0 ? []
        : $missing.map(e, [string(e.key), string(e.value)]) + [['{RECORD}', '{{"by":{{'
            + $active.map(p, [string(p.name),
                $missing.map(e, e.by == p.name, e.recorded).join(',')])
                .map(s, s[1] != '', '"' + s[0] + '":{{' + s[1] + '}}').join(',')
            + '}},"v":1}}']]""",
}
PATCH = f"""size($added) == 0 ? [] :
        (has(object.spec.template.metadata) ? []
            : [JSONPatch{{op: 'add', path: '/spec/template/metadata', value: {{}}}}])
        + (size($new) > 0 ? [] : [JSONPatch{{op: 'add', path: '{_ANNOTATIONS}', value: {{}}}}])
        + $added.map(a, JSONPatch{{op: 'add',
            path: '{_ANNOTATIONS}/' + jsonpatch.escapeKey(a[0]), value: a[1]}})"""

_POD = f"({_IS_REVISION} ? {{0}}.?spec : {{0}}.?spec.?template.?spec).?{TOKEN}.orValue(true)"

# As `writes.check`. In an update of a Revision, only what gets worse counts.
ENFORCING = {
    **_spelling_variables("old"),
    "edit": f"{_IS_REVISION} && oldObject != null",
    "sameFrame": """oldObject != null && has(oldObject.spec.template)
        && object.spec.template.?spec == oldObject.spec.template.?spec
        && [[object, oldObject], [oldObject, object]]
            .map(pair, pair.map(o, o.spec.template.?metadata.orValue({})))
            .all(m, m[0].all(k, k == 'annotations' || m[0][?k] == m[1][?k]
                || m[0][k] in [dyn(null), dyn(''), dyn({}), dyn([])]))""",
    "enforced": "$wanted.filter(e, has(e.enforced))",
    "wrong": f"""$enforced.filter(e, {_spellings("e.key")}.exists(s,
        !{_agrees("$new[s]")} && !($edit && $old[?s] == $new[?s])))""",
    "lacking": f"""$missing.filter(e, !has(e.enforced) ? $defaulted : !$edit
        || [{_spellings("e.key", "old")}].all(had,
            size(had) > 0 && had.all(s, {_agrees("$old[s]")})))""",
    "tokenless": f"""{_POD.format("object")} != false
        || $edit && {_POD.format("oldObject")} == false
        ? [] : $enforced.filter(e, has(e.podInfo) && e.key == '{qpoptions.GUARD_ACTIVATE}')""",
    "strict": """$active.filter(p, size(p.strict) > 0).map(p, [dyn(p.name), dyn($enforced
        .filter(e, has(e.podInfo) && e.key in p.strict)
        .map(e, e.key.split('-')[0] + '-config-'))])""",
    "unset": """$strict.map(p, [p[0], dyn($newLowered.filter(k,
            p[1].exists(prefix, k[1].startsWith(prefix)) && !$winners.exists(e, e.key == k[1])
            && !($edit && $old[?k[0]] == $new[?k[0]])).map(k, k[0]))])
        .filter(p, size(p[1]) > 0)""",
}

# What `writes.default` would have mended or refused, had a replica answered.
DEFAULTING = {
    "dropped": f"""size($new) < size($old) && size($new) + size($left) == size($old)
        && $sameFrame && !({ROLLOUT_REQUESTED})
        && size($new) <= {_LONGEST_LOOP} && $new.all(k, $old[?k] == $new[?k]) ? $left : []""",
    "shorthands": rf"""$newLowered.filter(k, k[1].startsWith('{shorthand.PREFIX}')
        && !k[0].substring(0, {len(shorthand.PREFIX)}).contains('\u0130'))""",
    "expanded": rf"""$shorthands.map(k, k[1] != '{shorthand.PREFIX}enabled'
        ? [string(k[0]), '{qpoptions.GUARD_CONFIG}' + k[1].substring({len(shorthand.PREFIX)}),
            string($new[k[0]])]
        : [string(k[0]), '{qpoptions.GUARD_ACTIVATE}',
            {{'true': 'enable', 'false': 'disable'}}[?$new[k[0]]].orValue('')])""",
    "invalid": rf"""$expanded.filter(s, s[1] == '{qpoptions.GUARD_ACTIVATE}' ? s[2] == ''
        : s[0].contains('\u0130') || !s[1].substring({len(qpoptions.GUARD_CONFIG)})
            .matches('^[-a-z0-9_.]{{0,49}}[a-z0-9]$'))""",
    "unwritten": f"""$expanded.filter(s, {_absent("s[1]")}
        || s[1] == '{qpoptions.GUARD_ACTIVATE}' && s[2] == 'enable' && !('{POD_INFO}' in $new)
        || {_spellings("s[1]")}.exists(k,
            $new[k] != s[2] && {_as_read("$new[k]")} != {_as_read("s[2]")}))""",
    "tooLarge": f"""'{RECORD}' in $new && size($new) <= {_LONGEST_LOOP}
        && size('%s'.format([$new])) > {MAX_ANNOTATION_BYTES // 4}
        && size(bytes($new.map(k, string(k) + string($new[k])).join('')))
            > {MAX_ANNOTATION_BYTES}""",
}

_NO_REPLICA = "; no replica of guard-defaults answered, so"
_SAID = f"x.key + ': ' + {_quoted('x.value')}"
_WRONG = _some("$wrong.filter(e, e.by == $wrong[0].by)", _SAID)
_LACKING = _some("$lacking", f"{_SAID} + (x.by == $lacking[0].by ? '' : ' (' + x.by + ')')")
_WRITTEN_OUT = _some("$unwritten", f"x[1] + ': ' + {_quoted('x[2]')}")

# The message is that of the first test that holds. An empty one lets the write pass.
REFUSALS = {
    IS_PROBE: f"$digest + ' ' + object.metadata.annotations['{PROBE}']",
    f"!({_IS_REVISION}) && (!has(object.spec.template) || $sameFrame && $new == $old)": "''",
    "size($wrong) > 0": _refusal(
        "$wrong[0].by",
        f"'enforces ' + {_WRONG} + '; remove any other value or match it, or ask for an exemption'",
    ),
    "size($tokenless) > 0": _refusal(
        "$tokenless[0].by",
        f"'enforces Guard, which cannot start with {TOKEN}: false; remove that field'",
    ),
    "size($unset) > 0": _refusal(
        "$unset[0][0]",
        f"'is strict; remove what no policy sets: ' + {_some('$unset[0][1]', _quoted('x'))}",
    ),
    "$defaulted && size($dropped) > 0": f"""'this write lacks ' + {_some("$dropped", "x")}
        + ', stored for GuardDefaults ' + $record.findAll(r'"[^"]{{1,253}}":\\{{', 9)
            .filter(s, s != '"by":{{').map(s, s.split(':')[0]).join(', ')
        + '{_NO_REPLICA} it would make a Revision without them; use kubectl apply or patch, which '
        + 'keep them, or add them by hand in a deploy, and they become your own'""",
    "$defaulted && size($invalid) > 0": f"""{_some("$invalid", _quoted("x[0]"))}
        + ' is not understood; remove it, or for enabled use "true" or "false"'""",
    "$defaulted && size($unwritten) > 0": f"""{_some("$unwritten", _quoted("x[0]"))}
        + ' is not written out{_NO_REPLICA} add ' + {_WRITTEN_OUT} + ' by hand, with '
        + '{POD_INFO}: "enabled" for an activation, and they become your own'""",
    "size($lacking) > 0": _refusal(
        "$lacking[0].by",
        f"""'asks for ' + {_LACKING} + ($defaulted ? '{_NO_REPLICA}' : ';')
        + ' add them by hand, and they become your own'""",
    ),
    "$defaulted && $tooLarge": """'with its defaults the template has over 256 KiB of annotations, '
        + 'and would get no Revision'""",
}
