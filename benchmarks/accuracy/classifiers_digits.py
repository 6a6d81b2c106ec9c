"""Table V of Lampinen and others (1998), on MNIST under that table's protocol."""

import time
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

from benchmarks.support.commands import create_parser
from gradeline.cli.terminal import print_notice, print_table
from gradeline_stages.characters.normalization import normalize_glyph
from gradeline_stages.classifiers.folds import Folds
from gradeline_stages.comparison.trials import combine_trials, run_trials
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.formats.characters import read_mnist

PUBLISHED_ERROR_PERCENT = {
    **{"lda": 9.8, "qda": 3.7, "rda": 3.4, "kda": 3.7, "kda-per-class": 3.5, "rkda": 5.2},
    **{"mlp-no-decay": 5.4, "mlp": 3.5, "llr": 2.8, "tree": 16.8, "fda-mars": 6.3, "1-nn": 4.2},
    **{"3-nn": 3.8, "learning-knn": 3.6, "lvq": 4.0, "clafic": 4.3, "alsm": 3.1, "vote": 2.5},
}
COMMITTEE = ("llr", "alsm", "learning-knn")


def load_digits(directory: Path, part: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a seeded sample of MNIST's `part`: (count, 1024) pixels of 1 or -1, and labels."""
    mnist = read_mnist(directory, part)
    rows = np.random.default_rng(0).permutation(len(mnist.labels))[:count]
    ink = np.array([normalize_glyph(image, 32).ravel() > 127 for image in mnist.images[rows]])
    return np.where(ink, np.float32(1), np.float32(-1)), mnist.labels[rows].astype(np.int64)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--digits", type=int, default=8940, help="for training, and for testing")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    start_time = time.perf_counter()
    directory = options.data / "characters/mnist"
    train, labels = load_digits(directory, "train", options.digits)
    test, test_labels = load_digits(directory, "t10k", options.digits)
    pca = PCA(64, svd_solver="covariance_eigh").fit(train)
    vectors = pca.transform(train)
    folds = Folds(vectors, labels, 10, count=10, scaling="none", max_rows=len(labels))
    names = [name for name in PUBLISHED_ERROR_PERCENT if name != "vote"]
    trials = {}
    for trial in run_trials(names, folds, pca.transform(test), options.workers):
        if isinstance(trial, UsageError):
            raise SystemExit(str(trial))
        trials[trial.name] = trial
        print_notice(f"{trial.name}: {trial.tuning_s:.0f} s")
    trials["vote"] = combine_trials("vote", [trials[name] for name in COMMITTEE])
    rows: list[list[object]] = [["Classifier", "Paper %", "Here %", "Difference", "CV %", "Chosen"]]
    for name, published in PUBLISHED_ERROR_PERCENT.items():
        trial = trials[name]
        error = 100 * (trial.test_probabilities.argmax(1) != test_labels).mean()
        validation_error = (
            100
            * (trial.validation_probabilities.argmax(1) != labels[folds.validation_indices]).mean()
        )
        cells = f"{error:.1f}", f"{error - published:+.1f}", f"{validation_error:.1f}"
        settings = ", ".join(
            f"{key} {value}" for key, value in trial.settings.items() if key != "scaling"
        )
        rows.append([name, published, *cells, settings])
    print_table(rows)
    tuning_s = sum(trials[name].tuning_s for name in names)
    print(
        f"{time.perf_counter() - start_time:.0f} s in all; {tuning_s:.0f} s of CPU time in tuning"
    )


if __name__ == "__main__":
    main()
