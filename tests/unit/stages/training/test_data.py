"""A detector's training data with a separate validation set."""

import pytest

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.synthetic.wood.scenes import write_dataset
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from gradeline_stages.training.detector.data import load_training_data
from gradeline_stages.training.options import TrainingOptions
from support.boards import MM_PER_PX, draw_board

pytestmark = pytest.mark.slow


def write_boards(directory, seeds, class_name="dead_knot"):
    boards = {
        str(seed): draw_board(
            SyntheticDefect(class_name, 20 + 3 * seed, 100 - 4 * seed, 12, 12),
            size_mm=(100, 120),
            seed=seed,
        )
        for seed in seeds
    }
    write_dataset(directory, boards.items())
    return directory


@pytest.fixture(scope="module")
def file_index(tmp_path_factory):
    return DatasetFileIndex(write_boards(tmp_path_factory.mktemp("data"), range(12)))


def load_with_validation(file_index, validation):
    options = TrainingOptions(mm_per_px=(MM_PER_PX, MM_PER_PX), validation=validation)
    return load_training_data(file_index, options, None, print)


def test_all_images_train_except_duplicates_of_validation_images(file_index, tmp_path):
    data = load_with_validation(file_index, write_boards(tmp_path, [11, 15]))
    assert (len(data.train), len(data.validation)) == (11, 2)


def test_validation_class_missing_from_training_is_a_usage_error(file_index, tmp_path):
    with pytest.raises(UsageError, match="the training set lacks: live_knot"):
        load_with_validation(file_index, write_boards(tmp_path, [15], "live_knot"))
