"""The request in one AdmissionReview, and the error with which it is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from guard_defaults.api import names
from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import get
from guard_defaults.policy.enforcement import Violation

Phase = Literal["mutate", "validate"]

TEMPLATED = ("configurations", "services")
"""The resources of Knative's that have a `spec.template`."""

# The longest that Kubernetes allows. What is under review has not been validated yet.
_LONGEST_NAME = 253


def is_templated(group: str, resource: str) -> bool:
    return group == names.SERVING and resource in TEMPLATED


class RefusedError(Exception):
    """The write is refused. The user sees the message; the violations are logged."""

    def __init__(self, message: str, code: int = 403, violations: Sequence[Violation] = ()) -> None:
        super().__init__(message)
        self.violations = violations
        self.code = code


@dataclass(slots=True, kw_only=True)
class Review:
    """One write under review. It collects the edited object and the warnings for the answer."""

    operation: Literal["CREATE", "UPDATE", "DELETE"]
    group: str
    version: str
    resource: str
    namespace: str
    object: Object
    """The object so far. Each link of the chain replaces it, and none edits it in place."""
    old: Object | None = None
    """The stored object, or None on a create."""
    username: str = ""
    groups: tuple[str, ...] = ()
    dry_run: bool = False
    uid: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def has_template(self) -> bool:
        return is_templated(self.group, self.resource)

    @property
    def is_revision(self) -> bool:
        return self.group == names.SERVING and self.resource == "revisions"

    @property
    def is_route(self) -> bool:
        return self.group == names.SERVING and self.resource == "routes"

    @property
    def is_policy(self) -> bool:
        """Whether the object is a GuardDefaults."""
        return self.group == names.GROUP and self.resource == names.PLURAL

    @property
    def log_fields(self) -> Object:
        name = str(get(self.object, "metadata", "name"))[:_LONGEST_NAME]
        return {
            "review": self.uid,
            "operation": self.operation,
            "resource": self.resource,
            "object": f"{self.namespace}/{name}".removeprefix("/"),
            "user": self.username,
        }
