"""Build the segmentation lattice of a line of text in an open box."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradeline_stages.characters.decoder import Segment, decode_lattice
from gradeline_stages.characters.hypotheses import (
    EMPTY,
    Hypothesis,
    Position,
    prune_hypotheses,
    sum_probabilities,
)
from gradeline_stages.characters.segmentation.components import ConnectedComponent, soft_threshold
from gradeline_stages.characters.segmentation.cut_paths import cut_into_fragments
from gradeline_stages.characters.segmentation.line_metrics import MIN_FULL_HEIGHT, LineMetrics
from gradeline_stages.characters.segmentation.punctuation import PunctuationCandidate

# In line heights:
WIDE_CHARACTER_WIDTH = 1.35
MAX_CHARACTER_WIDTH = 1.7
MIN_TOUCHING_WIDTH, MAX_TOUCHING_WIDTH = 0.45, 15  # of a component that is cut
# Threshold beyond the median gap, and softness.
WRITTEN_SPACE, PRINTED_SPACE = (0.35, 0.05), (0.14, 0.015)
MIN_PRINTED_SPACING = 0.08
_DIGIT_WIDTH = 0.62
INNER_GAP_SCALE = 0.09
CLOSE_SPACING = 0.16
WIDE_SPACING = 0.35
MAX_FRAGMENTS_PER_CHARACTER = 12
CROWDED_ODDS = 0.02  # of a narrow gap in widely spaced text
DISCONNECTED_STROKE_ODDS = 0.15  # that two full-height strokes of one character do not touch
CUT_ODDS = 0.1  # that two characters touch at a cut
CLOSE_CUT_ODDS = 0.4  # the same, in closely spaced text
MIN_UNCUT_PROBABILITY = 0.97  # a component that is one character with this probability is not cut

_MIN_SOLID_FRACTION = 0.85  # of its bounding box, above which a component is not cut
_MIN_SEGMENT_ODDS = 1e-3
_MIN_SPACE_PROBABILITY = 1e-3

Classifier = Callable[[list[ConnectedComponent]], list[Position]]


class _Fragment(NamedTuple):
    ink: ConnectedComponent
    body: ConnectedComponent  # the component that it was cut from
    left: float
    right: float


def _cut_bodies(
    bodies: list[ConnectedComponent], classified: list[Position], line: LineMetrics
) -> list[_Fragment]:
    """Over-segment the bodies that may be several characters; sort all from left to right."""
    fragments = []
    for body, hypotheses in zip(bodies, classified, strict=True):
        left, right = body.get_deslanted_span(line.slant)
        is_confident = (
            sum_probabilities(
                [hypothesis for hypothesis in hypotheses if hypothesis.text.isalnum()]
            )
            > MIN_UNCUT_PROBABILITY
        )
        is_solid = len(body.x) > _MIN_SOLID_FRACTION * body.width * body.height
        may_be_touching = MIN_TOUCHING_WIDTH < (right - left) / line.height < MAX_TOUCHING_WIDTH
        is_uncut = (
            is_confident or is_solid or not may_be_touching or body.height < 0.5 * line.height
        )
        inks = [body] if is_uncut else cut_into_fragments(body, line)
        fragments += [_Fragment(ink, body, *ink.get_deslanted_span(line.slant)) for ink in inks]
    return sorted(fragments, key=lambda fragment: fragment.left + fragment.right)


def _compute_layout_odds(
    group: list[_Fragment], following: list[_Fragment], line: LineMetrics
) -> float:
    """Return the geometric odds that `group` is one character and `following` starts another."""
    right_edges = np.maximum.accumulate([fragment.right for fragment in group])
    inner_gap = max(
        (p.left - edge for p, edge in zip(group[1:], right_edges, strict=False)), default=0
    )
    odds = math.exp(-max(inner_gap / line.height, 0) / max(INNER_GAP_SCALE, line.spacing / 5))
    if any(fragment.body is other.body for fragment in group for other in following):
        odds *= CLOSE_CUT_ODDS if line.spacing < CLOSE_SPACING else CUT_ODDS
    odds *= (
        soft_threshold(WIDE_CHARACTER_WIDTH, (right_edges[-1] - group[0].left) / line.height, 0.1)
        + 1e-4
    )
    tall_bodies = {
        fragment.body for fragment in group if fragment.body.height > MIN_FULL_HEIGHT * line.height
    }
    odds *= DISCONNECTED_STROKE_ODDS ** max(len(tall_bodies) - 1, 0)
    # A narrow gap is improbable in widely spaced text.
    outer_gap = (
        min((fragment.left - right_edges[-1] for fragment in following), default=math.inf)
        / line.height
    )
    is_widely_spaced = soft_threshold(line.spacing, WIDE_SPACING, 0.04)
    is_crowded = is_widely_spaced * soft_threshold(0.3 * line.spacing, outer_gap, 0.03)
    return odds * (1 - (1 - CROWDED_ODDS) * is_crowded)


def _build_segments(
    bodies: list[ConnectedComponent], line: LineMetrics, classify: Classifier
) -> tuple[list[_Fragment], list[Segment]]:
    """Return the fragments, and a classified segment for each run that may be one character."""
    classified_bodies = dict(zip(bodies, classify(bodies), strict=True))
    fragments = _cut_bodies(bodies, list(classified_bodies.values()), line)
    candidates = []
    for start in range(len(fragments)):
        for end in range(start + 1, min(start + MAX_FRAGMENTS_PER_CHARACTER, len(fragments)) + 1):
            group = fragments[start:end]
            ink = ConnectedComponent.merge([fragment.ink for fragment in group])
            if (
                all(fragment.body is group[0].body for fragment in group)
                and ink.mass == group[0].body.mass
            ):
                ink = group[0].body
            elif (
                len(group) > 1
                and group[-1].right - group[0].left > MAX_CHARACTER_WIDTH * line.height
            ):
                continue
            odds = _compute_layout_odds(
                group, fragments[end : end + MAX_FRAGMENTS_PER_CHARACTER], line
            )
            if odds > _MIN_SEGMENT_ODDS or len(group) == 1:
                candidates.append((start, end, ink, odds))
    unclassified = [ink for _, _, ink, _ in candidates if ink not in classified_bodies]
    classified = classified_bodies | dict(zip(unclassified, classify(unclassified), strict=True))
    return fragments, [
        Segment(
            start,
            end,
            [Hypothesis(text, probability * odds) for text, probability in classified[ink]],
        )
        for start, end, ink, odds in candidates
    ]


def _measure_gaps(
    fragments: list[_Fragment], line: LineMetrics, is_tabular: bool
) -> tuple[np.ndarray, float]:
    """Return the gap before each fragment but the first, and the typical gap, in line heights.

    If `is_tabular`, a narrow character has the advance of the others, as a printed 1 has.
    """
    spans = np.array([(fragment.left, fragment.right) for fragment in fragments])
    if is_tabular:
        spans = np.array([fragment.body.box[::2] for fragment in fragments])
        padding = (_DIGIT_WIDTH * line.height - np.diff(spans)).clip(0) / 2
        spans = spans + padding * [-1, 1]
    gaps = (spans[1:, 0] - np.maximum.accumulate(spans[:, 1])[:-1]) / line.height
    if not is_tabular or len(outer_gaps := gaps[gaps > -_DIGIT_WIDTH / 2]) < 2:
        return gaps, line.spacing
    return gaps, max(float(np.quantile(outer_gaps, 0.25)), MIN_PRINTED_SPACING)


def _find_separators(
    fragments: list[_Fragment],
    marks: list[PunctuationCandidate],
    line: LineMetrics,
    is_number: bool,
) -> list[list[Position]]:
    """Return the punctuation and spaces before each fragment, and after the last."""
    doubled_centers = [fragment.left + fragment.right for fragment in fragments]
    separators: list[list[Position]] = [[] for _ in range(len(fragments) + 1)]
    for mark in sorted(marks, key=lambda mark: sum(mark.component.get_deslanted_span(line.slant))):
        doubled_center = sum(mark.component.get_deslanted_span(line.slant))
        separators[np.searchsorted(doubled_centers, doubled_center)].append(mark.hypotheses)
    gaps, spacing = _measure_gaps(fragments, line, is_number and line.is_printed)
    for index, gap in enumerate(gaps, 1):
        probability = soft_threshold(
            gap - 1.3 * spacing, *(PRINTED_SPACE if line.is_printed else WRITTEN_SPACE)
        )
        # A mark makes the gap wider, but dust does not.
        probability *= math.prod(dict(mark).get("", 0.0) for mark in separators[index])
        if probability > _MIN_SPACE_PROBABILITY:
            separators[index].append(
                prune_hypotheses([(EMPTY, probability), ("", 1 - probability)])
            )
    return separators


def segment_line(
    bodies: list[ConnectedComponent],
    marks: list[PunctuationCandidate],
    line: LineMetrics,
    classify: Classifier,
    is_number: bool,
) -> tuple[list[Position], list[Hypothesis]]:
    """Segment and recognize a line of text.

    Parameters
    ----------
    bodies : list of ConnectedComponent
        Character bodies; one may be a part of a character, or several that touch.
    marks : list of PunctuationCandidate
    line : LineMetrics
    classify : callable
        Maps a list of components to the hypotheses for each.
    is_number : bool
        Whether the characters are digits.

    Returns
    -------
    positions, strings
        As from `decode_lattice`.
    """
    fragments, segments = _build_segments(bodies, line, classify)
    return decode_lattice(segments, _find_separators(fragments, marks, line, is_number))
