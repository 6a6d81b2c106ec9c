"""The OPC UA server's certificate directory: its own, and the clients' that it trusts."""

import hashlib
import socket
from datetime import UTC, datetime
from pathlib import Path

from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from gradeline.transport.certificates import get_subject_alternative_names
from gradeline_stages.core.errors import UsageError

VALID_DAYS = 3650
MAX_REJECTED_CERTIFICATES = 100


def get_default_uri() -> str:
    return f"urn:{socket.gethostname()}:gradeline"


class CertificateStore:
    """The PKI in `directory`. A self-signed certificate for `host` is created if there is none."""

    def __init__(self, directory: Path, host: str) -> None:
        self.key_file = directory / "own/key.pem"
        self._certificate_file = directory / "own/certificate.der"
        self._trusted_directory = directory / "trusted"
        self._rejected_directory = directory / "rejected"
        for subdirectory in (
            self.key_file.parent,
            self._trusted_directory,
            self._rejected_directory,
        ):
            subdirectory.mkdir(parents=True, exist_ok=True)
        if not self._certificate_file.exists():
            self._create_certificate(host)
        if not (certificate := _read_certificate(self._certificate_file)):
            raise UsageError(f"{self._certificate_file} is not a certificate")
        self.server_certificate = certificate.public_bytes(Encoding.DER)
        self.application_uri = _get_certificate_uri(certificate) or get_default_uri()

    def get_rejection_reason(self, client_der: bytes | None) -> str | None:
        """Return why the certificate `client_der` is rejected, or None if it is trusted.

        The trusted directory is read on each call, so a change needs no restart.
        """
        if not client_der:
            return "it has no certificate"
        certificate = x509.load_der_x509_certificate(client_der)
        if certificate not in map(_read_certificate, self._trusted_directory.iterdir()):
            rejected_path = (
                self._rejected_directory / f"{hashlib.sha256(client_der).hexdigest()[:16]}.der"
            )
            if len(list(self._rejected_directory.iterdir())) < MAX_REJECTED_CERTIFICATES:
                rejected_path.write_bytes(client_der)
            return (
                f"its certificate is not trusted; to admit it, move {rejected_path} "
                f"to {self._trusted_directory}"
            )
        now = datetime.now(UTC)
        if not certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc:
            return "its certificate has expired, or is not valid yet"
        return None

    def _create_certificate(self, host: str) -> None:
        if self.key_file.exists():
            raise UsageError(f"{self.key_file} has no {self._certificate_file.name} beside it")
        names: list[x509.GeneralName] = [
            x509.UniformResourceIdentifier(get_default_uri()),
            *get_subject_alternative_names([host]),
        ]
        key = cert_gen.generate_private_key()
        key_usages = [ExtendedKeyUsageOID.SERVER_AUTH]
        certificate = cert_gen.generate_self_signed_app_certificate(
            key, "Gradeline", {}, names, key_usages, VALID_DAYS
        )
        self.key_file.touch(0o600)
        self.key_file.write_bytes(cert_gen.dump_private_key_as_pem(key))
        self._certificate_file.write_bytes(certificate.public_bytes(Encoding.DER))


def _read_certificate(path: Path) -> x509.Certificate | None:
    """Parse `path` as PEM or DER, by its content. Return None if it is neither."""
    try:
        data = path.read_bytes()
        is_pem = b"-----BEGIN" in data
        return (x509.load_pem_x509_certificate if is_pem else x509.load_der_x509_certificate)(data)
    except OSError, ValueError:
        return None


def _get_certificate_uri(certificate: x509.Certificate) -> str | None:
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            uris = extension.value.get_values_for_type(x509.UniformResourceIdentifier)
            return next(iter(uris), None)
    return None
