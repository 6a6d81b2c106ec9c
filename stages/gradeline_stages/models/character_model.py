"""The character committee: a LeNet, and an MLP on Gabor and SOM features."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase, digits
from typing import Any, Self

import numpy as np

from gradeline_stages.classifiers.inference.array_layout import add_key_prefix, select_by_prefix
from gradeline_stages.classifiers.inference.mlp import Mlp
from gradeline_stages.features.glyphs import extract_glyph_features
from gradeline_stages.features.som import MultilayerSom
from gradeline_stages.models.base import Model
from gradeline_stages.models.character_manifest import (
    FORMAT_VERSION,
    SHIPPED_CHARACTERS,
    CharacterManifest,
)
from gradeline_stages.models.onnx_runtime import open_session

NETWORK_FILE = "lenet.onnx"
BATCH_SIZE = 16  # glyphs through the net at once, so that the work stays in the cache

# Beside the characters: part of one, two that touch, one crossed out or overwritten, and any
# other sign.
CLASSES = (*digits, *ascii_uppercase, "+", "part", "pair", "scribble", "other")


@dataclass
class CharacterModel(Model):
    manifest_class = CharacterManifest
    format_version = FORMAT_VERSION
    required_networks = (NETWORK_FILE,)

    manifest: CharacterManifest
    network: bytes
    som: MultilayerSom
    mlp: Mlp

    @cached_property
    def _session(self) -> Any:
        return open_session(self.network)

    def compute_member_logits(self, glyphs: np.ndarray) -> np.ndarray:
        """Return (2, n, classes) logits, LeNet then MLP, of (n, 32, 32) normalized `glyphs`."""
        logits = np.empty((2, len(glyphs), len(CLASSES)), np.float32)
        for start in range(0, len(glyphs), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            pixels = glyphs[rows, None] * np.float32(1 / 255)
            logits[0, rows] = self._session.run(None, {"pixels": pixels})[0]
            logits[1, rows] = self.mlp.compute_outputs(
                extract_glyph_features(glyphs[rows], self.som)
            )
        return logits

    def combine_logits(self, member_logits: np.ndarray) -> np.ndarray:
        """Return (n, classes) unnormalized log likelihoods from (2, n, classes) `member_logits`."""
        lenet_logits, mlp_logits = np.array(self.manifest.votes)[:, None, None] * member_logits
        return lenet_logits + mlp_logits + self.manifest.offsets

    def compute_logits(self, glyphs: np.ndarray) -> np.ndarray:
        """Return (n, classes) unnormalized log likelihoods of (n, 32, 32) `glyphs`."""
        return self.combine_logits(self.compute_member_logits(glyphs))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return add_key_prefix("som_", self.som.to_arrays()) | self.mlp.to_arrays()

    def get_network_files(self) -> dict[str, bytes]:
        return {NETWORK_FILE: self.network}

    @classmethod
    def from_arrays(
        cls, manifest: CharacterManifest, arrays: dict[str, np.ndarray], networks: dict[str, bytes]
    ) -> Self:
        som = MultilayerSom.from_arrays(select_by_prefix(arrays, "som_"))
        return cls(manifest, networks[NETWORK_FILE], som, Mlp.from_arrays(arrays))

    @classmethod
    def load(cls, directory: Path = SHIPPED_CHARACTERS) -> Self:
        """Load the model in `directory`: by default, the shipped one."""
        return super().load(directory)
