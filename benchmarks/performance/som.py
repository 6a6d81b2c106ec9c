"""SOM training against MiniSom (the `benchmarks` extra): CPU time and quantization error."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from minisom import MiniSom  # type: ignore[import-untyped]
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

from benchmarks.support.commands import create_parser
from gradeline.cli.terminal import print_table
from gradeline_stages.classifiers.inference.distances import find_nearest
from gradeline_stages.datasets.formats.characters import read_mnist
from gradeline_stages.features.gabor import compute_gabor_jets, create_gabor_bank
from gradeline_stages.features.som import MAP_SHAPE, fit_som
from gradeline_stages.imaging.io.decode import read_image

MINISOM_EPOCHS = 10


def load_wood_jets(directory: Path, count: int) -> np.ndarray:
    """Return (count, 8) Gabor jets, sampled from the frames in `directory`."""
    frames = [read_image(path) for path in sorted(directory.iterdir())[::200]]
    patches = np.array([frame[100:164, 250:314].transpose(2, 0, 1) for frame in frames], "f") / 160
    jets = (
        np.sqrt(compute_gabor_jets(patches, create_gabor_bank()).fine)
        .transpose(0, 2, 3, 1)
        .reshape(-1, 8)
    )
    return np.random.default_rng(0).permutation(jets)[:count]


def load_digit_components(directory: Path, count: int) -> np.ndarray:
    """Return the (count, 64) principal components of the MNIST test digits in `directory`."""
    pixels = read_mnist(directory, "t10k").images[:count].reshape(count, -1) / np.float32(255)
    return PCA(64, random_state=0).fit_transform(pixels)


def fit_minisom(vectors: np.ndarray) -> np.ndarray:
    """Return the units that MiniSom fits to `vectors`: PCA initialization, and linear decay."""
    options = {"decay_function": "linear_decay_to_zero"}
    som = MiniSom(*MAP_SHAPE, vectors.shape[1], random_seed=0, **options)
    som.pca_weights_init(vectors)
    som.train(vectors, MINISOM_EPOCHS, random_order=True, use_epochs=True)
    return som.get_weights().reshape(-1, vectors.shape[1])


def measure_fit(
    fit: Callable[[np.ndarray], np.ndarray], vectors: np.ndarray
) -> tuple[float, float]:
    """Return the CPU seconds of `fit` on `vectors`, and the mean quantization error."""
    start_time = time.process_time()
    units = fit(vectors)
    cpu_s = time.process_time() - start_time
    return cpu_s, np.linalg.norm(vectors - units[find_nearest(vectors, units)], axis=1).mean()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--vectors", type=int, default=20_000, help="Gabor jets; half as many digits"
    )
    options = parser.parse_args()
    jets = load_wood_jets(options.data / "vsb/train/images", options.vectors)
    digits = load_digit_components(options.data / "characters/mnist", options.vectors // 2)
    rows = [["Vectors", "MiniSom s", "Gradeline s", "Ratio", "MiniSom error", "Gradeline error"]]
    for name, vectors in (
        (f"{len(jets):,} Gabor jets of wood, 8 values", jets),
        (f"{len(digits):,} digits, 64 KL features", digits),
    ):
        fit_som(vectors, MAP_SHAPE, 1)  # loads the kernels
        gradeline_s, gradeline_error = measure_fit(lambda data: fit_som(data, MAP_SHAPE), vectors)
        minisom_s, minisom_error = measure_fit(fit_minisom, vectors)
        times = f"{minisom_s:.2f}", f"{gradeline_s:.3f}", f"{minisom_s / gradeline_s:.0f}"
        rows.append([name, *times, f"{minisom_error:.5f}", f"{gradeline_error:.5f}"])
    print_table(rows, f"A 10 x 10 map: Gradeline's 30 epochs against {MINISOM_EPOCHS} of MiniSom")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
