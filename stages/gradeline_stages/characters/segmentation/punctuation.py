"""Detection of decimal marks, signs and separators by their size and position in the line."""

import math
import re
from typing import NamedTuple

import numpy as np

from gradeline_stages.characters.hypotheses import UNKNOWN, Position, prune_hypotheses
from gradeline_stages.characters.segmentation.components import ConnectedComponent, soft_threshold
from gradeline_stages.characters.segmentation.line_metrics import MIN_FULL_HEIGHT, LineMetrics

MAX_SPECK_SIZE = 0.28  # in line heights; a smaller component is never a character by itself
MIN_MARK_PROBABILITY = 0.004  # below it, a small component is noise or part of a character
FRAGMENT_ODDS = 0.1
FAINT_POINT_PROBABILITY = 0.06
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_DATE = re.compile(rf"{_DAY}/{_DAY}/(19|20)?\d\d|(19|20)\d\d/{_DAY}/{_DAY}")
DATE_ODDS = 200.0
NON_DATE_SLASH_ODDS = 0.04

_MIN_DOT_AREA_RATIO = 0.4  # area over that of a disk of the pen's width
_MIN_FAINT_DOT_AREA_RATIO = 0.06
_MIN_DASH_ASPECT_RATIO = 1.75
_MIN_DASH_WIDTH = 0.19  # in line heights
_MAX_DASH_HEIGHT = 0.36  # in line heights
_MAX_DOT_WIDTH = 0.42  # in line heights
_MIN_COMMA_TAIL = 0.15  # height beyond the pen's width, in line heights
_MIN_POINT_Y = 0.66  # 0 is the top of the line and 1 its baseline
_MAX_COLON_OFFSET = 0.22  # horizontal, between its dots, in line heights
_MAX_MARK_HEIGHT = 0.6  # in line heights


class PunctuationCandidate(NamedTuple):
    """A component that may be a punctuation mark."""

    component: ConnectedComponent
    hypotheses: Position  # the empty string stands for noise


def _score_interval(value: float, low: float, high: float, softness: float) -> float:
    return soft_threshold(value, low, softness) * soft_threshold(high, value, softness)


def _compute_overlap_fraction(component: ConnectedComponent, line: LineMetrics) -> float:
    """Return the largest fraction of the width of `component` that one character overlaps."""
    left, right = component.get_deslanted_span(line.slant)
    spans = (span for other, span in line.spans.items() if other is not component)
    overlaps = (
        min(right, other_right) - max(left, other_left) for other_left, other_right in spans
    )
    return max(overlaps, default=0) / (right - left)


def _compute_mark_probabilities(
    component: ConnectedComponent,
    components: list[ConnectedComponent],
    line: LineMetrics,
    allowed_marks: str,
) -> dict[str, float]:
    """Return the probability that `component` is each punctuation mark.

    The `is_*` values are soft predicates from 0 to 1, combined by multiplication. The key `·` is a
    dot above the baseline: the upper half of a colon.
    """
    relative_height = component.height / line.height
    relative_width = component.width / line.height
    relative_y = line.get_relative_y(component, component.center[1])
    area = component.mass / line.pen_darkness
    # The smallest pen mark is a disk whose diameter is the pen's width.
    log_dot_ratio = math.log(area / (line.pen_width**2 * math.pi / 4))
    is_pen_mark = soft_threshold(log_dot_ratio, math.log(_MIN_DOT_AREA_RATIO), 0.15)
    # Between two characters, a much smaller dot must still lower the confidence.
    if line.center_range[0] < component.center[0] < line.center_range[1]:
        is_pen_mark = max(
            is_pen_mark,
            FAINT_POINT_PROBABILITY
            * soft_threshold(log_dot_ratio, math.log(_MIN_FAINT_DOT_AREA_RATIO), 0.2),
        )
    max_gap = 0.25 * line.height
    gaps = {
        other: component.compute_gap(other, max_gap)
        for other in components
        if other is not component
    }
    gap = min(gaps.values(), default=max_gap)
    overlap_fraction = _compute_overlap_fraction(component, line)
    # A component just under a character is more likely a fragment of it.
    min_relative_gap = 0.1 * overlap_fraction - 0.06
    is_separate = is_pen_mark * soft_threshold(gap / line.height, min_relative_gap, 0.012)
    # So is one of several small components that are close together.
    is_separate *= FRAGMENT_ODDS ** sum(
        other_gap < max_gap and neighbor.height < MIN_FULL_HEIGHT * line.height
        for neighbor, other_gap in gaps.items()
    )
    if gap < max_gap and line.is_broken(components):
        is_separate *= FRAGMENT_ODDS
    is_flat = soft_threshold(component.width / component.height, _MIN_DASH_ASPECT_RATIO, 0.08)
    is_flat *= soft_threshold(relative_width, _MIN_DASH_WIDTH, 0.015)
    is_stroke = soft_threshold(1.9, area / (component.width * line.pen_width), 0.1)
    is_stroke *= soft_threshold(_MAX_DASH_HEIGHT, relative_height, 0.015)
    is_small = soft_threshold(_MAX_DOT_WIDTH, relative_width, 0.015) * (1 - is_flat) * is_separate
    is_low = _score_interval(relative_y, _MIN_POINT_Y, 1.45, 0.025)
    is_long = soft_threshold(relative_height - line.pen_width / line.height, _MIN_COMMA_TAIL, 0.012)
    is_descending = soft_threshold(
        line.get_relative_y(component, component.box[3]),
        0.95 + max(relative_height - 0.4, 0),
        0.015,
    )
    is_unobstructed = soft_threshold(0.5, overlap_fraction, 0.06)
    probabilities = {
        ".": is_small * is_low * (1 - is_long),
        ",": is_small * is_low * is_long * is_descending,
        UNKNOWN: is_small * is_low * is_long * (1 - is_descending) * is_unobstructed,
        "-": is_flat
        * is_stroke
        * is_separate
        * is_unobstructed
        * _score_interval(relative_y, 0.22, 0.85, 0.02),
        "'": is_small * is_long * is_unobstructed * soft_threshold(0.2, relative_y, 0.03),
        "·": is_small
        * (1 - is_long)
        * is_unobstructed
        * _score_interval(relative_y, 0.2, _MIN_POINT_Y, 0.025),
    }
    # Next to a character, a fragment is more likely than a mark that is not allowed.
    is_close = soft_threshold(0.12, gap / line.height, 0.015)
    for mark in probabilities.keys() - set(allowed_marks):
        probabilities[mark] *= 1 - (1 - FRAGMENT_ODDS) * is_close
    if not line.is_printed:
        probabilities["-"] *= 1 - FRAGMENT_ODDS * is_close
    return probabilities


def _merge_colons(
    candidates: dict[ConnectedComponent, dict[str, float]], line: LineMetrics
) -> list[ConnectedComponent]:
    """Relabel each point under a raised dot as a colon, in place; return the raised dots."""
    upper_dots = []
    for upper in [
        component for component, probabilities in candidates.items() if probabilities["·"] > 0.5
    ]:
        for lower, probabilities in candidates.items():
            lower_x = np.mean(lower.get_deslanted_span(line.slant))
            x_offset = lower_x - np.mean(upper.get_deslanted_span(line.slant))
            if probabilities["."] > 0.5 and abs(x_offset) < _MAX_COLON_OFFSET * line.height:
                probabilities[":"] = probabilities["."]
                probabilities["."] = 0
                upper_dots.append(upper)
                break
    return upper_dots


def find_punctuation(
    components: list[ConnectedComponent], line: LineMetrics, allowed_marks: str
) -> tuple[list[PunctuationCandidate], list[ConnectedComponent]]:
    """Find the components that may be punctuation.

    Parameters
    ----------
    components : list of ConnectedComponent
        All components of the field.
    line : LineMetrics
    allowed_marks : str
        Punctuation that the field may contain. Any other mark is reported as `UNKNOWN`.

    Returns
    -------
    marks : list of PunctuationCandidate
    others : list of ConnectedComponent
        Components that are more likely not punctuation. These may be in `marks` too.
    """
    candidates = {
        component: _compute_mark_probabilities(component, components, line, allowed_marks)
        for component in components
        if component.height < _MAX_MARK_HEIGHT * line.height
    }
    excluded = _merge_colons(candidates, line)
    marks = []
    for component, probabilities in candidates.items():
        if "." not in allowed_marks and component.center[0] > line.center_range[1]:
            # A dot after the last character does not change the value, so it is dropped.
            excluded += [component] if probabilities.pop(".") + probabilities.pop("·") > 0.5 else []
        total = sum(probabilities.values())
        if total < MIN_MARK_PROBABILITY or component in excluded:
            continue
        # A component that is removed from the characters can be noise only if it is small.
        fallback_text = (
            "" if total < 0.5 or component.extent < MAX_SPECK_SIZE * line.height else UNKNOWN
        )
        hypotheses = [
            (mark if mark in allowed_marks else UNKNOWN, probability)
            for mark, probability in probabilities.items()
        ]
        marks.append(
            PunctuationCandidate(
                component, prune_hypotheses([*hypotheses, (fallback_text, max(1 - total, 0))])
            )
        )
        excluded += [component] if total >= 0.5 else []
    return marks, [component for component in components if component not in excluded]


def compute_slash_odds(stroke: ConnectedComponent, line: LineMetrics) -> float:
    """Return the odds that `stroke` is a slash rather than a 1 or an I.

    A slash is straight, and is taller and more slanted than the rest of `line`.
    """
    extra_slant = stroke.slant - line.slant
    extra_height = stroke.height / line.height - 1.06
    # The slant term is capped, because some writers slant a 1 strongly.
    slant_log_odds = min(
        30 * (extra_slant - 0.14) if line.is_printed else 8 * extra_slant + 5 * stroke.slant - 4.5,
        4,
    )
    height_log_odds = min(max(20 * extra_height, -1.5), 4)
    return stroke.compute_straightness(line.pen_width) * math.exp(slant_log_odds + height_log_odds)


def compute_prior_odds(value: str) -> float:
    """Return the prior odds of the slashes in `value`: high in a date, low elsewhere, 1 if none."""
    if "/" not in value:
        return 1.0
    if _DATE.fullmatch(value):
        return DATE_ODDS
    return 0.0 if "/" in (value[0], value[-1]) else NON_DATE_SLASH_ODDS ** value.count("/")
