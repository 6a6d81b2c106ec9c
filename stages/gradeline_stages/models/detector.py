"""The wood defect detector: its three networks, SOMs and region classifiers."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import msgspec
import numpy as np

from gradeline_stages.classifiers.inference.array_layout import add_key_prefix, select_by_prefix
from gradeline_stages.classifiers.inference.mlp import Mlp
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import SOUND, Point
from gradeline_stages.features.novelty import NoveltyMaps
from gradeline_stages.features.regions import RegionFeatureExtractor
from gradeline_stages.features.som import MultilayerSom
from gradeline_stages.kernels.segmenter_output import SHAPE_FEATURE_COUNT
from gradeline_stages.models.base import Model
from gradeline_stages.models.directory import (
    MANIFEST_FILE,
    compute_version,
    read_files,
    write_files,
)
from gradeline_stages.models.onnx_runtime import ProposalSession, SegmenterSession
from gradeline_stages.models.patch_network import PatchSession

if TYPE_CHECKING:
    from gradeline_stages.classifiers.inference.classifier import PortableClassifier

FORMAT_VERSION = 3
# The format version that added each key. An older model's digest does not cover it.
KEY_VERSIONS = {
    "scout_logit": 2,
    "fills_frame": 2,
    "classifier": 2,
    "net_classes": 2,
    "has_patch_network": 3,
}
# After the logits of the classes and of sound wood, the MLP gives how far to move each side of
# the box, as a fraction of its size, and the log of the error that then remains in that size.
BOX_OUTPUTS = 5
MLP = "mlp"
SHIPPED_MODEL = Path(__file__).with_name("softwood")
SEGMENTER_FILE = "segmenter.onnx"
PROPOSAL_NETWORK_FILE = "scout.onnx"
PATCH_NETWORK_FILE = "patch.onnx"
WEIGHTS_FILE = "weights.npz"
CLASSIFIER_PREFIX = "classifier:"  # in arrays.npz, followed by NAME:KEY


class DetectorManifest(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format_version: int = FORMAT_VERSION
    name: str
    classes: list[str]
    streak_classes: list[str]  # long along the grain, and so traced from the mask too
    longest_mm: float  # of the training defects
    finest_mm_per_px: Point
    coarsest_mm_per_px: float
    threshold: float = 0.5  # the confidence from which a region is a defect
    scout_logit: float | None = None  # proposal threshold of a block; None segments all blocks
    fills_frame: bool = False  # whether its images show only the material, and no belt
    classifier: str = MLP  # the region classifier, unless the config overrides it
    net_classes: list[str] | None = None  # the segmenter's, where the rest was refitted for others
    has_patch_network: bool = False
    sha256: dict[str, str] = {}  # of the other files
    card: dict[str, object] = {}  # training data, options and metrics

    @property
    def evidence_classes(self) -> list[str]:
        return self.net_classes or self.classes

    @property
    def patch_classes(self) -> list[str]:
        """The patch network's outputs, or nothing if the model has none."""
        return [*self.evidence_classes, SOUND] if self.has_patch_network else []


class DetectorColumns(NamedTuple):
    """Indices into a row of detector features, or of the MLP's inputs, counted from its end."""

    patch_logs: np.ndarray  # the log-probabilities of `patch_classes`
    shape: np.ndarray  # see `compute_detector_features`
    probabilities: np.ndarray  # the segmenter's, of `evidence_classes`
    logs: np.ndarray  # of those probabilities

    def count_columns(self) -> int:
        return sum(map(len, self))


def locate_detector_columns(manifest: DetectorManifest) -> DetectorColumns:
    """Return the layout of the detector features of the model of `manifest`."""
    class_count = len(manifest.evidence_classes)
    counts = [len(manifest.patch_classes), SHAPE_FEATURE_COUNT, class_count, class_count]
    return DetectorColumns(*np.split(np.arange(-sum(counts), 0), np.cumsum(counts[:-1])))


@dataclass(frozen=True)
class Networks:
    """The int8 ONNX graphs, by file name. Older formats lack the last two properties."""

    files: dict[str, bytes]

    @cached_property
    def segmenter(self) -> SegmenterSession:
        return SegmenterSession(self.files[SEGMENTER_FILE])

    @cached_property
    def proposal_network(self) -> ProposalSession | None:
        return (
            ProposalSession(self.files[PROPOSAL_NETWORK_FILE])
            if PROPOSAL_NETWORK_FILE in self.files
            else None
        )

    @cached_property
    def patch_network(self) -> PatchSession | None:
        graph = self.files.get(PATCH_NETWORK_FILE)
        return PatchSession(graph) if graph else None


@dataclass
class DetectorModel(Model):
    manifest_class = DetectorManifest
    format_version = FORMAT_VERSION
    required_networks = (SEGMENTER_FILE,)
    optional_networks = (PROPOSAL_NETWORK_FILE, PATCH_NETWORK_FILE)

    manifest: DetectorManifest
    networks: Networks
    feature_extractor: RegionFeatureExtractor
    novelty: NoveltyMaps
    mlp: Mlp
    classifiers: dict[str, PortableClassifier] = field(default_factory=dict)  # beside the MLP

    @cached_property
    def version(self) -> str:
        format_version = self.manifest.format_version
        newer_keys = tuple(key for key, added in KEY_VERSIONS.items() if added > format_version)
        return compute_version(self.manifest, newer_keys)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            **add_key_prefix("shape_", self.feature_extractor.shape_som.to_arrays()),
            **add_key_prefix("colour_", self.feature_extractor.color_som.to_arrays()),
            **add_key_prefix("novelty_", self.novelty.to_arrays()),
            **self.mlp.to_arrays(),
        }
        for name, classifier in self.classifiers.items():
            arrays |= add_key_prefix(f"{CLASSIFIER_PREFIX}{name}:", classifier.to_arrays())
        return arrays

    def get_network_files(self) -> dict[str, bytes]:
        return self.networks.files

    @classmethod
    def from_arrays(
        cls, manifest: DetectorManifest, arrays: dict[str, np.ndarray], networks: dict[str, bytes]
    ) -> Self:
        mlp = Mlp.from_arrays(arrays)
        class_count = len(mlp.biases[-1]) - 1 - BOX_OUTPUTS
        if class_count != len(manifest.classes):
            raise ValueError(
                f"{MANIFEST_FILE} has {len(manifest.classes)} classes, and the MLP {class_count}"
            )
        if manifest.has_patch_network != (PATCH_NETWORK_FILE in networks):
            raise ValueError(f"has_patch_network in {MANIFEST_FILE} contradicts its list of files")
        soms = (
            MultilayerSom.from_arrays(select_by_prefix(arrays, prefix))
            for prefix in ("shape_", "colour_")
        )
        return cls(
            manifest,
            Networks(networks),
            RegionFeatureExtractor(*soms),
            NoveltyMaps.from_arrays(select_by_prefix(arrays, "novelty_")),
            mlp,
            _load_classifiers(select_by_prefix(arrays, CLASSIFIER_PREFIX)),
        )

    def save(self, directory: Path, weights: bytes | None = None) -> None:
        """Write the model to `directory`, with any unquantized `weights` for fine-tuning."""
        write_files(directory, ({WEIGHTS_FILE: weights} if weights else {}) | self.to_files())


def read_weights(directory: Path) -> bytes:
    """Return the unquantized weights in `directory`. Raises UsageError if there are none."""
    if not (directory / WEIGHTS_FILE).exists():
        raise UsageError(
            f"model: {directory} has no {WEIGHTS_FILE}, so its segmenter cannot be trained "
            "further; its SOMs and MLP can be refitted"
        )
    return read_files(directory, WEIGHTS_FILE)[WEIGHTS_FILE]


def _load_classifiers(arrays: dict[str, np.ndarray]) -> dict[str, PortableClassifier]:
    if not arrays:
        return {}
    # Imported on demand, as it loads kernels that the MLP does not need.
    from gradeline_stages.classifiers.inference.classifier import PortableClassifier

    return {
        name: PortableClassifier.from_arrays(select_by_prefix(arrays, f"{name}:"))
        for name in sorted({key.partition(":")[0] for key in arrays})
    }
