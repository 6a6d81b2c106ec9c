"""Self-organizing maps (SOM), and the multilayer SOM of Lampinen and Smolander."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gradeline_stages.kernels.som import compute_chain_histograms, find_winners, update_units

MAP_SHAPE = (10, 10)
CHAIN_UNITS = 100


def create_lattice(shape: tuple[int, int]) -> np.ndarray:
    """Return the (rows * columns, 2) float32 grid coordinates of a map of `shape`."""
    return np.indices(shape).reshape(2, -1).T.astype(np.float32)


def fit_som(vectors: np.ndarray, shape: tuple[int, int], epochs: int = 30) -> np.ndarray:
    """Fit a SOM with Kohonen's batch algorithm and deterministic PCA initialization.

    Parameters
    ----------
    vectors : (N, D) ndarray
    shape : tuple of int
        Rows and columns of the map.
    epochs : int
        Number of passes, over which the Gaussian neighborhood shrinks geometrically.

    Returns
    -------
    units : (rows * columns, D) ndarray of float32
    """
    planes = np.ascontiguousarray(vectors.T, np.float32)
    coordinates = create_lattice(shape)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(planes)))
    principal = (axes * np.sqrt(np.maximum(variances, 0))).T[::-1][:2]
    centered_coordinates = (coordinates - coordinates.mean(0)) / max(shape) * 3
    units = (planes.mean(1) + centered_coordinates[:, : len(principal)] @ principal).astype(
        np.float32
    )
    squared_distances = ((coordinates[:, None] - coordinates) ** 2).sum(2).astype(np.float64)
    for radius in np.geomspace(max(shape) / 3, 0.2, epochs):
        update_units(
            planes,
            find_winners(planes[None], units)[0],
            np.exp(-squared_distances / (2 * radius**2)),
            units,
        )
    return units


@dataclass(frozen=True)
class MultilayerSom:
    """Maps each pixel's fine and coarse vector to one feature value.

    Both vectors go through one 10 x 10 map, and the coordinates of the two winners through a
    chain of 100 units. There are only 100 x 100 such pairs, so the chain is kept as a table.
    """

    units: np.ndarray  # (100, d)
    chain_table: np.ndarray  # (100, 100) uint8

    @classmethod
    def fit(cls, fine: np.ndarray, coarse: np.ndarray) -> MultilayerSom:
        """Fit both layers to `fine` and `coarse`, the (N, D) vectors of the same N pixels."""
        units = fit_som(np.concatenate([fine, coarse]), MAP_SHAPE)
        coordinates = create_lattice(MAP_SHAPE)
        winners = find_winners(np.ascontiguousarray([fine.T, coarse.T], np.float32), units)
        chain = fit_som(
            np.hstack([coordinates[winners[0]], coordinates[winners[1]]]), (CHAIN_UNITS, 1)
        )
        first, second = np.indices((len(units),) * 2).reshape(2, -1)
        pairs = np.ascontiguousarray(np.hstack([coordinates[first], coordinates[second]]).T)
        table = find_winners(pairs[None], chain).reshape(len(units), -1)
        return cls(units, table.astype(np.uint8))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> MultilayerSom:
        """Restore an instance from the `arrays` that `to_arrays` returned."""
        return cls(arrays["units"], arrays["chain_of"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fitted arrays. The keys are part of the stored model format."""
        return {"units": self.units, "chain_of": self.chain_table}

    def compute_histograms(
        self, fine: np.ndarray, coarse: np.ndarray, zones: np.ndarray
    ) -> np.ndarray:
        """Compute spatially weighted histograms of the second-layer winners.

        Parameters
        ----------
        fine : (N, D, H, W) ndarray of float32
        coarse : (N, D, H // 2, W // 2) ndarray of float32
        zones : (Z, H, W) ndarray of float32
            Pixel weights of each histogram.

        Returns
        -------
        histograms : (N, Z, 100) ndarray of float32
        """
        winners = [
            find_winners(planes.reshape(*planes.shape[:2], -1), self.units).reshape(
                len(planes), *planes.shape[2:]
            )
            for planes in (fine, coarse)
        ]
        return compute_chain_histograms(
            winners[0], winners[1], self.chain_table, zones, CHAIN_UNITS
        )
