"""The check of weak proposals, compared with NumPy."""

import numpy as np
import pytest

from gradeline_stages.core.segmenter_layout import CENTER, FIRST_CLASS, MASK
from gradeline_stages.kernels import windows


@pytest.mark.parametrize("seed", range(4))
def test_the_core_of_a_window_bounds_its_proposed_blocks(seed):
    logits = np.random.default_rng(seed).normal(size=(30, 40)).astype(np.float32)
    for window in windows.find_proposal_windows(logits, 2.0, 1):
        left, top, right, bottom = window
        blocks = logits[top:bottom, left:right]
        y, x = np.nonzero(blocks >= 2)
        expected_core = (left + x.min(), top + y.min(), left + x.max() + 1, top + y.max() + 1)
        assert windows.measure_window_core(logits, 2.0, window) == (blocks.max(), expected_core)


@pytest.mark.parametrize("channel", range(FIRST_CLASS + 1))
@pytest.mark.parametrize("logit", [0.5, 1, 2])
def test_only_center_and_mask_logits_at_their_limits_are_a_response(channel, logit):
    cells = np.zeros((3, 4, FIRST_CLASS + 1), np.float32)
    cells[-1, -1, channel] = logit
    expected = cells[..., CENTER].max() >= 1 or cells[..., MASK].max() >= 2
    assert windows.has_segmenter_response(cells, 1.0, 2.0) == expected
