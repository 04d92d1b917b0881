"""A kind of object in the Kubernetes API, and its URL paths."""

from typing import Any, NamedTuple
from urllib.parse import quote

Object = dict[str, Any]
"""A JSON object."""


class Resource(NamedTuple):
    """A group, version and resource, with its kind."""

    group: str
    version: str
    plural: str
    kind: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def path(self, name: str | None = None, namespace: str | None = None) -> str:
        """The URL path of one object, or with no name, of the collection."""
        segments = ["namespaces", namespace] if namespace else []
        segments += [self.plural, name] if name else [self.plural]
        root = "apis" if self.group else "api"
        quoted = [quote(segment, safe="") for segment in segments]
        return f"/{root}/{self.api_version}/{'/'.join(quoted)}"
