"""The forward algorithm of connectionist temporal classification (CTC)."""

from collections.abc import Sequence

import numpy as np


def compute_likelihoods(
    probabilities: np.ndarray, sequences: Sequence[Sequence[int]]
) -> np.ndarray:
    """Return the probability of each label sequence, summed over all of its alignments.

    Parameters
    ----------
    probabilities : (frames, labels) ndarray
        Label 0 is the blank.
    sequences : N sequences of labels, without blanks

    Returns
    -------
    likelihoods : (N,) ndarray
    """
    lengths = np.array([len(sequence) for sequence in sequences])
    states = np.zeros((len(sequences), 2 * lengths.max() + 1), int)
    for row, sequence in zip(states, sequences, strict=True):
        row[1 : 2 * len(sequence) : 2] = sequence
    may_skip = states[:, 2:] != states[:, :-2]
    forward = np.zeros(states.shape)
    forward[:, 0] = 1
    for frame in probabilities:
        incoming = forward.copy()
        incoming[:, 1:] += forward[:, :-1]
        incoming[:, 2:] += forward[:, :-2] * may_skip
        forward = incoming * frame[states]
    rows = np.arange(len(sequences))
    return forward[rows, 2 * lengths] + (lengths > 0) * forward[rows, 2 * lengths - 1]
