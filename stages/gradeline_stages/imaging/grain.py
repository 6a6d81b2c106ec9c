"""Estimate the direction of the grain."""

from gradeline_stages.core.piece import Canvas
from gradeline_stages.kernels.edges import sum_lagged_differences

LAG_MM = 1.4
SAMPLE_SIDE = 32
MAX_DIFFERENCE = 16  # in gray levels, so that defects and the belt count little


def measure_cross_grain(canvas: Canvas) -> float:
    """Return the contrast along `canvas` over that across it, at a lag of `LAG_MM`.

    Grain that runs down the canvas gives less than 1, and grain that runs across it more.
    """
    lag_x, lag_y = (max(round(LAG_MM / mm), 1) for mm in canvas.mm_per_px)
    along_sum, across_sum = sum_lagged_differences(
        canvas.pixels, lag_x, lag_y, SAMPLE_SIDE, MAX_DIFFERENCE
    )
    return (along_sum + SAMPLE_SIDE**2) / (across_sum + SAMPLE_SIDE**2)
