"""The conductor's self-signed certificate, and TLS 1.3 that trusts nothing but its hash.

No name, issuer or date is checked, so a machine with a wrong clock connects like any other. Other
people's servers are checked in the usual way, by `public_context`.
"""

import hashlib
import os
import ssl
import sys
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Self

from msgspec import Struct

from frlm_protocol.atomic import read_or_create
from frlm_protocol.errors import StorageError

# The certificate and its key share a file, so that no race or crash can leave an unmatched pair.
FILE_NAME = "certificate.pem"


class Certificate(Struct, frozen=True):
    pin: bytes
    context: ssl.SSLContext  # for the server's side

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The certificate kept in `folder`, which is made on first use."""
        path = folder / FILE_NAME
        content = read_or_create(path, _create)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.num_tickets = 0  # no dialer resumes a session
        try:
            context.load_cert_chain(path)
            body, footer, _ = content.decode().partition("-----END CERTIFICATE-----")
            return cls(pin_of(ssl.PEM_cert_to_DER_cert(body + footer)), context)
        except (OSError, ValueError) as error:
            raise StorageError(
                f"the certificate {path} is damaged; restore it, "
                "or delete it and give every node a new invite"
            ) from error


def pin_of(certificate_der: bytes) -> bytes:
    return hashlib.sha256(certificate_der).digest()


@cache
def dialing_context() -> ssl.SSLContext:
    """Takes any certificate: the dialer must compare its pin before sending a byte."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def public_context() -> ssl.SSLContext:
    """Trusts the system's authorities, or those in SSL_CERT_FILE or SSL_CERT_DIR."""
    paths = ssl.get_default_verify_paths()
    chosen = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    # Where OpenSSL's own file is the system's store, truststore would read it at each connection.
    if chosen or (paths.cafile and sys.platform != "darwin"):
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _create() -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "frlm")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC),  # RFC 5280's "never"
    ).sign(key, hashes.SHA256())
    return certificate.public_bytes(Encoding.PEM) + key.private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    )
