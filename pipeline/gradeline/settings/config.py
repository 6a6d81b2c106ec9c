"""The keys of a config file. docs/config.md is their manual."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gradeline.settings.console import ConsoleSettings
from gradeline.settings.line import (
    CameraSettings,
    LineSettings,
    MonitorSettings,
    RecordingSettings,
    Scale,
    ShadowSettings,
    StoreSettings,
)
from gradeline.settings.plant import ModbusSettings, MqttSettings, OpcUaSettings
from gradeline.settings.presets import find_toml, is_rule_file
from gradeline.settings.remote import RemoteSettings
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.schema import Schema, read_toml, validate_table

MAX_WORKERS = 256


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class ProcessSettings(Schema):
    stages: list[str] = Field(min_length=1)
    replicas: int | None = Field(default=None, ge=1, le=MAX_WORKERS)


class Config(Schema):
    """The top-level table. A config that sets `templates` is for forms."""

    format_version: Literal[1] = 1
    mm_per_px: Scale | None = None
    model: str = "softwood"
    rules: str = "simple"
    cutting_list: str | None = None
    templates: Annotated[list[str], BeforeValidator(_wrap_in_list)] = []
    min_confidence: float | None = Field(default=None, ge=0, le=1)
    workers: int | None = Field(default=None, ge=1, le=MAX_WORKERS)
    hang_timeout_s: float | None = Field(default=None, gt=0)
    stages: list[str] = Field(
        default=["acquisition", "registration", "segmentation", "gabor", "som", "mlp", "grading"]
    )
    params: dict[str, dict[str, Any]] = {}
    process: list[ProcessSettings] = []
    camera: list[CameraSettings] = Field(default=[], max_length=16)
    line: LineSettings = LineSettings()
    store: StoreSettings = StoreSettings()
    shadow: ShadowSettings | None = None
    recording: RecordingSettings | None = None
    monitor: MonitorSettings = MonitorSettings()
    modbus: ModbusSettings | None = None
    opcua: OpcUaSettings | None = None
    mqtt: MqttSettings | None = None
    console: ConsoleSettings = ConsoleSettings()
    remote: RemoteSettings | None = None

    def get_path_keys(self) -> tuple[str, ...]:
        return ("templates",)

    def require_scale(self) -> tuple[float, float]:
        """Return `mm_per_px`. Raises UsageError if it is unset."""
        if self.mm_per_px is None:
            raise UsageError(
                "no scale is given, and a guessed one would be a wrong grade: pass --mm-per-px "
                "X[,Y] (the size of a pixel across and down the image), or set mm_per_px in "
                "the config"
            )
        return self.mm_per_px


def load_config(name: str | Path, **options: Any) -> tuple[Config, Path]:
    """Return the config file or preset `name`, and its path. Raises UsageError.

    Each of `options` that is not None overrides the top-level key of its name.
    """
    path = find_toml(name, "config")
    table = read_toml(path)
    if is_rule_file(table):
        raise UsageError(f"{path} is a rule file, not a config: give it as --rules")
    config = validate_table(Config, table, str(path)).resolve_paths(path.parent)
    overrides = {key: value for key, value in options.items() if value is not None}
    validated = validate_table(Config, overrides, "option")
    return config.model_copy(update={key: getattr(validated, key) for key in overrides}), path
