"""Fine-tune the shipped model on hot-rolled steel, with every fifth image as the test set."""

import tempfile
from pathlib import Path

from benchmarks.support.commands import create_parser
from benchmarks.support.training import print_metrics, train_and_evaluate

SCALE_OPTION = ("--mm-per-px", 1)  # the data set states no scale
TEST_STRIDE = 5


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    steel = options.data / "steel"
    with tempfile.TemporaryDirectory() as dataset:
        for index, image in enumerate(sorted((steel / "JPEGImages").iterdir())):
            split_directory = Path(dataset, "train" if index % TEST_STRIDE else "test")
            split_directory.mkdir(exist_ok=True)
            for file in (image, steel / "Annotations" / f"{image.stem}.xml"):
                (split_directory / file.name).symlink_to(file)
        training = ("--from", "softwood", "--steps", options.steps, "--threads", options.threads)
        metrics = train_and_evaluate([dataset, *SCALE_OPTION, *training], [dataset, *SCALE_OPTION])
    precision_keys = ("mAP50", "mAP50_multi_label", "any_class_AP50", "AP50")
    print_metrics("steel", metrics, "images", "labels", *precision_keys, "review_rate")


if __name__ == "__main__":
    main()
