"""Stage 2, for any number of pieces: register each piece in the image on its own."""

import copy
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
from pydantic import Field

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import EDGE_DEFECT, Placement, Result, format_id_suffix
from gradeline_stages.imaging.geometry import map_points
from gradeline_stages.imaging.grain import measure_cross_grain
from gradeline_stages.imaging.splitting.foreground import Foreground, crop_piece, find_foreground
from gradeline_stages.imaging.splitting.seams import (
    FINEST_COLUMN_MM,
    MAX_FLUSH_WIDTH_MM,
    MIN_BOARD_WIDTH_MM,
    MIN_DOUBLE_WIDTH_MM,
    MIN_END_OFFSET_MM,
    Seam,
    cut_at_seams,
    find_end_seams,
    find_line_seams,
    get_piece_to_image,
)
from gradeline_stages.wood.input_image import load_image, load_reduced_image, scale_input
from gradeline_stages.wood.registration import RegistrationParams, WoodRegistrationStage

MAX_PIECE_COUNT = 64
MIN_CROSS_GRAIN_RATIO = 1.12
FRAGMENT_REASON = "there is other wood in the image that is no whole piece"
INTERLOCK_REASON = "its side fits into that of the next piece: they may be one broken piece"
FLUSH_REASON = "it is flush with the next piece at both ends: they may be one cracked piece"
MAX_CRACK_OPENING_MM = 10.0
MIN_BOARD_ELONGATION = 2.5  # length over width; a shorter piece is a sheet


class SplittingParams(RegistrationParams):
    seams: bool = True  # False for glued panels and spliced veneer, whose seams divide nothing
    # A wider board may be two with no visible seam.
    max_board_width_mm: float = Field(default=260.0, gt=0)


class _LocatedPiece(NamedTuple):
    piece: Piece
    polygon: np.ndarray  # (N, 2) int32, in image pixels


class SplittingRegistrationStage(WoodRegistrationStage):
    """Registers the whole image. If it shows several pieces, the others become `Piece.siblings`."""

    Params = SplittingParams

    def __call__(self, piece: Piece) -> None:
        initial_result = msgspec.structs.replace(piece.result, doubts=list(piece.result.doubts))
        super().__call__(piece)
        if piece.is_finished or self.resources.model.manifest.fills_frame:
            return
        seams = self._find_line_seams(piece)
        # The belt mask is computed again only if registration has left something unexplained.
        if seams or piece.result.doubts != initial_result.doubts or _has_wide_gap(piece.result):
            self._split_image(piece, initial_result, seams)
        for current in piece.with_siblings:
            if self.params.seams and _is_too_wide(current.result, self.params.max_board_width_mm):
                current.result.doubts.append(
                    f"at {current.result.width_mm:.0f} mm wide, it may be several boards that "
                    f"touch (max_board_width_mm is {self.params.max_board_width_mm:g})"
                )
            if current.canvas and measure_cross_grain(current.canvas) > MIN_CROSS_GRAIN_RATIO:
                direction = "down" if self.params.grain == "across" else "across"
                current.result.doubts.append(
                    f"the grain seems to run {direction} the image: use --grain {direction}"
                )

    def _split_image(self, piece: Piece, initial_result: Result, line_seams: list[Seam]) -> None:
        """Replace `piece`, the whole image as registered, by its pieces if there are several."""
        assert initial_result.mm_per_px is not None
        image = load_image(piece)
        source = replace(piece, result=initial_result, canvas=None)
        foreground = find_foreground(image, initial_result.mm_per_px)
        if foreground is None or not 0 < len(foreground.components) <= MAX_PIECE_COUNT:
            _report_seams(piece.result, line_seams)
            return
        contours = [component.contour for component in foreground.components]
        located = []
        for index, contour in enumerate(contours):
            others = contours[:index] + contours[index + 1 :]
            group = self._register_crop(source, contour, others, foreground) if others else piece
            seams = self._find_seams(group, contour)
            seams_mm = [seam.x_mm for seam in seams if seam.is_certain]
            if seams_mm and group.canvas:
                boards = self._register_boards(source, group, contour, seams_mm, others, foreground)
            else:
                _report_seams(group.result, seams)
                boards = [_LocatedPiece(group, contour)]
            if foreground.is_interlocked(index):
                for board, _ in boards:
                    board.result.doubts.append(INTERLOCK_REASON)
            located += boards
        if len(located) > 1:
            _report_flush_neighbors([board for board, _ in located])
            _number_pieces(located, foreground.has_fragments)
            first, *piece.siblings = (board for board, _ in located)
            piece.result, piece.canvas, piece.extras = first.result, first.canvas, first.extras

    def _register_boards(
        self,
        source: Piece,
        group: Piece,
        contour: np.ndarray,
        seams_mm: list[float],
        others: list[np.ndarray],
        foreground: Foreground,
    ) -> list[_LocatedPiece]:
        """Register each board of `group`, whose outline `contour` has seams at `seams_mm`."""
        assert group.canvas is not None
        polygons = cut_at_seams(contour, group.canvas, seams_mm)
        boards = []
        for index, polygon in enumerate(polygons):
            neighbors = polygons[:index] + polygons[index + 1 :] + others
            board = self._register_crop(source, polygon, neighbors, foreground)
            _report_seams(board.result, self._find_line_seams(board))
            boards.append(_LocatedPiece(board, polygon))
        return boards

    def _register_crop(
        self, source: Piece, polygon: np.ndarray, others: list[np.ndarray], foreground: Foreground
    ) -> Piece:
        """Return a copy of `source`, registered on `polygon` with the `others` erased.

        Its pixel coordinates are those of the whole image.
        """
        assert source.image is not None and source.result.mm_per_px is not None
        crop, origin = crop_piece(
            source.image, source.result.mm_per_px, polygon, others, foreground.belt_bgr
        )
        piece = Piece(copy.deepcopy(source.result), source.path, crop, extras=dict(source.extras))
        super().__call__(piece)
        piece.image = source.image
        if piece.canvas is None:
            piece.result.fail("one of several pieces in the image could not be located")
            return piece
        piece.canvas.to_image[:, 2] += origin
        for defect in piece.result.defects:
            left, top = (origin + defect.bbox_px[:2]).round(1).tolist()
            defect.bbox_px = (left, top, *defect.bbox_px[2:])
        return piece

    def _find_line_seams(self, piece: Piece) -> list[Seam]:
        result = piece.result
        if not (self.params.seams and piece.canvas and result.width_mm and result.length_mm):
            return []
        image, (x_factor, y_factor) = piece.canvas.pixels, (1.0, 1.0)
        if MIN_DOUBLE_WIDTH_MM <= result.width_mm <= MAX_FLUSH_WIDTH_MM:  # else it is not read
            pixel_mm = (FINEST_COLUMN_MM, piece.canvas.mm_per_px[1])
            is_across = self.params.grain == "across"
            image, (x_factor, y_factor) = load_reduced_image(
                piece, pixel_mm[::-1] if is_across else pixel_mm
            )
        canvas = scale_input(piece.canvas, (1 / x_factor, 1 / y_factor))
        return find_line_seams(image, canvas, (result.width_mm, result.length_mm))

    def _find_seams(self, piece: Piece, contour: np.ndarray) -> list[Seam]:
        if not (self.params.seams and piece.canvas):
            return []
        to_piece = cv2.invertAffineTransform(get_piece_to_image(piece.canvas))
        return find_end_seams(map_points(to_piece, contour + 0.5), self._find_line_seams(piece))


def _is_too_wide(result: Result, max_width_mm: float) -> bool:
    """Return whether `result` has the shape of a board, but is wider than `max_width_mm`."""
    width_mm, length_mm = result.width_mm or 0, result.length_mm or 0
    if not max_width_mm < width_mm <= MAX_FLUSH_WIDTH_MM:
        return False
    is_section = result.cut_sides == ["top", "bottom"] and width_mm <= 2 * max_width_mm
    return is_section or length_mm >= MIN_BOARD_ELONGATION * width_mm


def _has_wide_gap(result: Result) -> bool:
    """Return whether an edge defect of `result` may be the belt beyond a shorter board's end."""
    return any(
        defect.label == EDGE_DEFECT and defect.across_mm >= MIN_BOARD_WIDTH_MM
        for defect in result.defects
    )


def _report_seams(result: Result, seams: list[Seam]) -> None:
    if seams:
        positions = ", ".join(f"{seam.x_mm:.0f}" for seam in seams)
        result.doubts.append(
            f"it may be several boards that touch, with a seam at x {positions} mm"
        )


def _report_flush_neighbors(pieces: list[Piece]) -> None:
    """Send to review the `pieces` that a crack from end to end could have made of one piece."""
    for first, second in combinations(pieces, 2):
        if _is_flush_neighbor(first, second):
            for result in (first.result, second.result):
                if FLUSH_REASON not in result.doubts:
                    result.doubts.append(FLUSH_REASON)


def _is_flush_neighbor(first: Piece, second: Piece) -> bool:
    """Return whether `second` lies close beside `first`, with no offset at either end."""
    width_mm, length_mm = first.result.width_mm, first.result.length_mm
    if not (first.canvas and second.canvas and width_mm and length_mm):
        return False
    outline_px = map_points(get_piece_to_image(second.canvas), np.array(second.result.outline_mm))
    outline_mm = map_points(cv2.invertAffineTransform(get_piece_to_image(first.canvas)), outline_px)
    (left, top), (right, bottom) = outline_mm.min(0), outline_mm.max(0)
    gap_mm = max(left - width_mm, -right)
    end_offset_mm = max(abs(top), abs(bottom - length_mm))
    return bool(gap_mm < MAX_CRACK_OPENING_MM and end_offset_mm < MIN_END_OFFSET_MM)


def _number_pieces(located: list[_LocatedPiece], has_fragments: bool) -> None:
    for number, (piece, polygon) in enumerate(located, 1):
        assert piece.image is not None
        points = polygon.clip(0, np.array(piece.image.shape[1::-1]) - 1).astype(np.int32)
        left, top, width, height = cv2.boundingRect(points)
        piece.result.placement = Placement(number, len(located), (left, top, width, height))
        piece.result.piece_id += format_id_suffix(number)
        if has_fragments:
            piece.result.doubts.append(FRAGMENT_REASON)
