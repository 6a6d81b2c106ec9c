"""The segmenter's training targets, from labels and from teachers, and its loss functions."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

from gradeline_stages.core import segmenter_layout
from gradeline_stages.training.segmenter.crop_sampler import Batch

CENTER_STD_RATIO = 0.14  # of the center heatmap's Gaussian to the box's side
MIN_CENTER_STD_PX = 2.0
MIN_CELL_WEIGHT = 0.05
LABEL_SMOOTHING = 0.02
TEACHER_WEIGHT = 0.8  # the labels have the remainder
PROPOSAL_POSITIVE_WEIGHT = 6.0  # a false negative loses a defect; a false positive only costs time


class Targets(NamedTuple):
    """Maps of shape (N, rows, columns) or (N, rows, columns, channels), with one entry per cell."""

    center: torch.Tensor  # heatmap, from 0 to 1
    distances: torch.Tensor  # 4 channels: pixels to the box's left, top, right and bottom
    box_weight: torch.Tensor  # sums to about 1 over a defect, whatever its size
    probabilities: torch.Tensor  # one channel for each class
    class_weight: torch.Tensor
    mask: torch.Tensor  # 4 channels: the cell's quarters, in row-major order


def build_targets(batch: Batch, class_count: int) -> Targets:
    """Convert a batch's boxes, labels and masks to per-cell targets."""
    half_resolution = functional.avg_pool2d(batch.masks[:, None], 2)
    mask = functional.pixel_unshuffle(half_resolution, 2).permute(0, 2, 3, 1)
    ys, xs = (
        (torch.arange(n, device=mask.device) + 0.5) * segmenter_layout.CELL_PX
        for n in mask.shape[1:3]
    )
    ys = ys[:, None]
    # Per-box maps have the shape (crop, box, row, column).
    left, top, right, bottom = batch.boxes[..., None, None].unbind(2)
    is_valid = (batch.labels >= 0)[..., None, None]
    heatmaps = _compute_gaussian(xs, left, right) * is_valid * _compute_gaussian(ys, top, bottom)
    center, box_indices = heatmaps.max(1)
    corners = _gather_by_cell(batch.boxes, box_indices)
    points = torch.stack(torch.broadcast_tensors(xs, ys), -1)
    distances = torch.cat([points - corners[..., :2], corners[..., 2:] - points], -1)
    is_assigned = center > MIN_CELL_WEIGHT
    distances = torch.where(is_assigned[..., None], distances, 1)
    box_weight = center * is_assigned / _gather_by_cell(heatmaps.sum((2, 3)) + 1e-6, box_indices)

    is_inside = (xs > left - 2) & (xs < right + 2) & is_valid & ((ys > top - 2) & (ys < bottom + 2))
    weights = (heatmaps + mask.mean(-1)[:, None]) * (is_inside | (heatmaps > MIN_CELL_WEIGHT))
    # Where boxes overlap, the smallest has the highest rank and gives the class.
    ranks = torch.arange(1, weights.shape[1] + 1, device=mask.device)[:, None, None]
    top_ranks, class_box_indices = ((weights > MIN_CELL_WEIGHT) * ranks).max(1)
    weights = weights / (weights.sum((2, 3), keepdim=True) + 1e-6)
    class_weight = weights.gather(1, class_box_indices[:, None])[:, 0] * (top_ranks > 0)
    labels = _gather_by_cell(batch.labels, class_box_indices)
    one_hot = labels[..., None] == torch.arange(class_count, device=mask.device)
    probabilities = one_hot * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / class_count
    return Targets(center, distances, box_weight, probabilities, class_weight, mask)


def _gather_by_cell(box_values: torch.Tensor, box_indices: torch.Tensor) -> torch.Tensor:
    crop_indices = torch.arange(len(box_values), device=box_values.device)
    return box_values[crop_indices[:, None, None], box_indices]


def _compute_gaussian(
    positions: torch.Tensor, low: torch.Tensor, high: torch.Tensor
) -> torch.Tensor:
    std = (CENTER_STD_RATIO * (high - low)).clamp(min=MIN_CENTER_STD_PX)
    gaussian = (-0.5 * ((positions - (low + high) / 2) / std).square()).exp()
    return gaussian / gaussian.amax((2, 3), keepdim=True)


def distill_targets(labeled: Targets, teacher_outputs: Sequence[torch.Tensor]) -> Targets:
    """Blend label targets with the mean of the teachers' cell maps, which is less noisy."""
    outputs = torch.stack(list(teacher_outputs))
    centers = outputs[..., segmenter_layout.CENTER].sigmoid()
    center = centers.mean(0)
    mask = outputs[..., segmenter_layout.MASK].sigmoid().mean(0)
    probabilities = outputs[..., segmenter_layout.FIRST_CLASS :].softmax(-1).mean(0)
    # A teacher's box is meaningful only where that teacher detects a defect.
    votes = centers[..., None] + 1e-3
    distances = (_decode_distances(outputs) * votes).sum(0) / votes.sum(0)

    def blend(label: torch.Tensor, teacher: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return torch.where(weight[..., None] > 0, label.lerp(teacher, TEACHER_WEIGHT), teacher)

    # Detections that have no label still supervise the box and class outputs.
    unlabeled_weight = 0.05 * center * (center > 0.1)
    unlabeled_class_weight = unlabeled_weight + 0.01 * mask.mean(-1)
    return Targets(
        labeled.center.lerp(center, TEACHER_WEIGHT),
        blend(labeled.distances, distances, labeled.box_weight),
        torch.where(labeled.box_weight > 0, labeled.box_weight, unlabeled_weight),
        blend(labeled.probabilities, probabilities, labeled.class_weight),
        torch.where(labeled.class_weight > 0, labeled.class_weight, unlabeled_class_weight),
        labeled.mask.lerp(mask, TEACHER_WEIGHT),
    )


def flip_targets(targets: Targets, dimension: int) -> Targets:
    """Return the targets of images flipped along `dimension`: 1 for rows, 2 for columns."""
    flipped = Targets(*(tensor.flip(dimension) for tensor in targets))
    left, top, right, bottom = flipped.distances.unbind(-1)
    sides = (left, bottom, right, top) if dimension == 1 else (right, top, left, bottom)
    mask = flipped.mask.unflatten(-1, (2, 2)).flip(dimension - 3).flatten(-2)
    return flipped._replace(distances=torch.stack(sides, -1), mask=mask)


def compute_losses(output: torch.Tensor, targets: Targets) -> dict[str, torch.Tensor]:
    """Return the weighted loss terms of a cell map, by name.

    They are quality focal loss on centers, generalized IoU on boxes, cross-entropy on classes,
    and cross-entropy plus Dice loss on masks.
    """
    center, distances, box_weight, probabilities, class_weight, mask = targets
    # The normalizer depends on the area alone, so a batch with few defects gets no extra weight.
    expected_defect_count = 1.5 * center.numel() / 1024
    logits = output[..., segmenter_layout.CENTER]
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, center, reduction="none")
    # Without it, the many cells of a large defect would dominate those of a small one.
    size_weight = (8 * box_weight / center.clamp(min=0.05)).clamp(0.3, 1)
    focal_loss = cross_entropy * (logits.sigmoid() - center).square()
    focal_loss = focal_loss * torch.where(box_weight > 0, size_weight, 1)

    box_loss = 1 - _compute_generalized_iou(_decode_distances(output), distances)
    class_loss = -(output[..., segmenter_layout.FIRST_CLASS :].log_softmax(-1) * probabilities).sum(
        -1
    )

    mask_logits = output[..., segmenter_layout.MASK].contiguous()
    predicted_mask = mask_logits.sigmoid()
    intersection = (predicted_mask * mask).sum((1, 2, 3))
    dice_loss = 1 - (2 * intersection + 10) / ((predicted_mask + mask).sum((1, 2, 3)) + 10)
    mask_cross_entropy = functional.binary_cross_entropy_with_logits(mask_logits, mask)
    return {
        "center": focal_loss.sum() / expected_defect_count,
        "box": 2.5 * (box_loss * box_weight).sum() / expected_defect_count,
        "class": 1.2 * (class_loss * class_weight).sum() / expected_defect_count,
        "mask": 8 * mask_cross_entropy + dice_loss.mean(),
    }


def compute_proposal_loss(
    logits: torch.Tensor, segmenter_output: torch.Tensor, targets: Targets
) -> torch.Tensor:
    """Return the weighted cross-entropy of the proposal network's (N, rows, columns) `logits`.

    A block is positive if it holds part of a defect, according to the mean of `targets` and the
    segmenter's own cell map.
    """
    center = targets.center.lerp(segmenter_output[..., segmenter_layout.CENTER].sigmoid(), 0.5)
    mask = targets.mask.lerp(segmenter_output[..., segmenter_layout.MASK].sigmoid(), 0.5)
    foreground = torch.maximum(center, mask.amax(-1))
    target = functional.max_pool2d(
        foreground[:, None], segmenter_layout.BLOCK_PX // segmenter_layout.CELL_PX
    )[:, 0]
    target = (2.5 * target - 0.25).clamp(0, 1)
    weight = 1 + (PROPOSAL_POSITIVE_WEIGHT - 1) * target
    return functional.binary_cross_entropy_with_logits(logits, target, weight)


def _decode_distances(output: torch.Tensor) -> torch.Tensor:
    return (
        segmenter_layout.BOX_UNIT_PX
        * (output[..., segmenter_layout.BOX] * segmenter_layout.BOX_GAIN).clamp(-5, 5).exp()
    )


def _compute_generalized_iou(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Both boxes are given as (..., 4) distances from the same points."""

    def compute_area(distances: torch.Tensor) -> torch.Tensor:
        sides = (distances[..., :2] + distances[..., 2:]).clamp(min=0)
        return sides[..., 0] * sides[..., 1]

    intersection = compute_area(torch.minimum(first, second))
    hull = compute_area(torch.maximum(first, second))
    union = compute_area(first) + compute_area(second) - intersection
    return intersection / union - (hull - union) / hull
