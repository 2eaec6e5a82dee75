"""Makes keys and certificates."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_BACKDATE = 300  # for API servers whose clock is behind ours


@dataclass(frozen=True)
class KeyPair:
    """A certificate and its private key, both in PEM."""

    certificate: bytes
    key: bytes

    @property
    def expires(self) -> float:
        return expiry(self.certificate)


def expiry(certificate: bytes) -> float:
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc.timestamp()


def issue_ca(now: float, lifetime: float) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = _name(f"gpu-bailiff CA {x509.random_serial_number() % 2**32:08x}")
    usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)  # signs, certificates and CRLs
    builder = (
        _builder(key, subject, subject, now, now + lifetime)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return _pair(builder.sign(key, hashes.SHA256()), key)


def issue_leaf(ca: KeyPair, hosts: Sequence[str], now: float, lifetime: float) -> KeyPair:
    """A serving certificate for `hosts`, which never outlives its CA."""
    key, signer = ec.generate_private_key(ec.SECP256R1()), _private_key(ca)
    issuer = x509.load_pem_x509_certificate(ca.certificate).subject
    alternatives = [x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts]
    builder = (
        _builder(key, _name(hosts[0]), issuer, now, min(now + lifetime, ca.expires))
        .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    return _pair(builder.sign(signer, hashes.SHA256()), key)


def check_pair(pair: KeyPair, issuer: KeyPair) -> None:
    """Raises ValueError unless the key fits the certificate and `issuer` signed it."""
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate)
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(issuer.certificate))
        fits = certificate.public_key() == _private_key(pair).public_key()
    except Exception as error:  # cryptography has no common base class for its errors
        raise ValueError(f"unusable certificate or key: {error!r}") from None
    if not fits:
        raise ValueError("the key does not fit the certificate")


def _private_key(pair: KeyPair) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pair.key, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    key: ec.EllipticCurvePrivateKey, subject: x509.Name, issuer: x509.Name, now: float, expires: float
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(now - _BACKDATE, UTC))
        .not_valid_after(datetime.fromtimestamp(expires, UTC))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    pem = serialization.Encoding.PEM
    return KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()),
    )
