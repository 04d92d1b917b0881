"""The URL paths of the two webhooks that read Revisions, which only the API server may call.

Any pod can reach our port. If it could post a review of its own making to these webhooks, the
answer would tell it whether another tenant's Revision has Guard. So their paths end in a token,
which only those who may read the webhook configurations or our Secret can know.
"""

import hashlib
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from guard_defaults.api.names import Object
from guard_defaults.api.unstructured import get

_TOKEN = re.compile("/(?:revision|traffic)/([0-9a-f]{32})$")


def token_for(registered: Iterable[Object], secret: Object | None) -> str:
    """The token to register: the one in the stored entries, if they have any.

    The API server goes on calling a path for a moment after it was replaced, so a token that is in
    use stays, even when the Secret is made anew.
    """
    found = filter(None, (_TOKEN.search(path_of(entry)) for entry in registered))
    return next((match[1] for match in found), None) or first_token(secret)


def first_token(secret: Object | None) -> str:
    """A token that all replicas know before it is registered."""
    uid = get(secret, "metadata", "uid")
    return hashlib.sha256(f"paths/{uid}".encode()).hexdigest()[:32] if uid else ""


def path_of(entry: Object) -> str:
    """The path at which the API server calls a webhook entry."""
    config = entry["clientConfig"]
    return str(urlsplit(config["url"]).path if "url" in config else get(config, "service", "path"))
