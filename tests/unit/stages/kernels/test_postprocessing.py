"""Merging of region sections."""

import numpy as np
import pytest

from gradeline_stages.kernels import postprocessing


def test_faint_section_does_not_weaken_merged_region():
    sections = np.array([[10, 0, 14, 50], [11, 50, 16, 110], [40, 40, 50, 50]], np.float32)
    outputs = np.zeros((3, 2 + 5), np.float32)
    outputs[:, 0] = 4, -2, 0
    outputs[2, 2:6] = 0.1, 0, 0, 9  # the last offset exceeds MAX_SHIFT
    merged_boxes, probabilities, _, counts = postprocessing.merge_region_sections(
        sections, np.array([0, 0, 1]), outputs, (64, 100)
    )
    assert merged_boxes.tolist() == [[10, 0, 16, 100], [41, 40, 50, 54]]
    assert counts.tolist() == [2, 1]
    assert probabilities[:, 0] == pytest.approx([0.97, 0.5], abs=0.01)


def test_patch_outputs_give_log_probabilities_and_limited_shifts():
    boxes = np.array([[10, 20, 30, 60]], np.float32)
    outputs = np.array([[np.log(3), 0, 1, -1, 100, 0]], np.float32)
    refined_boxes, logs = postprocessing.decode_patch_outputs(outputs, boxes, 0.1, 0.05)
    assert refined_boxes[0] == pytest.approx([12, 16, 30 + 20 * postprocessing.MAX_SHIFT, 60])
    assert np.exp(logs[0]) == pytest.approx([0.8, 0.3])
