"""What the MQTT output shows a broker. No error here quotes a file's content."""

import ssl
from pathlib import Path

from gradeline.settings.plant import MqttSettings
from gradeline_stages.core.errors import UsageError


def check_credentials(settings: MqttSettings) -> None:
    for key in settings.get_path_keys():
        if (path := getattr(settings, key)) and not Path(path).is_file():
            raise UsageError(f"mqtt.{key}: {path} is not there")
    create_tls_context(settings)
    read_password(settings)


def create_tls_context(settings: MqttSettings) -> ssl.SSLContext | None:
    if not settings.uses_tls:
        return None
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise UsageError(f"mqtt.ca_file: {settings.ca_file} must be PEM: {error}") from error
    try:
        if settings.certificate:
            # Without a password, an encrypted key would have OpenSSL ask for one.
            context.load_cert_chain(settings.certificate, settings.private_key, password="")
    except OSError as error:
        raise UsageError(
            f"mqtt: certificate and private_key must be a pair, in unencrypted PEM: {error}"
        ) from error
    return context


def read_password(settings: MqttSettings) -> str | None:
    if not (file := settings.password_file):
        return None
    try:
        return Path(file).read_text("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise UsageError(f"mqtt.password_file: {file} is not UTF-8 text; save it so") from None
