"""Beam search over a segmentation lattice.

The forward algorithm sums each string's probability over all segmentations; the Viterbi algorithm
tracks the best single segmentation.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from gradeline_stages.characters.hypotheses import (
    UNKNOWN,
    Hypothesis,
    Position,
    extend_hypotheses,
    normalize_hypotheses,
    prune_hypotheses,
    sum_probabilities,
)

INNER_MARK_ODDS = 0.02


class Segment(NamedTuple):
    """A lattice edge: fragments `start` to `end` (exclusive), taken as one character."""

    start: int
    end: int
    hypotheses: Position  # unnormalized, so that they are comparable across segmentations


class _Prefix(NamedTuple):
    """The decoder's state at a lattice node. Weights are logarithms, to prevent underflow."""

    strings: list[Hypothesis]
    log_weight: float
    best_path: list[Position]
    log_best_weight: float


def _penalize_inner_marks(segment: Segment, separators: list[list[Position]]) -> Segment:
    """Weight `segment` by the probability that the punctuation candidates within it are noise."""
    inner_marks = (
        position
        for positions in separators[segment.start + 1 : segment.end]
        for position in positions
    )
    noise_probability = math.prod(dict(position).get("", 0.0) for position in inner_marks)
    hypotheses = [
        (text, probability * noise_probability) for text, probability in segment.hypotheses
    ]
    unknown = (
        UNKNOWN,
        sum_probabilities(segment.hypotheses) * (1 - noise_probability) * INNER_MARK_ODDS,
    )
    return segment._replace(hypotheses=prune_hypotheses([*hypotheses, unknown]))


def _extend_prefixes(transitions: list[tuple[_Prefix, Position]]) -> _Prefix:
    """Compute a node's state from its incoming (prefix, next character) transitions."""
    max_log_weight = max(prefix.log_weight for prefix, _ in transitions)
    strings = []
    total = 0.0
    for prefix, hypotheses in transitions:
        relative_weight = math.exp(prefix.log_weight - max_log_weight)
        strings += [
            (text, probability * relative_weight)
            for text, probability in extend_hypotheses(prefix.strings, hypotheses)
        ]
        total += relative_weight * sum_probabilities(hypotheses)
    log_path_weights = [
        prefix.log_best_weight + math.log(hypotheses[0].probability)
        for prefix, hypotheses in transitions
    ]
    prefix, hypotheses = transitions[log_path_weights.index(max(log_path_weights))]
    path = [*prefix.best_path, normalize_hypotheses(hypotheses)]
    return _Prefix(
        normalize_hypotheses(prune_hypotheses(strings), total),
        max_log_weight + math.log(total),
        path,
        max(log_path_weights),
    )


def decode_lattice(
    segments: list[Segment], separators: list[list[Position]]
) -> tuple[list[Position], list[Hypothesis]]:
    """Decode a lattice over N fragments.

    Parameters
    ----------
    segments : list of Segment
        The edges. At least one must end at each node from 1 to N.
    separators : list of list of Position
        N + 1 lists: the punctuation and spaces before each fragment, and after the last.

    Returns
    -------
    positions : list of Position
        Hypotheses along the best segmentation, for each character and each possible separator.
    strings : list of Hypothesis
        The most probable strings, summed over all segmentations.
    """
    segments_by_end = defaultdict(list)
    for segment in segments:
        segments_by_end[segment.end].append(_penalize_inner_marks(segment, separators))
    prefixes: list[_Prefix] = []
    for end, marks in enumerate(separators):
        transitions = [
            (prefixes[segment.start], segment.hypotheses) for segment in segments_by_end[end]
        ]
        prefix = (
            _extend_prefixes(transitions) if end else _Prefix([Hypothesis("", 1.0)], 0.0, [], 0.0)
        )
        for mark in marks:
            prefix = prefix._replace(
                strings=extend_hypotheses(prefix.strings, mark), best_path=[*prefix.best_path, mark]
            )
        prefixes.append(prefix)
    return prefixes[-1].best_path, prefixes[-1].strings
