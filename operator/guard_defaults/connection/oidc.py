"""A kubeconfig's `auth-provider: oidc`, refreshed and saved as kubectl does it.

The `kubernetes` library's version sends the refresh token without checking the issuer's
certificate, and fails for a client that has no secret or an issuer that has its own CA.
"""

import base64
import json
import time
from urllib.parse import quote_plus, urlencode

import aiohttp

from guard_defaults.api.names import Object
from guard_defaults.connection import addresses, kubeconfig
from guard_defaults.connection.kubeconfig import Context, KubeconfigError
from guard_defaults.connection.transport import Endpoint, Transport

# A token that has less time left than this may expire on its way to the API server.
_MARGIN_SECONDS = 10
_TIMEOUT = aiohttp.ClientTimeout(30)


async def id_token(context: Context) -> str:
    """The user's ID token. One that has expired is refreshed first."""
    config = context.user["auth-provider"].get("config") or {}
    if config.get("id-token") and not _has_expired(config["id-token"]):
        return str(config["id-token"])
    for name in ("refresh-token", "idp-issuer-url", "client-id"):
        if not config.get(name):
            raise KubeconfigError(f"its OIDC user has no valid id-token and no {name}; sign in")
    answer = await _refresh(config)
    if not answer.get("id_token"):
        raise KubeconfigError("the OIDC issuer sent no id_token; sign in with the openid scope")
    # An issuer that sends a new refresh token has revoked the old one, so it must be saved.
    refresh_token = answer.get("refresh_token") or config["refresh-token"]
    tokens = {"id-token": answer["id_token"], "refresh-token": refresh_token}
    kubeconfig.update_auth_provider(context, tokens)
    return str(answer["id_token"])


def _has_expired(token: str) -> bool:
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    except ValueError:
        raise KubeconfigError("its OIDC id-token is not a JWT") from None
    return bool(claims.get("exp", 0) < time.time() + _MARGIN_SECONDS)


async def _refresh(config: Object) -> Object:
    """The issuer's answer to a refresh grant (RFC 6749, section 6)."""
    issuer = config["idp-issuer-url"].rstrip("/")
    ca = kubeconfig.read_pem(config, "idp-certificate-authority")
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
