"""The leader's reconciler of the certificate Secret. docs/formats.md describes its keys."""

import base64
import logging
from collections.abc import Mapping
from datetime import datetime

from guard_defaults.api.names import Object
from guard_defaults.cluster.resources import SECRETS
from guard_defaults.connection.client import Cluster
from guard_defaults.controller.certificates import pki
from guard_defaults.controller.objects import create_or_update, owned_object
from guard_defaults.controller.options import Options

# A certificate is renewed when less than this share of its lifetime is left.
_RENEWAL_SHARE = 1 / 3

log = logging.getLogger(__name__)


async def reconcile(cluster: Cluster, options: Options, secret: Object | None) -> None:
    """Create the Secret if it is absent, and renew whatever in it is wrong or old."""
    path = SECRETS.path(options.secret, options.namespace)
    if secret is None:
        # It is created empty, because the applies of two leaders would overwrite each other. The
        # data then goes in by an update, which only one of them can win.
        empty = await owned_object(cluster, options, SECRETS, options.secret)
        secret = await create_or_update(cluster, path, None, empty)
    stored = pki.files_of(secret)
    wanted = wanted_files(stored, options, cluster.now())
    if wanted != stored:
        encoded = {key: base64.b64encode(value).decode() for key, value in wanted.items()}
        await create_or_update(cluster, path, secret, {"data": encoded})
        has_new_ca = wanted["ca.key"] != stored.get("ca.key")
        log.info("updated the certificate Secret%s", " with a new CA" if has_new_ca else "")


def wanted_files(stored: Mapping[str, bytes], options: Options, now: datetime) -> dict[str, bytes]:
    """What the Secret should hold: the same, unless a part is missing, invalid or soon to expire.

    A certificate that is not valid yet is replaced like one that has expired.
    """
    bundle = [ca for ca in pki.read_all(stored.get("ca.crt", b"")) if pki.is_valid(ca, now)]
    authority = pki.KeyPair.read(pki.pem_of(bundle[:1]), stored.get("ca.key", b""))
    if (
        not authority
        or not pki.can_sign(authority)
        or _expires_soon(authority, options.ca_lifetime, now)
    ):
        authority = pki.new_authority(options.ca_lifetime, now)
        # The previous CA stays in the bundle, since replicas still serve what it signed.
        bundle = [authority.certificate, *bundle[:1]]

    server = pki.KeyPair.read(stored.get("tls.crt", b""), stored.get("tls.key", b""))
    if (
        not server
        or not server.serves(options.host)
        or not server.is_trusted_by([authority.certificate], now)
        or _expires_soon(server, options.certificate_lifetime, now)
    ):
        server = pki.new_server(authority, options.host, options.certificate_lifetime, now)
    return {
        **stored,
        "ca.crt": pki.pem_of(bundle),
        "ca.key": authority.key_pem,
        "tls.crt": pki.pem_of(server.chain),
        "tls.key": server.key_pem,
    }


def _expires_soon(pair: pki.KeyPair, lifetime: float, now: datetime) -> bool:
    seconds_left = (pair.certificate.not_valid_after_utc - now).total_seconds()
    return seconds_left < lifetime * _RENEWAL_SHARE
