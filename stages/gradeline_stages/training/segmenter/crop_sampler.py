"""Batches of random crops, resampled and augmented on the training device."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from gradeline_stages.core import segmenter_layout
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.imaging.canvas import WOOD_LEVEL
from gradeline_stages.imaging.geometry import compute_box_areas
from gradeline_stages.training import augmentation
from gradeline_stages.training.segmenter.cuda_graph import GraphedFunction

DEFECT_CROP_PROBABILITY = 0.72  # the other crops are placed uniformly
MAX_BOXES_PER_CROP = 32  # a CUDA graph needs a fixed count; the smallest boxes are dropped


class Batch(NamedTuple):
    images: torch.Tensor  # (N, height, width, 3), normalized as the network's input
    masks: torch.Tensor  # (N, height, width), from 0 to 1
    boxes: torch.Tensor  # (N, K, 4) corners in pixels, by descending area
    labels: torch.Tensor  # (N, K) class indices; -1 pads a crop with fewer boxes


class CropSampler:
    """Samples augmented crops, mostly around defects, and oversamples the rare classes.

    All `samples` are copied to `device`. Only each batch's random parameters are computed on the
    host.
    """

    def __init__(
        self, samples: list[Sample], coarsest_mm_per_px: float, device: str = "cpu"
    ) -> None:
        self.device = device
        self._coarsest_mm_per_px = coarsest_mm_per_px
        self._sizes = np.array([sample.mask.shape[::-1] for sample in samples])
        self._mm_per_px = np.array([sample.canvas.mm_per_px for sample in samples])
        self._wood_bgr = np.array([sample.canvas.wood_bgr for sample in samples])
        self._is_gray = np.array([sample.canvas.is_gray for sample in samples])
        self._boxes = np.concatenate([sample.boxes for sample in samples])
        self._labels = np.concatenate([sample.labels for sample in samples])
        self._box_counts = np.array([len(sample.boxes) for sample in samples])
        self._box_sample_indices = np.repeat(np.arange(len(samples)), self._box_counts)
        box_weights = np.maximum(np.bincount(self._labels)[self._labels], 100) ** -0.45
        self._box_cdf = np.cumsum(box_weights / box_weights.sum())
        # All canvases in one array, each padded by a pixel of clear wood. An int32 holds a pixel's
        # three channels and its mask value.
        lengths = (self._sizes + 2).prod(1)
        self._offsets = np.cumsum(lengths) - lengths
        packed = np.full(lengths.sum(), WOOD_LEVEL * 0x010101, "<i4")
        for sample, offset, length in zip(samples, self._offsets, lengths, strict=True):
            padded = packed[offset : offset + length].view(np.uint8)
            interior = padded.reshape(len(sample.mask) + 2, -1, 4)[1:-1, 1:-1]
            interior[..., :3] = sample.canvas.pixels
            interior[..., 3] = sample.mask
        self._packed_pixels = torch.from_numpy(packed).to(device)
        self._render = GraphedFunction(self._render_crops)

    def sample_batch(self, rng: np.random.Generator, size: tuple[int, int], count: int) -> Batch:
        """Return `count` crops of `size`, which is (width, height) in pixels."""
        box_indices = np.searchsorted(self._box_cdf[:-1], rng.random(count))
        is_on_defect = rng.random(count) < DEFECT_CROP_PROBABILITY
        uniform_indices = rng.integers(len(self._sizes), size=count)
        indices = np.where(is_on_defect, self._box_sample_indices[box_indices], uniform_indices)
        sizes = self._sizes[indices]
        box_centers = self._boxes[box_indices].reshape(-1, 2, 2).mean(1)
        centers = np.where(is_on_defect[:, None], box_centers, rng.random((count, 2)) * sizes)
        scales = augmentation.sample_scale_factors(
            rng, self._mm_per_px[indices], self._coarsest_mm_per_px
        )
        half_extents = np.array(size) / np.abs(scales) / 2
        centers += rng.uniform(-0.75, 0.75, (count, 2)) * half_extents
        # A crop may extend 6 pixels beyond the canvas, as a real canvas's padding does.
        low, high = half_extents - 6, sizes - half_extents + 6
        centers = np.clip(centers, np.minimum(low, high), np.maximum(low, high))
        shifts = np.round(np.array(size) / 2 - centers * scales)
        xs, ys = (
            (np.arange(length) + 0.5 - shifts[:, [axis]]) / scales[:, [axis]] + 0.5
            for axis, length in enumerate(size)
        )
        photometric = augmentation.sample_photometric_parameters(
            rng, self._wood_bgr[indices], self._is_gray[indices]
        )
        parameters = (
            xs.clip(0, sizes[:, :1] + 0.99),
            ys.clip(0, sizes[:, 1:] + 0.99),
            self._offsets[indices, None],
            sizes[:, :1] + 2,
            *photometric[:-1],
        )
        images, masks = self._render(*map(self._to_device, parameters))
        boxes, labels = self._transform_boxes(indices, scales, shifts, size)
        return Batch(images, masks, self._to_device(boxes), self._to_device(labels))

    def _to_device(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array)
        if self.device == "cpu":
            return tensor
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def _render_crops(
        self,
        xs: torch.Tensor,
        ys: torch.Tensor,
        offsets: torch.Tensor,
        row_strides: torch.Tensor,
        *photometric: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return `Batch.images` and `Batch.masks`, by bilinear interpolation.

        `xs` (N, width) and `ys` (N, height) are coordinates on each padded canvas, which starts
        at `offsets` (N, 1) in the packed array and has `row_strides` (N, 1).
        """

        def gather_planes(packed: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
            channels = packed.index_select(0, indices).view(torch.uint8).view(*ys.shape, -1, 4)
            return channels.permute(0, 3, 1, 2).to(
                torch.float32, memory_format=torch.contiguous_format
            )

        def interpolate_rows(row_offsets: torch.Tensor) -> torch.Tensor:
            indices = (row_offsets[..., None] + xs.long()[:, None]).flatten()
            left = gather_planes(self._packed_pixels, indices)
            right = gather_planes(self._packed_pixels[1:], indices)
            return left.lerp_(right, xs.frac()[:, None, None])

        top_offsets = offsets + ys.long() * row_strides
        planes = interpolate_rows(top_offsets).lerp_(
            interpolate_rows(top_offsets + row_strides), ys.frac()[:, None, :, None]
        )
        return augment_pixels(planes[:, :3], *photometric), planes[:, 3] / 255

    def _transform_boxes(
        self, indices: np.ndarray, scales: np.ndarray, shifts: np.ndarray, size: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `Batch.boxes` and `Batch.labels`, without boxes that are barely visible."""
        crop_indices = np.repeat(np.arange(len(indices)), self._box_counts[indices])
        first_boxes = np.searchsorted(self._box_sample_indices, indices)
        box_indices = first_boxes[crop_indices] + _rank_within_groups(crop_indices)
        corners = self._boxes[box_indices].reshape(-1, 2, 2) * scales[crop_indices, None]
        full_boxes = np.sort(corners + shifts[crop_indices, None], axis=1).reshape(-1, 4)
        visible_boxes = full_boxes.clip(0, size * 2)
        areas = compute_box_areas(visible_boxes)
        min_sides = (visible_boxes[:, 2:] - visible_boxes[:, :2]).min(1)
        is_visible = (areas > 0.1 * compute_box_areas(full_boxes)) & (min_sides >= 1.5)
        order = np.lexsort((-areas, crop_indices))
        order = order[is_visible[order]]
        ranks = _rank_within_groups(crop_indices[order])
        slot_count = ranks.max(initial=0) + 1
        if self.device != "cpu":
            slot_count = min(self._box_counts.max(), MAX_BOXES_PER_CROP)
        order, ranks = order[ranks < slot_count], ranks[ranks < slot_count]
        labels = np.full((len(indices), slot_count), -1)
        boxes = np.zeros((*labels.shape, 4))
        boxes[crop_indices[order], ranks] = visible_boxes[order]
        labels[crop_indices[order], ranks] = self._labels[box_indices[order]]
        return boxes, labels


def augment_pixels(
    pixels: torch.Tensor,
    saturation_levels: torch.Tensor,
    gammas: torch.Tensor,
    color_matrices: torch.Tensor,
    blur_weights: torch.Tensor,
    noise_stds: torch.Tensor,
) -> torch.Tensor:
    """Apply `PhotometricParameters` to (N, 3, height, width) pixel values.

    Returns (N, height, width, 3) images, normalized as a network's input.
    """
    pixels = torch.minimum(pixels, saturation_levels[..., None, None]).div_(WOOD_LEVEL)
    pixels = pixels.pow_(gammas[..., None, None]).mul_(WOOD_LEVEL).clamp_(max=255)
    pixels = torch.baddbmm(
        color_matrices[..., 3:], color_matrices[..., :3], pixels.flatten(2)
    ).view_as(pixels)
    blurred = functional.pad(pixels, (1, 1, 1, 1), "replicate")
    for _ in range(2):  # two 2 x 2 box filters make the 3 x 3 binomial filter
        blurred = blurred[..., 1:] + blurred[..., :-1]
        blurred = blurred[..., 1:, :] + blurred[..., :-1, :]
    pixels.lerp_(blurred.div_(16), blur_weights[:, None, None, None])
    pixels += torch.randn_like(pixels[:, :1]) * noise_stds[:, None, None, None]
    images = pixels.clamp_(0, 255).round_().sub_(WOOD_LEVEL).mul_(segmenter_layout.INPUT_SCALE)
    return images.permute(0, 2, 3, 1).contiguous()


def _rank_within_groups(sorted_groups: np.ndarray) -> np.ndarray:
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)
