"""A throwaway certificate authority, and a serving certificate for loopback."""

import base64
import ipaddress
import secrets
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def issue(path: Path, *, legacy: bool = False) -> str:
    """Write a key and its certificate to `path`, and return the new CA that signed it.

    A legacy CA has no key identifiers, like those of old clusters.
    """
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = f"sandbox-ca-{secrets.token_hex(4)}"
    ca = _draft(issuer, issuer, ca_key).add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    ca = ca.add_extension(signs_certificates, critical=True)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    leaf = _draft("sandbox", issuer, key).add_extension(loopback, critical=False)
    if not legacy:
        public = ca_key.public_key()
        ca = ca.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        leaf = leaf.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
    path.write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        + leaf.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)
    )
    return ca.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()


def server_context(path: Path, *, legacy: bool = False) -> tuple[ssl.SSLContext, str]:
    """A server's TLS settings with a new certificate, and its CA in base64 as Kubernetes and EKS give one."""
    ca, context = issue(path, legacy=legacy), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context, base64.b64encode(ca.encode()).decode()


def _draft(subject: str, issuer: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(f"CN={issuer}"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=30),
    )
