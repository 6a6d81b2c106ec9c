"""Inputs and labels of both networks, from simulated sheets."""

import numpy as np

from gradeline_stages.forms.extraction.mark_context import (
    compute_context_features,
    find_inked_cells,
)
from gradeline_stages.models.mark_model import Appearance, MarkModel
from gradeline_stages.synthetic.marks.samples import generate_copies

# Fractions of the copies with frequent corrections. The context network's sets the prior.
_APPEARANCE_CORRECTION_RATE = 0.7
_CONTEXT_CORRECTION_RATE = 0.12
_PEER_PROBABILITY = 0.65
_UNINKED_KEEP_PROBABILITY = 0.2
_EMPTY_KEEP_PROBABILITY = 0.6
_FILL_KEEP_PROBABILITY = 0.45


def generate_windows(rng: np.random.Generator, copy_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, channels, pixels) uint8 inputs of the appearance network, and (N,) labels."""
    inputs, labels = [], []
    for copy, extractor, page in generate_copies(rng, copy_count, _APPEARANCE_CORRECTION_RATE):
        appearances = copy.appearances.ravel()
        is_empty = appearances == Appearance.NOTHING
        scan = extractor.sample_scan(page)
        peers = extractor.select_peers(scan)
        is_unmarked = (is_empty[peers].mean(axis=1) > 0.5) & (rng.random() < _PEER_PROBABILITY)
        windows, may_have_ink = extractor.compare_with_peers(scan, peers, is_unmarked)
        rates = np.where(may_have_ink, _EMPTY_KEEP_PROBABILITY, _UNINKED_KEEP_PROBABILITY)
        rates[~is_empty] = 1
        rates[appearances == Appearance.FILL] = _FILL_KEEP_PROBABILITY
        is_kept = rng.random(len(rates)) < rates
        inputs.append(windows[is_kept])
        labels.append(appearances[is_kept])
    return np.concatenate(inputs), np.concatenate(labels)


def generate_contexts(
    rng: np.random.Generator, copy_count: int, model: MarkModel
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, features) inputs of the context network, and the (N,) class of each."""
    inputs, labels = [], []
    for copy, extractor, page in generate_copies(rng, copy_count, _CONTEXT_CORRECTION_RATE):
        features = extractor.extract_features(page, model)
        indices = find_inked_cells(features)
        question_ids = indices // copy.mark_classes.shape[1]
        inputs.append(compute_context_features(features[indices], question_ids))
        labels.append(copy.mark_classes.ravel()[indices])
    return np.concatenate(inputs), np.concatenate(labels)
