"""The `rules` and `namespaceSelector` that say which writes a webhook entry sees."""

from collections.abc import Collection, Iterable

from guard_defaults.api.names import NAMESPACE_NAME, SERVING, Object
from guard_defaults.policy.selectors import Term

# Our rules cover Knative's kinds, and Leases, since the operator tests its webhooks with a dry run
# on its own Lease. Both are namespaced, and a rule must say so: AKS may refuse to stop a cluster in
# which a webhook that fails closed covers Leases with the scope "*".
_NAMESPACED_GROUPS = frozenset({SERVING, "coordination.k8s.io"})


def rule(
    group: str, versions: Iterable[str], plurals: Iterable[str], operations: Iterable[str]
) -> Object:
    """One entry of a webhook's `rules`."""
    return {
        "apiGroups": [group],
        "apiVersions": sorted(versions),
        "resources": sorted(plurals),
        "operations": sorted(operations),
        "scope": "Namespaced" if group in _NAMESPACED_GROUPS else "*",
    }


def excluding_namespaces(namespaces: Collection[str]) -> Object:
    """A selector for every namespace but these.

    With none to exclude, it still has a term on the namespace's name, which is always true. A
    platform such as AKS adds terms to the stored selector, which we keep. If our term is gone, we
    know that another term on the name is our own, edited or outdated, and is to be replaced.
    """
    ours = Term(NAMESPACE_NAME, "NotIn" if namespaces else "Exists", frozenset(namespaces))
    return selector(ours)


def selector(*terms: Term) -> Object:
    """A label selector with these terms, as JSON."""
    expressions = [
        {"key": key, "operator": operator} | ({"values": sorted(values)} if values else {})
        for key, operator, values in terms
    ]
    return {"matchExpressions": expressions}
