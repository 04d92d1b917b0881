"""The namespace exclusions that a platform adds to every webhook, as AKS does.

To take them out would start a fight, so they are kept. Any other edit is damage.
"""

from collections.abc import Iterator

from guard_defaults.api.names import NAMESPACE_NAME, Object
from guard_defaults.policy.workloads import get


def with_their_terms(entries: list[Object], stored: Object) -> list[Object]:
    return [
        entry | {"namespaceSelector": {"matchExpressions": _terms(entry) + _added(entry, stored)}}
        for entry in entries
    ]


def holds(stored: Object, entries: list[Object]) -> bool:
    """Whether the stored configuration is these entries, but for such terms."""
    return stored.get("webhooks") == with_their_terms(entries, stored)


def described(entries: list[Object], stored: Object) -> Iterator[str]:
    for term in (term for entry in entries for term in _added(entry, stored)):
        values = f" ({', '.join(term['values'])})" if term.get("values") else ""
        yield f"kept an added namespace term, {term['key']} {term['operator']}{values}"


def _terms(entry: Object | None) -> list[Object]:
    return get(entry, "namespaceSelector", "matchExpressions") or []


def _added(entry: Object, stored: Object) -> list[Object]:
    same = (other for other in stored.get("webhooks") or () if other["name"] == entry["name"])
    (ours,), found = _terms(entry), _terms(next(same, None))
    if ours not in found:
        # One of these is our own term, edited or from an earlier setting.
        found = [term for term in found if term["key"] != NAMESPACE_NAME]
    return [t for t in found if t != ours and t["operator"] in ("NotIn", "DoesNotExist")]
