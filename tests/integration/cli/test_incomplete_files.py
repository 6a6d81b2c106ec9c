"""`gradeline grade` on a preallocated file whose writer stopped."""

import cv2

from support.boards import draw_board
from support.cli import SCALE_OPTION, parse_json_lines, run_cli


def test_a_board_whose_last_rows_are_unwritten_is_reviewed(tmp_path):
    image = draw_board().image
    cv2.imwrite(tmp_path / "complete.bmp", image)
    image[: len(image) // 2] = 0
    cv2.imwrite(tmp_path / "partial.bmp", image)
    output = run_cli("grade", tmp_path, *SCALE_OPTION, "--format", "jsonl").stdout
    complete, partial = parse_json_lines(output)
    assert (complete["status"], partial["status"]) == ("ok", "review")
    assert "filled with zeros" in str(partial["reasons"])
