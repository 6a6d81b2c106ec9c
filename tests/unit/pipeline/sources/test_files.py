"""Paths that hold no usable input get an error that names the cause."""

from pathlib import Path

import pytest

from gradeline.cli.check import check
from gradeline.sources.files import find_images
from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.imaging.io.decode import read_image


@pytest.mark.parametrize("text", ["", "\ufeff\n# to do\n"])
def test_check_refuses_an_empty_file(tmp_path, text):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(UsageError, match="empty"):
        check(str(tmp_path / "rules.toml"))


def test_a_directory_that_is_nested_too_deeply_is_a_failed_input(tmp_path):
    (tmp_path / "board.png").touch()
    directories = [tmp_path.joinpath("d/" * depth) for depth in range(1, 1101)]
    for directory in directories:
        directory.mkdir()
    try:
        board, directory = find_images([tmp_path])
        assert board.piece_id == "board"
        with pytest.raises(BadInputError, match="nested over 100 levels"):
            read_image(Path(directory.path))
    finally:
        for directory in reversed(directories):
            directory.rmdir()
