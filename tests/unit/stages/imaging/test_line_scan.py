"""From a camera's bytes to pieces."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradeline.sources.cameras.events import LineBlock
from gradeline.sources.cameras.line_scan import LineStream
from gradeline_stages.core.errors import BadInputError
from gradeline_stages.imaging.line_scan.calibration import (
    FlatFieldCorrector,
    calibrate_levels,
    measure_scale,
)
from gradeline_stages.imaging.line_scan.pixel_formats import (
    PIXEL_FORMATS,
    LineDecoder,
    encode_lines,
    get_pixel_format,
)
from gradeline_stages.imaging.line_scan.stitching import BeltSettings, Stitcher
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from support.boards import KNOT, MM_PER_PX, draw_board
from support.daemon import WIDTH, draw_bare_belt, draw_belt_with_boards

THREE_BOARDS = draw_belt_with_boards([KNOT], [], [SyntheticDefect("hole", 70, 150, 30, 30)])


def stitch_lines(pixels, height=64, lost_blocks=(), **belt):
    stitcher = Stitcher(pixels.shape[1], (MM_PER_PX, MM_PER_PX), BeltSettings(**belt))
    pieces = []
    for index, top in enumerate(range(0, len(pixels), height)):
        block = pixels[top : top + height]
        pieces += (
            stitcher.skip_lost_lines(len(block)) if index in lost_blocks else stitcher.push(block)
        )
    return pieces


def is_same_sequence(first, second):
    return [piece[1:] for piece in first] == [piece[1:] for piece in second] and all(
        np.array_equal(a.pixels, b.pixels) for a, b in zip(first, second, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "data"), [("Mono12p", [0xBC, 0x3A, 0x12]), ("Mono12Packed", [0xAB, 0x3C, 0x12])]
)
def test_packed_12_bit_formats_decode_in_their_bit_order(name, data):
    decoded = LineDecoder(2, get_pixel_format(name)).decode(np.array(data, np.uint8))
    assert decoded.tolist() == [[0xABC, 0x123]]


def test_a_bayer_pattern_is_named_from_its_first_pixel():
    red = np.tile(np.array([[200, 0], [0, 0]], np.uint8), (4, 4))
    assert LineDecoder(8, get_pixel_format("BayerRG8")).decode(red.ravel())[2, 2].tolist() == [
        0,
        0,
        200,
    ]


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS, ids=lambda pixel_format: pixel_format.name)
def test_every_format_gives_the_same_pieces_at_any_block_height(pixel_format):
    def stitch_encoded(height):
        blocks = [
            LineBlock(
                encode_lines(THREE_BOARDS[top : top + height], pixel_format, top),
                WIDTH,
                pixel_format,
                top,
            )
            for top in range(0, len(THREE_BOARDS), height)
        ]
        stream = LineStream(blocks[0], (MM_PER_PX, MM_PER_PX), None, BeltSettings())
        return [piece for block in blocks for piece in stream.push(block)]

    expected_pieces = stitch_encoded(len(THREE_BOARDS))
    assert len(expected_pieces) == 3 and is_same_sequence(expected_pieces, stitch_encoded(1))
    assert is_same_sequence(expected_pieces, stitch_encoded(37))
    wood = THREE_BOARDS[100:400, 60:200]
    expected = cv2.mean(
        cv2.cvtColor(wood, cv2.COLOR_BGR2GRAY) if "Mono" in pixel_format.name else wood
    )
    assert cv2.mean(expected_pieces[0].pixels[76:376, 36:176]) == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("lost_count", [100, 101])
def test_lost_lines_preserve_bayer_phase_and_position(lost_count):
    pixel_format = get_pixel_format("BayerRG8")
    blocks = [
        LineBlock(encode_lines(THREE_BOARDS[a:b], pixel_format, a), WIDTH, pixel_format, a)
        for a, b in ((0, 200), (200 + lost_count, 1503))
    ]
    stream = LineStream(blocks[0], (MM_PER_PX, MM_PER_PX), None, BeltSettings())
    pieces = stream.push(blocks[0]) + stream.skip_lost_lines(lost_count) + stream.push(blocks[1])
    assert [bool(piece.error_message) for piece in pieces] == [True, False, False]
    assert pieces[1].along_mm[0] == pytest.approx(537 * MM_PER_PX, abs=1)
    assert pieces[1].pixels[50:400, 50:150].mean((0, 1)) == pytest.approx((122, 180, 212), rel=0.1)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 90), st.sampled_from([None, 60]))
def test_any_belt_gives_the_same_pieces_at_any_block_height(seed, height, section_mm):
    rng = np.random.default_rng(seed)
    blobs = cv2.resize(rng.random(rng.integers(4, 150, 2)), (200, 500)) > rng.uniform(0.5, 0.9)
    pixels = np.where(blobs, 200, 20).astype(np.uint8)
    assert is_same_sequence(
        *(
            stitch_lines(pixels, block_height, section_mm=section_mm)
            for block_height in (500, height)
        )
    )


@pytest.mark.slow
def test_a_defect_across_seams_is_one_defect(inspector):
    pieces = stitch_lines(THREE_BOARDS, 7)
    assert [[d.label for d in inspector(piece.pixels).defects] for piece in pieces] == [
        ["dead_knot"],
        [],
        ["hole"],
    ]
    assert [inspector(piece.pixels).length_mm for piece in pieces] == pytest.approx(
        [300] * 3, abs=1
    )


@pytest.mark.slow
def test_skewed_pieces_side_by_side_are_cut_apart(inspector):
    left, right = (
        draw_board(*defects, size_mm=(100, 500), skew_deg=6).image for defects in ([KNOT], [])
    )
    both = np.maximum(*(np.pad(image, pad, "edge") for image, pad in (
        (left, ((0, 40), (0, 165), (0, 0))), (right, ((40, 0), (165, 0), (0, 0))))))  # fmt: skip
    results = [inspector(piece.pixels) for piece in stitch_lines(both)]
    assert [(r.status, r.grade) for r in results] == [("ok", "C"), ("ok", "A")]
    assert [r.width_mm for r in results] == pytest.approx([100, 100], abs=1.5)


def test_a_forked_end_is_one_piece():
    (piece,) = stitch_lines(draw_board(SyntheticDefect("edge_defect", 70, 0, 60, 200)).image)
    assert (piece.pixels[20:60, 20:40] > 60).all() and (piece.pixels[20:60, -40:-20] > 60).all()


def test_pieces_are_separated_on_light_belt():
    assert (
        len(
            stitch_lines(
                draw_belt_with_boards([], [], belt_bgr=(240, 240, 240)), is_dark=False, level=190
            )
        )
        == 2
    )


def test_dirt_is_ignored():
    pixels = draw_bare_belt(300)
    pixels[100:120, 50:70] = pixels[150:280, 200:210] = 150
    assert stitch_lines(pixels) == []


def test_a_ribbon_is_cut_into_sections_with_no_line_lost():
    ribbon = np.concatenate([draw_board(size_mm=(140, 1000)).image[40:1400], draw_bare_belt(30)])
    pieces = stitch_lines(ribbon, section_mm=350)
    assert [len(piece.pixels) for piece in pieces] == [500, 500, 360 + 12]
    concatenated = np.concatenate([piece.pixels for piece in pieces])
    assert np.array_equal(
        concatenated[:1360], ribbon[:1360, pieces[0].left_px :][:, : concatenated.shape[1]]
    )


@pytest.mark.parametrize(
    ("lost_blocks", "expected_failures"),
    [
        ([10], [0]),
        ([1, 2], [0]),
        ([23], [0]),
        ([25], []),
        ([26, 27], [1]),
        ([30, 40, 60], [1, 2]),
        (range(20, 30), [0, 1]),
    ],
)
def test_lost_lines_fail_only_affected_pieces(lost_blocks, expected_failures):
    pieces = stitch_lines(THREE_BOARDS, 20, lost_blocks, max_expected_length_mm=310)
    assert len(pieces) == 3
    assert [index for index, piece in enumerate(pieces) if piece.error_message] == expected_failures
    assert all((piece.pixels is None) == bool(piece.error_message) for piece in pieces)


def test_a_piece_under_the_camera_at_the_start_is_incomplete():
    assert [bool(piece.error_message) for piece in stitch_lines(THREE_BOARDS[200:])] == [
        True,
        False,
        False,
    ]


def test_a_stopped_belt_under_a_free_camera_is_one_failure_in_bounded_memory():
    stitcher = Stitcher(WIDTH, (MM_PER_PX, MM_PER_PX), BeltSettings(max_length_mm=1000))
    pieces = stitcher.push(THREE_BOARDS[:100])
    for _ in range(200):
        pieces += stitcher.push(THREE_BOARDS[100:101].repeat(100, 0))
    assert len(stitcher._blocks) < 20
    pieces += stitcher.push(THREE_BOARDS[100:])
    assert [piece.error_message and piece.error_message[:11] for piece in pieces] == [
        "longer than",
        None,
        None,
    ]


@pytest.mark.parametrize("bits", [8, 12])
@pytest.mark.parametrize("skew", [0, 4])
def test_calibration_corrects_flat_field_and_recovers_scale(bits, skew):
    rng = np.random.default_rng(0)
    target = draw_board(size_mm=(100, 200), mm=0.25, skew_deg=skew).image
    target = cv2.resize(target, None, fx=0.25 / 0.3, fy=0.25 / 0.8, interpolation=cv2.INTER_AREA)
    width = target.shape[1]
    response = (1 - 0.4 * np.linspace(-1, 1, width)[:, None] ** 2) * (0.7, 0.9, 1.0)
    response *= rng.normal(1, 0.02, (width, 3))
    response[[0, 200, 201]] = 0
    offsets = rng.uniform(3, 9, (width, 3))

    def simulate_camera(scene):
        levels = scene * response + offsets + rng.normal(0, 0.5, scene.shape)
        return (
            (levels.clip(0, 255) * (2**bits - 1) / 255).round().astype("u1" if bits == 8 else "u2")
        )

    dark, flat = (simulate_camera(np.full((200, width, 3), level)) for level in (0, 220))
    calibration = calibrate_levels(dark, flat, bits)
    assert calibration.dead_columns == [0, 200, 201]
    correct = FlatFieldCorrector(calibration, bits)
    assert np.ptp(correct(flat).mean(0)) < 1.5
    assert measure_scale(correct(simulate_camera(target)), (100, 200)) == pytest.approx(
        (0.3, 0.8), rel=0.006
    )


def test_calibration_rejects_unlit_flat_lines():
    dark = np.full((20, 50, 3), 5, np.uint8)
    with pytest.raises(BadInputError, match="lamp"):
        calibrate_levels(dark, dark, 8)


def test_scale_measurement_rejects_target_cut_by_frame():
    target = draw_board(size_mm=(100, 200)).image
    with pytest.raises(BadInputError, match="belt all round"):
        measure_scale(target[100:], (100, 200))


def test_lines_lost_before_piece_do_not_fail_it():
    pieces = stitch_lines(THREE_BOARDS, 1, range(400, 527))
    assert [bool(piece.error_message) for piece in pieces] == [True, False, False]


def test_dark_band_adjacent_to_lost_lines_does_not_split_piece():
    pixels = draw_board().image
    pixels[250:256] = 20
    assert [bool(piece.error_message) for piece in stitch_lines(pixels, 1, range(253, 300))] == [
        True
    ]


def test_bright_streak_does_not_merge_pieces():
    pixels = THREE_BOARDS.copy()
    pixels[:, 130:134] = 200
    assert [piece.error_message for piece in stitch_lines(pixels)] == [None] * 3
