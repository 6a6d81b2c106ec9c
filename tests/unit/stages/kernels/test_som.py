"""SOM kernels, compared with NumPy reference implementations."""

import numpy as np
import pytest

from gradeline_stages.features.som import MultilayerSom, create_lattice, fit_som
from gradeline_stages.kernels import som

seeds = pytest.mark.parametrize("seed", range(4))


def find_reference_winners(vectors, units):
    return ((vectors[:, None] - units) ** 2).sum(2).argmin(1)


@pytest.mark.parametrize(("axes", "length"), [(3, 1), (8, 511), (8, 1300), (4, 512)])
def test_winners_match_brute_force_search(axes, length):
    rng = np.random.default_rng(length)
    planes = rng.random((2, axes, length), np.float32)
    units = rng.random((100, axes), np.float32)
    for plane, actual in zip(planes, som.find_winners(planes, units), strict=True):
        assert (actual == find_reference_winners(plane.T, units)).all()


@pytest.mark.parametrize("unit_count", [1, 2, 65, 129])
def test_each_unit_is_the_winner_of_its_own_weights(unit_count):
    units = np.random.default_rng(0).random((unit_count, 8), np.float32)
    assert som.find_winners(units.T[None].copy(), units)[0].tolist() == list(range(unit_count))


@seeds
def test_batch_update_equals_neighborhood_weighted_mean(seed):
    rng = np.random.default_rng(seed)
    vectors, units = rng.random((3, 200), np.float32), rng.random((9, 3), np.float32)
    winners = find_reference_winners(vectors.T, units).astype(np.int32)
    neighborhood = rng.random((9, 9))
    expected = [np.average(vectors, 1, neighborhood[unit, winners]) for unit in range(9)]
    som.update_units(vectors, winners, neighborhood, units)
    assert units == pytest.approx(np.array(expected), abs=1e-5)


def test_fitted_som_quantizes_data_and_preserves_topology():
    vectors = np.random.default_rng(0).random((5000, 2)) * (2, 1)
    units = fit_som(vectors, (10, 10))
    assert (
        np.linalg.norm(vectors - units[find_reference_winners(vectors, units)], axis=1).mean()
        < 0.07
    )
    distances = [
        np.linalg.norm(u[:, None] - u, axis=2).ravel() for u in (units, create_lattice((10, 10)))
    ]
    assert np.corrcoef(*distances)[0, 1] > 0.85


@seeds
def test_multilayer_histograms_match_per_pixel_reference(seed):
    rng = np.random.default_rng(seed)
    layers = MultilayerSom.fit(rng.random((2000, 8)), rng.random((2000, 8)))
    fine, coarse = rng.random((1, 8, 8, 8), np.float32), rng.random((1, 8, 4, 4), np.float32)
    zones = rng.random((2, 8, 8), np.float32)
    expected = np.zeros((2, 100))
    for y, x in np.ndindex(8, 8):
        pair = np.array([fine[0, :, y, x], coarse[0, :, y // 2, x // 2]])
        expected[:, layers.chain_table[*find_reference_winners(pair, layers.units)]] += zones[
            :, y, x
        ]
    assert layers.compute_histograms(fine, coarse, zones)[0] == pytest.approx(expected, abs=1e-4)
    assert len(np.unique(layers.chain_table)) > 90
