"""Certificates for a Ray that has no tokens, which then lets in only callers who have one.

The cluster's authority follows from its token. So each holder of the token can make a certificate for its own
addresses, and no key has to travel.
"""

import datetime
import hashlib
import ipaddress
from collections.abc import Iterable
from pathlib import Path

from rayrig._base.environ import Changes
from rayrig._base.errors import RayrigError
from rayrig._base.host import files

# Hosts' clocks may differ, and the certificates end with the token anyway.
_VALID = datetime.datetime(2000, 1, 1), datetime.datetime(2200, 1, 1)


def variables(folder: Path) -> Changes:
    key, chain, authority = (str(folder / "tls" / name) for name in ("key.pem", "own.pem", "authority.pem"))
    return {"RAY_USE_TLS": "1", "RAY_TLS_SERVER_KEY": key, "RAY_TLS_SERVER_CERT": chain, "RAY_TLS_CA_CERT": authority}


def write_certificates(folder: Path, token: str, addresses: Iterable[str]) -> None:
    """The files that `variables` names."""
    try:
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec
    except ImportError as error:
        problem = f"a Ray before 2.52 is open to other users without TLS, and rayrig cannot set that up ({error})"
        raise RayrigError(problem, "Install cryptography beside rayrig, or use a newer Ray.") from None

    seed = int.from_bytes(hashlib.sha256(f"authority {token}".encode()).digest()[:31], "big") + 1
    authority, own = ec.derive_private_key(seed, ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())

    def certificate(name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN=rayrig {it}") for it in ("cluster", name))
        unsigned = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *_VALID)
        signed = unsigned.add_extension(extension, critical=False).sign(authority, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    numbers = {ipaddress.ip_address(it.partition("%")[0]) for it in ("127.0.0.1", "::1", *addresses)}
    names = x509.SubjectAlternativeName([x509.DNSName("localhost"), *map(x509.IPAddress, numbers)])
    plain = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (place := folder / "tls").mkdir(mode=0o700, exist_ok=True)
    files.write_private(place / "key.pem", own.private_bytes(*plain))
    files.write_private(place / "own.pem", certificate("node", own, names))
    files.write_private(place / "authority.pem", certificate("cluster", authority, x509.BasicConstraints(True, 0)))
