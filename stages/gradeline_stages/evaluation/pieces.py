"""Divide the labels of an image among the pieces that it shows."""

from dataclasses import replace

import numpy as np

from gradeline_stages.core.result import Result
from gradeline_stages.datasets.annotations import LabeledImage


def assign_labels_to_pieces(
    image: LabeledImage, results: list[Result]
) -> list[tuple[LabeledImage, Result]]:
    """Pair each of the `results` of `image` with the labels whose centers are nearest its box."""
    if len(results) == 1:
        return [(image, results[0])]
    piece_boxes = [result.placement.bbox_px for result in results if result.placement]
    corners, sizes = np.hsplit(np.array(piece_boxes), 2)
    centers = (image.boxes[:, None, :2] + image.boxes[:, None, 2:]) / 2
    owners = (np.abs(centers - corners - sizes / 2) - sizes / 2).max(2).argmin(1)
    pairs = []
    for piece_index, (result, piece_box) in enumerate(zip(results, piece_boxes, strict=True)):
        indices = np.flatnonzero(owners == piece_index).tolist()
        piece_image = replace(
            image,
            boxes=image.boxes[indices],
            labels=[image.labels[index] for index in indices],
            shapes=[image.shapes[index] for index in indices if index < len(image.shapes)],
            piece_bbox_px=piece_box,
        )
        pairs.append((piece_image, result))
    return pairs
