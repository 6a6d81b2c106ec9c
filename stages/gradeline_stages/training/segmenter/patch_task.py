"""The training task of the patch network: jittered and augmented patches of candidate regions."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from gradeline_stages.datasets.samples import Sample
from gradeline_stages.imaging.geometry import compute_box_ious
from gradeline_stages.models.detector import DetectorManifest, Networks
from gradeline_stages.models.patch_network import SHIFT_COUNT, SHIFT_GAIN, crop_patches
from gradeline_stages.training import augmentation
from gradeline_stages.training.matching import (
    MIN_OVERLAP_IOU,
    compute_soft_labels,
    match_true_boxes,
)
from gradeline_stages.training.parallel import map_chunks
from gradeline_stages.training.segmenter.crop_sampler import augment_pixels
from gradeline_stages.training.segmenter.trainer import run_network
from gradeline_stages.wood.segmentation import find_regions

BATCH_SIZE = 128
COARSE_COPY_INTERVAL = 4  # one image in so many is also used at a coarser scale
# Standard deviations of each side of a box, as fractions of its size.
CANDIDATE_JITTER_STD, TRUE_BOX_JITTER_STD = 0.05, 0.1
TRUE_BOX_WEIGHT = 0.5  # how often a true box is sampled, relative to a candidate
CLASS_BALANCE_EXPONENT, MIN_CLASS_COUNT = 0.3, 400
BOX_LOSS_WEIGHT = 4.0
LABEL_SMOOTHING = 0.01
MAX_TARGET_SHIFT = 0.5


class RegionTable(NamedTuple):
    """Candidate regions and true boxes, each with the true box that it overlaps most."""

    sample_indices: np.ndarray  # (N,)
    boxes: np.ndarray  # (N, 4)
    is_true_box: np.ndarray  # (N,)
    matched_boxes: np.ndarray  # (N, 4)
    matched_labels: np.ndarray  # (N,)
    ious: np.ndarray  # (N,)


class PatchTask:
    """A `TrainingTask` on the regions that the segmenter of `networks` finds in `samples`."""

    def __init__(
        self,
        samples: list[Sample],
        networks: Networks,
        manifest: DetectorManifest,
        device: str,
        process_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.device = device
        self._samples = samples + [
            augmentation.coarsen_sample(sample, rng, manifest.coarsest_mm_per_px)
            for sample in samples[::COARSE_COPY_INTERVAL]
        ]
        self._output_count = len(manifest.classes) + 1
        list_regions = partial(_list_regions, networks.files, manifest)
        tables = map_chunks(list_regions, self._samples, process_count)
        self._regions = RegionTable(*map(np.concatenate, zip(*tables, strict=True)))
        self._cdf = np.cumsum(_compute_sampling_probabilities(self._regions))

    def generate_batches(self, rng: np.random.Generator) -> Iterator[tuple[torch.Tensor, ...]]:
        """Yield the batches of `sample_batch` on `device`."""
        while True:
            yield tuple(tensor.to(self.device) for tensor in self.sample_batch(rng, BATCH_SIZE))

    def sample_batch(self, rng: np.random.Generator, count: int) -> tuple[torch.Tensor, ...]:
        """Return `count` patches and their targets.

        Returns
        -------
        images : (count, side, side, 3) Tensor
            Normalized as the network's input.
        probabilities : (count, classes + 1) Tensor
        shifts : (count, 4) Tensor
            From each side of the box to that of the true box, as fractions of the box's size.
        has_box_target : (count,) Tensor
        """
        rows = np.searchsorted(self._cdf[:-1], rng.random(count))
        regions = RegionTable(*(column[rows] for column in self._regions))
        canvases = [self._samples[index].canvas for index in regions.sample_indices]
        stds = np.where(regions.is_true_box, TRUE_BOX_JITTER_STD, CANDIDATE_JITTER_STD)
        boxes = regions.boxes + rng.normal(0, stds[:, None], (count, 4)) * _tile_sizes(
            regions.boxes
        )
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
        ious = compute_box_ious(boxes, regions.matched_boxes).diagonal()
        shifts = (regions.matched_boxes - boxes) / _tile_sizes(boxes)
        patches = np.concatenate(
            [
                crop_patches(canvas.pixels, box[None])
                for canvas, box in zip(canvases, boxes, strict=True)
            ]
        )
        for axis, sides in ((3, [0, 2]), (2, [1, 3])):
            flipped = np.flatnonzero(rng.random(count) < 0.5)
            patches[flipped] = np.flip(patches[flipped], axis)
            shifts[np.ix_(flipped, sides)] = -shifts[np.ix_(flipped, sides[::-1])]
        photometric = augmentation.sample_photometric_parameters(
            rng,
            np.array([canvas.wood_bgr for canvas in canvases]),
            np.array([canvas.is_gray for canvas in canvases]),
        )
        planes, *parameters = (torch.from_numpy(a).float() for a in (patches, *photometric[:-1]))
        targets = (
            compute_soft_labels(regions.matched_labels, ious, self._output_count),
            shifts.clip(-MAX_TARGET_SHIFT, MAX_TARGET_SHIFT),
            ious >= MIN_OVERLAP_IOU,
        )
        images = augment_pixels(planes, *parameters)
        return images, *(torch.from_numpy(target).float() for target in targets)

    def compute_losses(
        self, network: nn.Module, images: torch.Tensor, *targets: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        """Return the cross-entropy of the classes, and the L1 loss of the box's shifts."""
        probabilities, shifts, has_box_target = targets
        outputs = run_network(network, images)
        shift_errors = (outputs[:, -SHIFT_COUNT:] * SHIFT_GAIN - shifts).abs().sum(1)
        return {
            "class": functional.cross_entropy(
                outputs[:, :-SHIFT_COUNT], probabilities, label_smoothing=LABEL_SMOOTHING
            ),
            "box": BOX_LOSS_WEIGHT * (shift_errors * has_box_target).mean(),
        }


def _tile_sizes(boxes: np.ndarray) -> np.ndarray:
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def _list_regions(
    network_files: dict[str, bytes],
    manifest: DetectorManifest,
    start_index: int,
    samples: list[Sample],
) -> list[RegionTable]:
    """Return a table for each of `samples`, whose indices begin at `start_index`."""
    networks = Networks(network_files)
    tables = []
    for index, sample in enumerate(samples, start_index):
        candidates = find_regions(sample.canvas, networks, manifest)
        boxes = np.concatenate([candidates.boxes, sample.boxes])
        is_true_box = np.arange(len(boxes)) >= len(candidates)
        matches = match_true_boxes(sample, boxes, len(manifest.classes))
        tables.append(RegionTable(np.full(len(boxes), index), boxes, is_true_box, *matches))
    return tables


def _compute_sampling_probabilities(regions: RegionTable) -> np.ndarray:
    """Return the probability of sampling each of `regions`. Rare classes are oversampled."""
    is_defect = regions.ious >= MIN_OVERLAP_IOU
    labels = regions.matched_labels[is_defect]
    class_weights = np.maximum(np.bincount(labels), MIN_CLASS_COUNT) ** -CLASS_BALANCE_EXPONENT
    weights = np.where(regions.is_true_box, TRUE_BOX_WEIGHT, 1.0)
    weights[is_defect] *= class_weights[labels] / class_weights[labels].mean()
    return weights / weights.sum()
