"""The namespace exclusions that a platform adds to every webhook, as AKS does.

If we removed such a term from a `namespaceSelector`, the platform would add it again, without end.
So it is kept, wherever in the list the platform puts it. Any other edit is repaired.
"""

from guard_defaults.api.names import NAMESPACE_NAME, Object
from guard_defaults.api.unstructured import get, put
from guard_defaults.policy.selectors import Term

_TERMS = ("namespaceSelector", "matchExpressions")
_EXCLUDING_OPERATORS = ("NotIn", "DoesNotExist")


def keep_added_terms(wanted: list[Object], stored: list[Object]) -> list[Object]:
    """The wanted webhook entries, with the terms that a platform has added to the stored ones."""
    stored_by_name = {entry["name"]: entry for entry in stored}
    return [_merge_terms(entry, stored_by_name.get(entry["name"])) for entry in wanted]


def added_terms(wanted: Object, stored: Object | None) -> list[Term]:
    """The terms that a platform has added to `stored`. Both have a `namespaceSelector`."""
    merged_terms = get(_merge_terms(wanted, stored), *_TERMS)
    return [Term.from_json(term) for term in merged_terms if term not in get(wanted, *_TERMS)]


def _merge_terms(wanted: Object, stored: Object | None) -> Object:
    our_terms, stored_terms = get(wanted, *_TERMS), get(stored, *_TERMS) or []
    missing_terms = [term for term in our_terms if term not in stored_terms]

    def is_from_platform(term: Object) -> bool:
        # If a term of ours is missing, then a term on the namespace's name is what became of it:
        # someone edited it, or it was written under an earlier list of excluded namespaces.
        if missing_terms and term["key"] == NAMESPACE_NAME:
            return False
        return term["operator"] in _EXCLUDING_OPERATORS

    kept_terms = [term for term in stored_terms if term in our_terms or is_from_platform(term)]
    return put(wanted, _TERMS, kept_terms + missing_terms)
