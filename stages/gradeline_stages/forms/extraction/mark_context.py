"""The input of the mark model's second network: a cell among the others of its page.

A scribble among crosses is a cancellation, while the same ink among hatched bubbles is an answer.
A pale fill is an erasure beside a dark one, and an answer where all are pale.
"""

import numpy as np

from gradeline_stages.forms.extraction.mark_features import (
    APPEARANCE_COLUMNS,
    MEAN_DARKNESS_COLUMN,
    PEAK_DARKNESS_COLUMN,
)
from gradeline_stages.models.mark_model import Appearance

_MIN_PROBABILITY = 1e-6
_MIN_DARKNESS = 0.02
_MAX_COUNT = 3  # more marks of one appearance say no more about a writer's habits
# A page with more marks is scaled down to this count, so that a habit is a rate: three scribbles
# among 200 crosses are not one.
_MAX_PAGE_MARK_COUNT = 24
_ANSWER_APPEARANCES = [Appearance.STROKE, Appearance.FILL]


def compute_context_features(features: np.ndarray, question_ids: np.ndarray) -> np.ndarray:
    """Describe each cell, the other cells of its question, and those of its page.

    Parameters
    ----------
    features : (N, columns) ndarray
        From `MarkFeatureExtractor`, for all cells of a page that may have ink.
    question_ids : (N,) ndarray of int
        Equal for the options of one question.

    Returns
    -------
    (N, context features) ndarray of float32
    """
    probabilities = features[:, APPEARANCE_COLUMNS]
    darkness = features[:, [MEAN_DARKNESS_COLUMN, PEAK_DARKNESS_COLUMN]]
    log_darkness = np.log(np.maximum(darkness, 0) + _MIN_DARKNESS)
    # Each cell's contribution: its appearance, then its darkness as a stroke and as a fill.
    weights = probabilities[:, _ANSWER_APPEARANCES].repeat(2, axis=1)
    cell_darkness = np.tile(log_darkness, 2)
    terms = np.hstack([probabilities[:, 1:], weights, weights * cell_darkness])
    question_totals = np.zeros((question_ids.max(initial=0) + 1, terms.shape[1]))
    np.add.at(question_totals, question_ids, terms)
    columns = [probabilities, np.log(probabilities + _MIN_PROBABILITY) / 5, log_darkness + 1]
    page_scale = _MAX_PAGE_MARK_COUNT / max(probabilities[:, 1:].sum(), _MAX_PAGE_MARK_COUNT)
    for others in (question_totals[question_ids] - terms, (terms.sum(axis=0) - terms) * page_scale):
        counts, total_weights, total_darkness = np.hsplit(others, [-8, -4])
        columns += [
            np.minimum(counts, _MAX_COUNT) / 2,
            counts / (counts.sum(axis=1, keepdims=True) + 1),
            # The log ratio to the others' darkness, shrunk to 0 where there are none.
            (cell_darkness * total_weights - total_darkness) / (total_weights + 0.2),
        ]
    return np.hstack(columns).astype(np.float32)


def find_inked_cells(features: np.ndarray) -> np.ndarray:
    """Return the indices of the rows of `features` that are not known to be without ink."""
    return np.flatnonzero(features[:, Appearance.NOTHING] < 1)
