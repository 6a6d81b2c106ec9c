"""The tables of a config that only the daemon reads. docs/daemon.md is their manual."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from gradeline_stages.core.schema import Schema

MAX_NICENESS = 19


def _parse_scale(scale: Any) -> Any:
    """Return (x, y) in mm per pixel from one number, a pair, or a string such as `X,Y`."""
    if isinstance(scale, str):
        if re.fullmatch(r"1,([5-9]|\d\d+)", scale):
            raise ValueError(f"'{scale}' may be one number or two: write it with decimal points")
        scale = scale.replace("x", ",").split(",")
    if not isinstance(scale, list | tuple):
        scale = [scale]
    try:
        pair = [float(mm) for mm in scale if not isinstance(mm, bool)]
    except TypeError, ValueError:
        pair = []
    if len(pair) not in (1, 2) or not all(0.001 <= mm <= 100 for mm in pair):
        raise ValueError(
            "give X or X,Y, each from 0.001 to 100 and with a decimal point, as in 0.275,0.686"
        )
    return pair[0], pair[-1]


Scale = Annotated[tuple[float, float], BeforeValidator(_parse_scale)]
ThumbnailSelection = Literal["none", "doubtful", "all"]


class CameraSettings(Schema):
    name: str = Field(default="camera", pattern=r"^[\w-]{1,40}$")
    source: Literal["aravis", "basler", "feed", "folder", "simulator"]
    address: str = ""
    features: dict[str, bool | int | float | str] = {}
    calibration: str | None = None
    mm_per_px: Scale | None = None
    offset_mm: float = Field(default=0, ge=0)
    mirrored: bool = False
    socket_buffer_mb: int = Field(default=4, ge=1, le=1024)
    settle_s: PositiveFloat = 1.0
    unfinished_after_s: PositiveFloat = 60.0

    def get_path_keys(self) -> tuple[str, ...]:
        return ("calibration", *["address"] * (self.source in ("folder", "simulator")))

    @model_validator(mode="after")
    def _validate_address(self) -> Self:
        if not self.address and self.source in ("aravis", "basler", "folder"):
            raise ValueError(f"address: it is required with source = '{self.source}'")
        return self


class LineSettings(Schema):
    lines_from: Literal["encoder", "belt_speed"] | None = None
    belt_speed_m_per_min: PositiveFloat | None = None
    line_rate_hz: PositiveFloat | None = None
    belt: Literal["dark", "light"] = "dark"
    belt_level: int | None = Field(default=None, ge=1, le=254)
    end_gap_mm: PositiveFloat = 10.0
    side_gap_mm: PositiveFloat = 5.0
    least_piece_mm: float = Field(default=20.0, ge=15)
    longest_mm: PositiveFloat = 8000.0
    section_mm: float | None = Field(default=None, ge=50)
    piece_length_mm: tuple[PositiveFloat, PositiveFloat] | None = None
    join_timeout_s: PositiveFloat = 3.0
    deadline_ms: PositiveFloat = 10_000
    fail_safe_grade: str = Field(default="reinspect", min_length=1)
    queue_pieces: int = Field(default=256, ge=1)
    queue_mb: PositiveFloat = 512

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.lines_from == "belt_speed" and not (
            self.belt_speed_m_per_min and self.line_rate_hz
        ):
            raise ValueError(
                'lines_from = "belt_speed" needs belt_speed_m_per_min and line_rate_hz'
            )
        if self.piece_length_mm and self.piece_length_mm[0] > self.piece_length_mm[1]:
            raise ValueError("piece_length_mm: give the shortest, then the longest")
        if (self.section_mm or 0) >= self.longest_mm:
            raise ValueError("section_mm must be less than longest_mm")
        return self


class StoreSettings(Schema):
    path: str | None = None
    patience_ms: PositiveFloat | None = None
    thumbnails: ThumbnailSelection = "doubtful"
    thumbnail_px: int | None = Field(default=None, ge=32, le=8000)
    thumbnail_days: PositiveFloat = 30
    thumbnail_mb: PositiveFloat = 2000
    audit_fraction: float = Field(default=0.005, ge=0, le=1)
    min_free_mb: float = Field(default=2000, ge=0)
    min_free_days: float = Field(default=30, ge=0)

    def get_path_keys(self) -> tuple[str, ...]:
        return ("path",)


class ShadowSettings(Schema):
    model: str = Field(min_length=1)
    niceness: int = Field(default=MAX_NICENESS, ge=6, le=MAX_NICENESS)  # workers have 5


class RecordingSettings(Schema):
    folder: str
    pieces: Literal["all", "sample", "doubtful"] = "doubtful"
    sample_every: int = Field(default=100, ge=1)
    keep_free_mb: float = Field(default=1024, ge=0)

    def get_path_keys(self) -> tuple[str, ...]:
        return ("folder",)


class MonitorSettings(Schema):
    host: str = "127.0.0.1"
    port: int = Field(default=9464, ge=0, le=65535)
    window_pieces: int = Field(default=200, ge=10, le=100_000)
    lamp_drift: float = Field(default=0.15, gt=0, lt=1)
    grade_shift: float = Field(default=0.25, gt=0, le=1)
