"""The kernels' sort, against NumPy's."""

import numpy as np

from gradeline_stages.kernels.sorting import compute_sort_order


def test_the_order_is_that_of_a_stable_sort():
    rng = np.random.default_rng(0)
    for count in [*range(40), 1000]:
        keys = rng.choice([-np.inf, np.inf, *rng.normal(size=count // 2)], count)
        np.testing.assert_array_equal(compute_sort_order(keys), np.argsort(keys, kind="stable"))
