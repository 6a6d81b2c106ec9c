"""A one-class model of defect-free material, for anomaly detection."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gradeline_stages.classifiers.inference.array_layout import add_key_prefix, select_by_prefix
from gradeline_stages.core.result import Point
from gradeline_stages.features.local import AnomalySom
from gradeline_stages.models.base import ArrayManifest, Model

ANOMALY_MODEL_KIND = "good_only"
ANOMALY_CLASS = "anomaly"


class AnomalyManifest(ArrayManifest, kw_only=True, tag=ANOMALY_MODEL_KIND):
    finest_mm_per_px: Point
    coarsest_mm_per_px: float
    fills_frame: bool
    limit: float  # on the distance from the map
    false_alarm_rate: float  # the expected fraction of defect-free images that exceed `limit`
    threshold: float = 0.5  # the confidence at that limit


@dataclass
class AnomalyModel(Model):
    manifest_class = AnomalyManifest

    manifest: AnomalyManifest
    som: AnomalySom
    illumination_range: np.ndarray  # (2, 3): minimum and maximum of a piece's brightness and hues

    def to_arrays(self) -> dict[str, np.ndarray]:
        return add_key_prefix("map_", self.som.to_arrays()) | {
            "lamp_range": self.illumination_range
        }

    @classmethod
    def from_arrays(
        cls, manifest: AnomalyManifest, arrays: dict[str, np.ndarray], networks: dict[str, bytes]
    ) -> Self:
        return cls(
            manifest, AnomalySom.from_arrays(select_by_prefix(arrays, "map_")), arrays["lamp_range"]
        )
