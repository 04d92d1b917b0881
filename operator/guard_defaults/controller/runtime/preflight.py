"""What must hold before the operator starts, so that a failure is one clear line."""

import asyncio
import socket
from collections.abc import Iterator
from typing import NamedTuple

from guard_defaults.api import names
from guard_defaults.api.errors import CannotRunError
from guard_defaults.cluster import resources
from guard_defaults.connection.client import Cluster
from guard_defaults.connection.resource import Resource
from guard_defaults.controller.options import Options


class Right(NamedTuple):
    """One RBAC rule that the operator needs."""

    verbs: str
    """Separated by spaces."""
    resource: Resource
    name: str = ""
    namespace: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        target = f"{self.resource.plural}.{self.resource.group}".removesuffix(".")
        target = "/".join(filter(None, [target, self.name, self.subresource]))
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verbs.replace(' ', ',')} {target}{where}"


def rights(options: Options) -> Iterator[Right]:
    """The rights that the operator cannot work without. Its other rights only add to status."""
    writes = "list watch create update patch"
    yield Right("get create patch", resources.CRDS, names.CRD)
    yield Right("list watch", resources.POLICIES)
    yield Right("update", resources.POLICIES, subresource="status")
    yield Right("get list watch", resources.NAMESPACES)
    yield Right("list watch", resources.SERVICE_ACCOUNTS)
    yield Right("get list watch", resources.SERVICES)
    yield Right("get list watch", resources.CONFIGURATIONS)
    yield Right(writes, resources.MUTATING, names.WEBHOOK_CONFIGURATION)
    yield Right(writes, resources.VALIDATING, names.WEBHOOK_CONFIGURATION)
    yield Right("get create update patch", resources.LEASES, names.LEASE, options.namespace)
    secret_verbs = "list watch" if options.tls_secret else writes
    yield Right(secret_verbs, resources.SECRETS, options.secret, options.namespace)
    if options.owner_cluster_role:
        yield Right("get", resources.CLUSTER_ROLES, options.owner_cluster_role)


async def check(cluster: Cluster, options: Options) -> None:
    """Raise CannotRunError if a right or the operator's namespace is missing."""
    # Every check is awaited, so that none is left to log its own error after the first is raised.
    checks = [_denied(cluster, right) for right in rights(options)]
    missing = []
    for denied in await asyncio.gather(*checks, return_exceptions=True):
        if isinstance(denied, BaseException):
            raise denied
        if denied.verbs:
            missing.append(str(denied))
    if missing:
        raise CannotRunError(f"missing RBAC permissions: {'; '.join(missing)}")
    if await cluster.find(resources.NAMESPACES.path(options.namespace)) is None:
        raise CannotRunError(f'namespace "{options.namespace}" does not exist; see --namespace')


def listen(bind: str, port: int, flag: str) -> socket.socket:
    """Open a port. An empty `bind` means every address; `flag` is named in the error."""
    dual_stack = not bind and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack or ":" in bind else socket.AF_INET
    try:
        return socket.create_server((bind, port), family=family, dualstack_ipv6=dual_stack)
    except OSError as error:
        cause = str(error.strerror or error).partition(" (while")[0]
        message = f"cannot listen on {bind or '*'}:{port}: {cause}; see --bind and {flag}"
        raise CannotRunError(message) from error


async def _denied(cluster: Cluster, right: Right) -> Right:
    """The right, with only those of its verbs that we lack."""
    target = right.resource, right.namespace, right.name, right.subresource
    verbs = [verb for verb in right.verbs.split() if not await cluster.may(verb, *target)]
    return right._replace(verbs=" ".join(verbs))
