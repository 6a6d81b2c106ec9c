"""Fitting of a piece's outline with straight sides, and of its notches. Lengths are in mm."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.core.result import Side
from gradeline_stages.imaging.geometry import make_rotation, map_points
from gradeline_stages.imaging.registration.notches import (
    MIN_SHEET_WIDTH_MM,
    find_notches,
    may_have_notches,
)
from gradeline_stages.kernels.contour import fit_segments

LINE_TOLERANCE_MM = 1.5
MIN_SEGMENT_MM = 10.0
MIN_BORDER_FRACTION = 0.6  # of a segment's points, above which it is part of the image border
# Each side's outward direction, and how far it may tilt: edges are planed parallel, but ends
# are often sawn off square.
SIDES: dict[Side, tuple[float, float, float]] = {
    "left": (-1, 0, math.radians(4)),
    "right": (1, 0, math.radians(4)),
    "top": (0, -1, math.radians(12)),
    "bottom": (0, 1, math.radians(12)),
}


@dataclass(frozen=True)
class Outline:
    """An outline turned upright, with its top left at (0, 0)."""

    skew_rad: float  # clockwise in the image
    to_upright: np.ndarray  # 3 x 3, from the frame's mm
    width_mm: float
    length_mm: float
    corners: np.ndarray  # the piecewise-linear fit
    cut_sides: list[Side]
    # Each gap that opens to the outside: its class and polygon.
    notches: list[tuple[str, np.ndarray]]


class _Segment(NamedTuple):
    """A line segment of the outline: its center, outward unit normal and length."""

    x: float
    y: float
    normal_x: float
    normal_y: float
    length: float
    is_frame: bool

    def rotate(self, cos: float, sin: float) -> _Segment:
        x, y, nx, ny = self[:4]
        center = x * cos - y * sin, x * sin + y * cos
        normal = nx * cos - ny * sin, nx * sin + ny * cos
        return _Segment(*center, *normal, self.length, self.is_frame)

    @property
    def line(self) -> tuple[float, float, float]:
        return self.normal_x, self.normal_y, self.x * self.normal_x + self.y * self.normal_y


def fit_outline(
    points: np.ndarray,
    is_on_border: np.ndarray,
    min_notch_mm: float,
    sides_mm: np.ndarray | None = None,
) -> Outline:
    """Fit the sides and the skew of a piece, after Douglas-Peucker simplification.

    Parameters
    ----------
    points : (N, 2) ndarray of float32
        Closed contour in mm.
    is_on_border : (N,) ndarray of bool
        Whether each point is on the image border.
    min_notch_mm : float
        Minimum depth of a reported notch.
    sides_mm : (2, 2, 2) ndarray, optional
        Top and bottom points of the left and right side, if they are already known.

    Returns
    -------
    outline : Outline
    """
    corners = cv2.approxPolyDP(points, LINE_TOLERANCE_MM, True)[:, 0]
    segments = [
        _Segment(x, y, -dy, dx, length, border_fraction > MIN_BORDER_FRACTION)
        for x, y, dx, dy, length, border_fraction in fit_segments(
            points, is_on_border, corners
        ).tolist()
        if length > MIN_SEGMENT_MM
    ]
    if sides_mm is None:
        skew = _estimate_skew(segments)
    else:
        skew = -math.atan2(*(sides_mm[:, 1] - sides_mm[:, 0]).sum(0))
    cos, sin = math.cos(skew), math.sin(skew)
    segments = [segment.rotate(cos, -sin) for segment in segments]
    rotation = make_rotation(-skew)
    corners = map_points(rotation, corners)
    xs, ys = corners.T.tolist()
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    lines, offsets, cut_sides = [], [], []
    for side, offset in zip(SIDES, (-left, right, -top, bottom), strict=True):
        out_x, out_y, _ = SIDES[side]
        side_segment, is_cut = _find_side_segment(
            segments, side, bottom - top if out_x else right - left
        )
        if sides_mm is not None and out_x and not is_cut:
            first, last = map_points(rotation, sides_mm[int(out_x > 0)])
            length = math.dist(first, last)
            dx, dy = ((last - first) * out_x / length).tolist()
            center_x, center_y = ((first + last) / 2).tolist()
            side_segment = _Segment(center_x, center_y, dy, -dx, length, False)
        if is_cut:
            cut_sides.append(side)
        if side_segment:
            lines.append(side_segment.line)
            # Dirt and splinters do not widen a piece, but a slanting end is measured to its tip.
            if out_x or abs(side_segment.normal_x) < math.radians(1):
                offset = side_segment.x * out_x + side_segment.y * out_y
        elif not is_cut or (out_y and right - left > MIN_SHEET_WIDTH_MM):
            lines.append((out_x, out_y, offset))
        offsets.append(offset)
    origin = np.array([-offsets[0], -offsets[2]])
    notches = []
    sides = np.array(lines).reshape(-1, 3)
    if may_have_notches(corners, sides, min_notch_mm):
        notches = find_notches(map_points(rotation, points), is_on_border, sides, min_notch_mm)
    rotation[:2, 2] = -origin
    size = (offsets[0] + offsets[1], offsets[2] + offsets[3])
    return Outline(
        skew_rad=skew,
        to_upright=rotation,
        width_mm=size[0],
        length_mm=size[1],
        corners=corners - origin,
        cut_sides=cut_sides,
        notches=[(label, notch - origin) for label, notch in notches],
    )


def clip_to_sides(outline: Outline, taper_mm: float) -> Outline:
    """Return `outline` without what protrudes from its sides, which diverge by `taper_mm`."""
    x, y = outline.corners.T
    flare = taper_mm * (y / outline.length_mm - 0.5) / 2 + LINE_TOLERANCE_MM
    return replace(
        outline, corners=np.column_stack([np.clip(x, -flare, outline.width_mm + flare), y])
    )


def _estimate_skew(segments: list[_Segment]) -> float:
    """Return the dominant direction of `segments` by weighted voting, in [-pi/4, pi/4) radians."""
    border_length_mm = sum(segment.length for segment in segments if segment.is_frame)
    segments = [segment for segment in segments if not segment.is_frame]
    if max((segment.length for segment in segments), default=0) < 0.1 * border_length_mm:
        return 0.0  # all that shows of the outline is a notch
    # Edges count for more than ends, and one long segment for more than several short ones.
    votes = [
        (segment.length**2 * (1 if abs(segment.normal_x) > 0.7 else 0.1), segment)
        for segment in segments
    ]
    angles = [
        (weight, math.atan2(segment.normal_y, segment.normal_x))
        for weight, segment in sorted(votes, reverse=True)[:8]
    ]
    best_support, skew = 0.0, 0.0
    for _, angle in angles:
        offsets = [(weight, _wrap_to_quarter_turn(other - angle)) for weight, other in angles]
        inliers = [(weight, offset) for weight, offset in offsets if abs(offset) < math.radians(1)]
        support = sum(weight for weight, _ in inliers)
        if support > best_support:
            best_support = support
            skew = angle + sum(weight * offset for weight, offset in inliers) / support
    return _wrap_to_quarter_turn(skew)


def _wrap_to_quarter_turn(angle: float) -> float:
    return (angle + math.pi / 4) % (math.pi / 2) - math.pi / 4


def _find_side_segment(
    segments: list[_Segment], side: Side, side_length: float
) -> tuple[_Segment | None, bool]:
    """Return the segment that defines `side`, if any, and whether the frame cuts that side.

    The outermost candidate is chosen, because wane only removes wood.
    """
    out_x, out_y, max_tilt = SIDES[side]
    facing = [
        (segment.x * out_x + segment.y * out_y, segment)
        for segment in segments
        if segment.normal_x * out_x + segment.normal_y * out_y
        > math.cos(math.pi / 4 if segment.is_frame else max_tilt)
    ]
    border_segments = [segment for _, segment in facing if segment.is_frame]
    candidates = [
        (offset, segment)
        for offset, segment in facing
        if not segment.is_frame and segment.length > min(0.05 * side_length, 40)
    ]
    if candidates and out_y:  # an end may slant, and its longest segment gives the direction
        out_x, out_y = max((segment for _, segment in candidates), key=lambda other: other.length)[
            2:4
        ]
        candidates = [(segment.x * out_x + segment.y * out_y, segment) for _, segment in candidates]
    # Long wane may leave only stubs of a side: those in line count together.
    candidates = [
        (offset, segment)
        for offset, segment in candidates
        if sum(
            other.length
            for other_offset, other in candidates
            if abs(other_offset - offset) < LINE_TOLERANCE_MM
        )
        > min(0.15 * side_length, 100)
    ]
    # Dirt on the belt can join a piece to the border, but not for long.
    is_cut = bool(border_segments) and (
        not candidates or sum(other.length for other in border_segments) > 0.4 * side_length
    )
    if (
        is_cut
    ):  # only a segment that reaches the border is the side; others are the floor of a notch
        candidates = [
            (offset, segment)
            for offset, segment in candidates
            if _is_touching_line(segment, border_segments[0])
        ]
    if not candidates:
        return None, is_cut
    max_offset = max(offset for offset, _ in candidates)
    outermost = [
        segment for offset, segment in candidates if offset > max_offset - LINE_TOLERANCE_MM
    ]
    longest = max(outermost, key=lambda segment: segment.length)
    if longest.length < 0.3 * side_length and not is_cut:  # too short to give a direction
        longest = longest._replace(normal_x=out_x, normal_y=out_y)
    return longest, is_cut


def _is_touching_line(segment: _Segment, other: _Segment) -> bool:
    """Return whether `segment` ends on the line through `other`."""
    normal_x, normal_y, offset = other.line
    rise = abs(segment.normal_x * normal_y - segment.normal_y * normal_x) * segment.length / 2
    return offset - segment.x * normal_x - segment.y * normal_y - rise < LINE_TOLERANCE_MM
