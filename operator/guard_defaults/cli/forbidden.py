"""Telling a user who may not read something which right they lack, and how an admin grants it."""

import re
import shlex
from http import HTTPStatus

from guard_defaults.api import names
from guard_defaults.connection.client import ApiError

# The API server words a denial like this whichever authorizer made it. Only the text has the user.
_DENIED_READ = re.compile(
    r'User "(?P<user>[^"]+)" cannot (?P<verb>get|list|watch) resource "(?P<plural>[^"]+)" '
    r'in API group "(?P<group>[^"]*)"(?: in the namespace "(?P<namespace>[^"]+)")?'
)
_VIEWERS_ROLE = f"{names.APP}-view"


def explain(error: ApiError) -> str:
    """The message for a failed call. Any error but a denied read keeps its own."""
    denied = _DENIED_READ.search(str(error))
    if error.status != HTTPStatus.FORBIDDEN or denied is None:
        return str(error)
    user, namespace = denied["user"], denied["namespace"]
    resource = ".".join(filter(None, denied.group("plural", "group")))
    lacks = f"{user} may not {denied['verb']} {resource}"
    if resource == names.CRD:
        return (
            f"{lacks}. An admin grants that to a group with the chart's value viewers.groups, "
            f"or to this user with: {_binding(_VIEWERS_ROLE, user)}"
        )
    # All else that a command must read is in Kubernetes' own role `view`, to which Knative adds.
    if namespace:
        binding = _binding("view", user, namespace)
        return f"{lacks} in namespace {namespace}. An admin grants that with: {binding}"
    return (
        f"{lacks} across the cluster. Name your own namespaces with -n, "
        f"or have an admin grant that with: {_binding('view', user)}"
    )


def _binding(role: str, user: str, namespace: str | None = None) -> str:
    """The command that gives the user a ClusterRole, in one namespace or in all."""
    # A user's name may be a URL, and a binding's may hold neither of these two characters.
    name = re.sub("[/%]", "-", f"{role}:{user}")
    binding = ["rolebinding", name, "-n", namespace] if namespace else ["clusterrolebinding", name]
    return shlex.join(["kubectl", "create", *binding, f"--clusterrole={role}", f"--user={user}"])
