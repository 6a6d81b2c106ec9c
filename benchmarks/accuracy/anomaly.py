"""Train an anomaly model on the defect-free training frames, and score it on the val frames."""

from benchmarks.support.commands import FRAME_SCALE_OPTION, create_parser
from benchmarks.support.training import print_metrics, train_and_evaluate


def main() -> None:
    frames = create_parser(__doc__).parse_args().data / "vsb"
    metrics = train_and_evaluate(
        ["--good-only", frames / "train", *FRAME_SCALE_OPTION],
        [frames / "val", *FRAME_SCALE_OPTION],
    )
    flagged_keys = ("defective_images_flagged", "clean_images_flagged")
    print_metrics("val", metrics, "image_AUROC", *flagged_keys, "any_class_AP50", "review_rate")


if __name__ == "__main__":
    main()
