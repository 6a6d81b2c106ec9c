"""Every estimator keeps scikit-learn's conventions."""

from contextlib import suppress
from unittest import SkipTest

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from gradeline_stages import classifiers
from gradeline_stages.classifiers.estimators import image_features, standard
from gradeline_stages.features import whole_image

pytestmark = pytest.mark.slow

FAST_PARAMETERS = {
    "GeneticMlp": {"generations": 20},
    "LabelledSom": {"side": 4, "epochs": 5},
    "LeNetFeatures": {"steps": 1, "batch": 4},
    "NeocognitronFeatures": {"planes": (3, 4)},
    "ReducedKernelDiscriminant": {"n_components": 3},
    "FlexibleDiscriminant": {"max_terms": 10},
}
ESTIMATORS = [
    getattr(classifiers, name)(**FAST_PARAMETERS.get(name, {}))
    for name in classifiers.__all__
    if not hasattr(standard, name)
]


@parametrize_with_checks([*ESTIMATORS, classifiers.KernelDiscriminant(per_class=True)])
def test_estimator_passes_scikit_learn_checks(estimator, check, monkeypatch):
    if isinstance(estimator, classifiers.LeNetFeatures):
        pytest.importorskip("torch")
    monkeypatch.setattr(whole_image, "TRAINING_PIXELS", 300)
    monkeypatch.setattr(image_features, "PATCHES", 300)
    with suppress(SkipTest):  # the parts of checks that need pandas or the array API
        check(estimator)
