"""The certificate by which a client tells its gateway from another program on the same port.

A saved job keeps its gateway's address through a reboot, and sends a login there before any of
thinwire has run. With TLS, whoever has taken the port by then gets nothing.
"""

from contextlib import suppress
from datetime import UTC, datetime
from ipaddress import ip_address

from ...store.config.files import write_whole
from ...store.config.home import Home
from .launch import LOOPBACK

KEY_FILE = "gateway.pem"  # the key, then its certificate
_CERTIFICATE = "-----BEGIN CERTIFICATE-----"


def key_and_certificate(home: Home) -> str:
    """It is made once, since the library takes long to load."""
    path = home.state / KEY_FILE
    with suppress(OSError, ValueError):
        if (saved := path.read_text("ascii")).endswith("-----END CERTIFICATE-----\n"):
            return saved
    made = _make()
    with suppress(OSError):
        write_whole(path, made.encode())
    return made


def certificate_in(pem: str) -> str:
    return pem[pem.index(_CERTIFICATE) :]


def _make() -> str:
    """It is no authority, so its key can vouch for nothing but this one address."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    name = x509.Name.from_rfc4514_string(f"CN=thinwire {serial:x}")
    always = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, *always)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))]), False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return (secret + certificate.public_bytes(pem)).decode()
