"""The console's self-signed certificate, for HTTPS where the config names none."""

import hashlib
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gradeline.settings.console import ConsoleSettings, get_state_directory
from gradeline.transport.certificates import get_subject_alternative_names
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.files import write_atomically

VALIDITY = timedelta(days=820)  # Apple's systems reject more than 825 days
RENEWAL_MARGIN = timedelta(days=30)


def ensure_self_signed_certificate(settings: ConsoleSettings) -> tuple[Path, Path]:
    """Return the PEM files of the certificate and its key, creating them if necessary.

    There is one pair for each combination of `host` and `names`. It is reused until it is about
    to expire, so that a browser's exception for it stays valid.
    """
    hosts = [settings.host, f"{socket.gethostname()}.local", *sorted(settings.names)]
    digest = hashlib.sha256(repr(hosts).encode()).hexdigest()[:8]
    certificate_path = get_state_directory() / f"console-{digest}.crt"
    key_path = certificate_path.with_suffix(".key")
    if not _is_usable(certificate_path, key_path):
        try:
            _write_certificate(hosts, certificate_path, key_path)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"console: cannot create the certificate {certificate_path}: {error}; "
                "set console.certificate, or XDG_STATE_HOME to a writable directory"
            ) from error
    return certificate_path, key_path


def get_fingerprint(certificate_path: Path) -> str:
    """Return the certificate's SHA-256 fingerprint in hexadecimal, as browsers show it."""
    certificate = x509.load_pem_x509_certificate(certificate_path.read_bytes())
    return certificate.fingerprint(hashes.SHA256()).hex()


def _is_usable(certificate_path: Path, key_path: Path) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(certificate_path.read_bytes())
        key = serialization.load_pem_private_key(key_path.read_bytes(), password=None)
    except OSError, ValueError:
        return False
    renew_at = certificate.not_valid_after_utc - RENEWAL_MARGIN
    is_current = certificate.not_valid_before_utc <= datetime.now(UTC) < renew_at
    return is_current and key.public_key() == certificate.public_key()


def _write_certificate(hosts: list[str], certificate_path: Path, key_path: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Gradeline console")])
    valid_from = datetime.now(UTC) - timedelta(days=1)  # a client's clock may be behind
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(valid_from)
        .not_valid_after(valid_from + VALIDITY)
        .add_extension(x509.SubjectAlternativeName(get_subject_alternative_names(hosts)), False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key_path.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_atomically(key_path, key_pem, new_mode=0o600)
    write_atomically(certificate_path, certificate.public_bytes(pem))
