"""A kubeconfig's `auth-provider: oidc`, refreshed and saved as kubectl does it.

The `kubernetes` library's version sends the refresh token without checking the issuer's
certificate, and fails for a client that has no secret or an issuer that has its own CA.
"""

import base64
import json
import time
from urllib.parse import quote_plus, urlencode

import aiohttp

from guard_defaults.connection import addresses
from guard_defaults.connection.errors import KubeconfigError
from guard_defaults.connection.kubeconfig import Context, Kubeconfig, read_pem
from guard_defaults.connection.resource import Object
from guard_defaults.connection.transport import Endpoint, Transport

# A token that has less time left than this may expire on its way to the API server.
_MARGIN_SECONDS = 10
_TIMEOUT = 30


async def id_token(kubeconfig: Kubeconfig, context: Context) -> str:
    """The user's ID token. One that has expired is refreshed first."""
    config = context.user["auth-provider"].get("config") or {}
    if _needs_refresh(config):
        # An issuer that sends a new refresh token has revoked the old one, so it must be saved.
        async with kubeconfig.editing_user(context) as user:
            config = user["auth-provider"].get("config") or {}
            # Another command may have refreshed it while we waited for the lock.
            if _needs_refresh(config):
                config |= await _new_tokens(config)
    return str(config["id-token"])


async def _new_tokens(config: Object) -> Object:
    for name in ("refresh-token", "idp-issuer-url", "client-id"):
        if not config.get(name):
            raise KubeconfigError(f"its OIDC user has no valid id-token and no {name}; sign in")
    answer = await _refresh(config)
    if not answer.get("id_token"):
        raise KubeconfigError("the OIDC issuer sent no id_token; sign in with the openid scope")
    refresh_token = answer.get("refresh_token") or config["refresh-token"]
    return {"id-token": answer["id_token"], "refresh-token": refresh_token}


def _needs_refresh(config: Object) -> bool:
    if not (token := config.get("id-token")):
        return True
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    except ValueError:
        raise KubeconfigError("its OIDC id-token is not a JWT") from None
    return bool(claims.get("exp", 0) < time.time() + _MARGIN_SECONDS)


async def _refresh(config: Object) -> Object:
    """The issuer's answer to a refresh grant (RFC 6749, section 6)."""
    issuer = config["idp-issuer-url"].rstrip("/")
    ca = read_pem(config, "idp-certificate-authority")
    discovery = await _call(f"{issuer}/.well-known/openid-configuration", ca)
    if not discovery or not (url := discovery.get("token_endpoint")):
        raise KubeconfigError("its idp-issuer-url does not answer as an OIDC issuer")

    client_id, secret = str(config["client-id"]), config.get("client-secret") or ""
    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    # Some issuers want the client named in a header, and others in the form. kubectl tries both.
    header = addresses.basic_auth(quote_plus(client_id), quote_plus(secret))
    client = {"client_id": client_id} | ({"client_secret": secret} if secret else {})
    answer = await _call(url, ca, grant, header) or await _call(url, ca, grant | client)
    if not answer:
        raise KubeconfigError("the OIDC issuer refused the refresh-token; sign in again")
    return answer


async def _call(
    url: str, ca: bytes | None, form: Object | None = None, authorization: str | None = None
) -> Object | None:
    """GET the URL, or POST the form to it. The JSON answer, or None if the issuer refuses."""
    server = addresses.parse(url, "idp-issuer-url", default_scheme="https")
    if not server.is_https:
        raise KubeconfigError(f"its OIDC issuer must use https, and {server.url} does not")
    transport = Transport(Endpoint(server, addresses.proxy_for(server), ca))
    headers = [("Accept", "application/json")]
    if authorization:
        headers.append(("Authorization", authorization))
    method, body = "GET", None
    if form:
        # With the charset in its type, the library sends the body as it is.
        headers.append(("Content-Type", "application/x-www-form-urlencoded; charset=utf-8"))
        method, body = "POST", urlencode(form)
    try:
        async with await transport.send(method, server.url, headers, body, _TIMEOUT) as response:
            answer: Object | None = await response.json(content_type=None) if response.ok else None
    except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
        reason = str(error) or "it did not answer in time"
        raise KubeconfigError(f"cannot use the OIDC issuer at {server.url}: {reason}") from None
    finally:
        await transport.close()
    return answer
