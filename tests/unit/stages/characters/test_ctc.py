from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest

from gradeline_stages.characters.ctc import compute_likelihoods


@pytest.mark.parametrize("seed", range(3))
def test_likelihoods_equal_the_sum_over_all_paths(seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(3), 5)
    expected = defaultdict(float)
    for path in product(range(3), repeat=5):
        sequence = tuple(label for label, _ in groupby(path) if label)
        expected[sequence] += probabilities[range(5), path].prod()
    assert compute_likelihoods(probabilities, list(expected)) == pytest.approx([*expected.values()])
