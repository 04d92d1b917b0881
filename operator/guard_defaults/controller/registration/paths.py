"""The URL paths of the two webhooks that read Revisions, which only the API server may call.

Any pod can reach our port. If it could post a review of its own making to these webhooks, the
answer would tell it whether another tenant's Revision has Guard. So their paths end in a token,
which only those who may read the webhook configurations or our Secret can know.
"""

import hashlib
from urllib.parse import urlsplit

from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import get


def token_of(secret: Object | None) -> str:
    """A token that all replicas agree on, and that outlasts a renewal of the certificate."""
    uid = get(secret, "metadata", "uid")
    return hashlib.sha256(f"paths/{uid}".encode()).hexdigest()[:32] if uid else ""


def path_of(entry: Object) -> str:
    """The path at which the API server calls a webhook entry."""
    config = entry["clientConfig"]
    return str(urlsplit(config["url"]).path if "url" in config else get(config, "service", "path"))
