"""The tables of the plant outputs. docs/plant.md is their manual."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from gradeline.settings.console import is_loopback
from gradeline.settings.presets import find_toml
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.schema import Schema


def _validate_host(host: str) -> str:
    if "/" in host or "[" in host or host.count(":") == 1:
        raise ValueError("give the name or the address alone, and `port` beside it")
    return host


def _validate_topic_prefix(topic: str) -> str:
    if topic.startswith("$") or set(topic) & set("+#\0") or not topic.strip("/"):
        raise ValueError("give a prefix such as 'mill/line-1', with no + or #, and no $ in front")
    return topic.rstrip("/")


Host = Annotated[str, Field(min_length=1), AfterValidator(_validate_host)]
Port = Annotated[int, Field(ge=0, le=65535)]


class ModbusSettings(Schema):
    host: Host = "127.0.0.1"
    port: Port = 5020
    timeout_s: PositiveFloat = 3.0
    rule_sets: list[str] = Field(default=[], max_length=255)

    def resolve_paths(self, base_directory: Path) -> Self:
        try:
            files = [str(find_toml(name, "rules", base_directory)) for name in self.rule_sets]
        except UsageError as error:
            raise UsageError(f"modbus.rule_sets: {error}") from error
        return self.model_copy(update={"rule_sets": files})


class OpcUaSettings(Schema):
    host: Host = "127.0.0.1"
    port: Port = 4840
    timeout_s: PositiveFloat = 10.0
    certificates: str | None = None

    def get_path_keys(self) -> tuple[str, ...]:
        return ("certificates",)

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        if not (self.certificates or is_loopback(self.host)):
            raise ValueError(f"certificates: name a directory for them, to listen on {self.host}")
        return self


class MqttSettings(Schema):
    host: Host = "127.0.0.1"
    port: int | None = Field(default=None, ge=1, le=65535)
    timeout_s: PositiveFloat = 10.0
    topic: Annotated[str, Field(max_length=200), AfterValidator(_validate_topic_prefix)] = (
        "gradeline"
    )
    client_id: str | None = None
    protocol: Literal[5, "5", "3.1.1"] = 5
    tls: bool | None = None
    ca_file: str | None = None
    certificate: str | None = None
    private_key: str | None = None
    username: str | None = None
    password_file: str | None = None

    def get_path_keys(self) -> tuple[str, ...]:
        return ("ca_file", "certificate", "private_key", "password_file")

    @property
    def uses_tls(self) -> bool:
        if self.tls is None:
            return bool(self.ca_file or self.certificate) or not is_loopback(self.host)
        return self.tls

    @property
    def broker_port(self) -> int:
        return self.port or (8883 if self.uses_tls else 1883)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.tls is False and (self.ca_file or self.certificate):
            raise ValueError("tls = false, yet a certificate is given")
        if self.private_key and not self.certificate:
            raise ValueError("private_key needs its certificate")
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username")
        return self
