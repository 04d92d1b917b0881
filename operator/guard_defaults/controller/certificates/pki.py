"""Making and checking certificates. No I/O."""

import contextlib
import ipaddress
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from guard_defaults.api.names import APP

_CLOCK_SKEW = timedelta(minutes=5)
_UNREADABLE = x509.DuplicateExtension, x509.UnsupportedGeneralNameType
_PEM = serialization.Encoding.PEM
_CA_USAGE = x509.KeyUsage(True, False, False, False, False, True, False, False, False)


class Pair(NamedTuple):
    """A certificate, followed by any intermediates, and its key."""

    chain: Sequence[x509.Certificate]
    key: PrivateKeyTypes

    @classmethod
    def read(cls, certificates: bytes, key: bytes) -> Self | None:
        """None unless both are readable and belong together."""
        with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
            pair = cls(read_all(certificates), serialization.load_pem_private_key(key, None))
            if pair.chain and pair.certificate.public_key() == pair.key.public_key():
                return pair
        return None

    @property
    def certificate(self) -> x509.Certificate:
        return self.chain[0]

    @property
    def key_pem(self) -> bytes:
        plain = serialization.NoEncryption()
        return self.key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, plain)

    def serves(self, host: str) -> bool:
        with contextlib.suppress(x509.ExtensionNotFound, ValueError, *_UNREADABLE):
            names = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            wildcard = x509.DNSName(f"*.{host.partition('.')[2]}")
            return _name_of(host) in names.value or wildcard in names.value
        return False

    def is_trusted_by(self, authorities: Iterable[x509.Certificate]) -> bool:
        valid = [authority for authority in authorities if seconds_left(authority) > 0]
        return seconds_left(self.certificate) > 0 and any(
            link == authority or _issued(authority, link)
            for authority in valid
            for link in self.chain
        )


def read_all(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        return []


def pem_of(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(_PEM) for certificate in certificates)


def seconds_left(certificate: x509.Certificate) -> float:
    return (certificate.not_valid_after_utc - datetime.now(UTC)).total_seconds()


def new_authority(lifetime: float) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _subject(f"{APP} CA {x509.random_serial_number() % 16**8:08x}")
    builder = (
        _builder(name, key, lifetime)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_CA_USAGE, critical=True)
    )
    return Pair([builder.sign(key, hashes.SHA256())], key)


def new_server(authority: Pair, host: str, lifetime: float) -> Pair:
    signer = authority.key
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _builder(_subject(APP), key, lifetime)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([_name_of(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )
    return Pair([builder.sign(signer, hashes.SHA256())], key)


def can_sign(authority: Pair) -> bool:
    """Whether it is an authority such as we make, and not just any pair."""
    is_ours = isinstance(authority.key, ec.EllipticCurvePrivateKey)
    return is_ours and _issued(authority.certificate, authority.certificate)


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: float
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + timedelta(seconds=lifetime))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _name_of(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _issued(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
