"""The classifiers against their mathematics, and as plain arrays."""

import io
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits, make_blobs
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity

from gradeline_stages import classifiers
from gradeline_stages.classifiers.folds import Folds, sample_rows
from gradeline_stages.classifiers.from_sklearn import to_discriminant
from gradeline_stages.classifiers.inference.classifier import (
    CLASSIFIER_NAMES,
    DISCRIMINANT_LAYOUTS,
    PortableClassifier,
    combine_probabilities,
)
from gradeline_stages.classifiers.registry import CLASSIFIER_SPECS
from gradeline_stages.classifiers.tuning import fit_portable, tune_classifier
from gradeline_stages.core.errors import UsageError
from gradeline_stages.kernels.prototypes import count_votes, move_prototypes

seeds = pytest.mark.parametrize("seed", range(3))


def create_blobs(classes=3, count=120, std=3.0, seed=0):
    return make_blobs(count, 5, centers=classes, cluster_std=std, random_state=seed)


def compute_squared_distances(vectors, centers):
    return ((vectors[:, None] - centers) ** 2).sum(2)


@pytest.fixture(scope="module")
def digits():
    actual = load_digits()
    return actual.images[::4], actual.target[::4], actual.images[1::16], actual.target[1::16]


@seeds
def test_votes_equal_those_of_a_full_sort(seed):
    rng = np.random.default_rng(seed)
    distances, owners = rng.integers(9, size=(20, 30)).astype(float), rng.integers(4, size=30)
    voters = owners[distances.argsort(1, kind="stable")[:, : 1 + 2 * seed]]
    assert (count_votes(distances, owners, 4, 1 + 2 * seed) == np.eye(4)[voters].sum(1)).all()


@pytest.mark.parametrize(("k", "min_ratio"), [(1, 0.0), (3, 0.0), (1, 0.6)])
def test_prototypes_move_by_the_lvq_rules(k, min_ratio):
    rng = np.random.default_rng(k)
    vectors, labels = rng.random((60, 4), np.float32), rng.integers(3, size=60)
    expected, owners = rng.random((9, 4), np.float32), np.arange(9) % 3
    planes, order = expected.T.copy(), rng.permutation(60)
    for vector, label in zip(vectors[order], labels[order], strict=True):
        distances = np.linalg.norm(expected - vector, axis=1)
        moved = distances.argsort()[: k + bool(min_ratio)]
        if min_ratio:
            is_in_window = distances[moved[0]] / distances[moved[1]] >= min_ratio
            if not (is_in_window and owners[moved[0]] != label == owners[moved[1]]):
                continue
        signs = np.where(owners[moved] == label, 1, -1)[:, None]
        expected[moved] += 0.1 * signs * (vector - expected[moved])
    move_prototypes(planes, owners, vectors, labels, order, np.full(60, 0.1), k, min_ratio)
    assert pytest.approx(expected, abs=1e-4) == planes.T


@pytest.mark.parametrize(("pooling", "shrinkage"), [(0, 0), (1, 0), (0.3, 0.4)])
def test_rda_is_friedmans(pooling, shrinkage):
    X, y = create_blobs(count=100)
    scatters = [np.cov(X[y == k].T, bias=True) * (y == k).sum() for k in range(3)]
    logs = []
    for k, size in enumerate(np.bincount(y)):
        pooled = (1 - pooling) * scatters[k] + pooling * sum(scatters)
        pooled /= (1 - pooling) * size + pooling * len(y)
        covariance = (1 - shrinkage) * pooled + shrinkage * np.trace(pooled) / 5 * np.eye(5)
        logs.append(multivariate_normal(X[y == k].mean(0), covariance).logpdf(X) + np.log(size))
    actual = classifiers.RegularisedDiscriminant(pooling, shrinkage).fit(X, y).predict_proba(X)
    assert actual == pytest.approx(softmax(np.transpose(logs), 1), abs=1e-8)


def test_kda_is_parzens_estimate_and_gives_a_tight_class_a_narrow_kernel():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    X = rng.normal(size=(200, 6)) * np.where(y, 2, 1)[:, None]
    kda = classifiers.KernelDiscriminant(per_class=True).fit(X, y)
    assert kda.widths_[0] < kda.widths_[1]
    densities = [KernelDensity(bandwidth=kda.widths_[k]).fit(X[y == k]) for k in (0, 1)]
    logs = np.transpose([density.score_samples(X[:20] + 0.5) for density in densities])
    assert kda.predict_proba(X[:20] + 0.5) == pytest.approx(softmax(logs, 1), abs=1e-6)


def test_rkda_is_a_mixture_of_round_gaussians_for_each_class():
    X, y = create_blobs(count=100, std=6)
    smoothing, logs = 0.05 * X.var(0).mean(), []
    for k, size in enumerate(np.bincount(y)):
        mixture = GaussianMixture(
            3, covariance_type="spherical", reg_covar=smoothing, tol=0.01, random_state=0
        )
        logs.append(mixture.fit(X[y == k]).score_samples(X) + np.log(size))
    actual = classifiers.ReducedKernelDiscriminant(3, 0.05).fit(X, y).predict_proba(X)
    assert actual == pytest.approx(softmax(np.transpose(logs), 1), abs=1e-8)


def test_llr_is_a_weighted_plane_through_the_neighbours():
    X, y = create_blobs(std=6)
    queries = X[:15] + 1
    actual = classifiers.LocalLinearRegression(40, ridge=1e-9).fit(X, y).predict_proba(queries)
    for query, distances, probabilities in zip(
        queries, compute_squared_distances(queries, X), actual, strict=True
    ):
        near = distances.argsort()[:40]
        roots = (1 - (distances[near, None] / distances[near].max() / 1.01) ** 1.5) ** 1.5
        design = np.column_stack([np.ones(40), X[near] - query])
        plane = np.linalg.lstsq(design * roots, np.eye(3)[y[near]] * roots)[0]
        floored = np.logaddexp(0, 20 * plane[0])
        assert probabilities == pytest.approx(floored / floored.sum(), abs=1e-5)


def test_mars_needs_its_second_order_for_an_interaction_and_prunes_noise():
    X = np.random.default_rng(0).uniform(-1, 1, (900, 4))
    y = (X[:, 0] + 0.3) * X[:, 1] > 0
    first, second = (
        classifiers.FlexibleDiscriminant(60, order).fit(X[:600], y[:600]) for order in (1, 2)
    )
    assert first.score(X[600:], y[600:]) < 0.75 < 0.92 < second.score(X[600:], y[600:])
    assert first.n_terms_ < 10


def test_condensing_keeps_few_and_stays_consistent():
    X, y = create_blobs(count=300)
    condensed = classifiers.CondensedNeighbours().fit(X, y)
    assert condensed.score(X, y) == 1
    assert len(condensed.kept_) < 100


def test_multiedit_removes_wrong_labels():
    X, y = create_blobs(count=300, std=1)
    noisy = np.where(np.arange(300) < 20, (y + 1) % 3, y)
    edited = classifiers.Multiedit().fit(X, noisy)
    assert edited.kept_.min() >= 20
    assert edited.score(X, y) == 1


@pytest.mark.slow
def test_learning_improves_on_where_it_starts(digits):
    X, y = digits[0].reshape(-1, 64), digits[1]
    for trained, start in (
        (classifiers.Alsm(2), classifiers.Clafic(2)),
        (classifiers.Lvq(20), classifiers.Lvq(20, rate=0)),
        (classifiers.LearningKnn(3, 30), classifiers.LearningKnn(3, 30, rate=0)),
        (classifiers.GeneticMlp(), classifiers.GeneticMlp(generations=1)),
    ):
        assert trained.fit(X, y).score(X, y) > start.fit(X, y).score(X, y) + 0.02, trained


def test_hopfield_recalls_damaged_patterns():
    rng = np.random.default_rng(0)
    patterns = rng.choice([-1.0, 1.0], (6, 100))
    memory = classifiers.HopfieldMemory().fit(patterns, list("abcdef"))
    assert "".join(memory.predict(patterns * rng.choice([-1, 1, 1, 1, 1], (6, 100)))) == "abcdef"


def test_vote_counts_predictions_and_average_uses_probabilities():
    members = [np.array([probabilities]) for probabilities in ([0.6, 0.4], [0.6, 0.4], [0.0, 1.0])]
    assert (
        combine_probabilities(members, "vote").argmax(),
        combine_probabilities(members, "average").argmax(),
    ) == (0, 1)
    assert combine_probabilities(members[1:], "vote").argmax() == 1  # a tie


def test_rejection_and_risk_follow_the_probabilities():
    X, y = create_blobs(2, std=9)
    names = np.array(["bad", "good"])[y]
    probabilities = classifiers.RegularisedDiscriminant().fit(X, y).predict_proba(X)
    is_doubtful = probabilities.min(1) > 0.1
    assert 0 < is_doubtful.mean() < 1
    assert (
        (classifiers.RejectOption(threshold=0.1).fit(X, y).predict(X) == -1) == is_doubtful
    ).all()
    rejecting = classifiers.MinimumRisk(reject_cost=0.1).fit(X, names)
    assert ((rejecting.predict(X) == "reject") == is_doubtful).all()
    careful = classifiers.MinimumRisk(costs=[[0, 9], [1, 0]]).fit(X, names)
    assert ((careful.predict(X) == "good") == (probabilities[:, 1] > 0.9)).all()


@pytest.mark.parametrize("features", ["KarhunenLoeve", "GaborSomFeatures", "NeocognitronFeatures"])
@pytest.mark.slow
def test_image_features_tell_digits_apart(features, digits):
    images, labels, test_images, true_labels = digits
    transformer = getattr(classifiers, features)().fit(images)
    machine = classifiers.SVC().fit(transformer.transform(images), labels)
    assert machine.score(transformer.transform(test_images), true_labels) > 0.8


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "name",
    ["nearest-mean", "naive-bayes", "lda", "qda", "perceptron", "mlp", "svm", "tree", "1-nn"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_discriminant_matches_scikit_learn(name, classes):
    X, y = create_blobs(classes, 300, std=4)
    settings = {key: values[0] for key, values in CLASSIFIER_SPECS[name].grid.items()}
    fitted = CLASSIFIER_SPECS[name].create_estimator(settings, X).fit(X[:150], y[:150])
    answers = to_discriminant(fitted, X[:150], y[:150]).compute_scores(X).argmax(1)
    is_decided = np.ones(300, bool)
    if name == "svm" and classes > 2:  # where no class wins all its duels, the rules differ
        is_decided = fitted.decision_function(X).max(1) > classes - 1.5
    assert (answers == fitted.predict(X))[is_decided].all() and is_decided.mean() > 0.9


@pytest.mark.parametrize("name", [*CLASSIFIER_NAMES, "vote", "average=lda+1-nn"])
@pytest.mark.slow
def test_tuned_classifier_round_trips_through_npz(name):
    X, y = create_blobs(count=90, std=1.5, seed=1)
    labels = np.array([0, 1, 3])[y]  # class 2 has no samples
    fitted = tune_classifier(
        name, Folds(X[:60], labels[:60], 4, count=2, scaling="standard")
    ).classifier
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **fitted.to_arrays())
    loaded = PortableClassifier.from_arrays(np.load(io.BytesIO(file.getvalue())))
    probabilities = loaded.predict_proba(X[60:])
    assert (probabilities == fitted.predict_proba(X[60:])).all()
    assert (probabilities.argmax(1) == labels[60:]).mean() > 0.8
    assert probabilities.sum(1) == pytest.approx(1) and not probabilities[:, 2].any()
    assert loaded.predict_proba(X[:0]).shape == (0, 4)


def test_the_stored_names_of_format_1_stay():
    stored = {
        "Linear": "weights biases",
        "HiddenLayer": "hidden_weights hidden_biases weights biases",
        "Gaussians": "means whiteners log_weights counts",
        "Subspaces": "mean bases",
        "Splines": "axes signs knots weights biases",
        "Tree": "axes thresholds children log_chances",
        "Attractors": "thresholds patterns duals",
        "Neighbours": "prototypes counts k",
        "Kernels": "centres widths log_weights counts",
        "RadialBasis": "centres gamma weights biases",
        "Duels": "centres counts gamma weights biases",
        "LocalPlanes": "prototypes targets neighbours ridge",
    }
    assert {name: " ".join(DISCRIMINANT_LAYOUTS[name].keys) for name in stored} == stored


def test_newer_classifier_format_is_rejected():
    arrays = fit_portable("lda", *create_blobs()).to_arrays() | {"format_version": np.array(2)}
    with pytest.raises(ValueError, match="upgrade Gradeline"):
        PortableClassifier.from_arrays(arrays)


def test_registry_names_resolve_in_any_spelling():
    assert tuple(CLASSIFIER_SPECS) == CLASSIFIER_NAMES
    assert fit_portable("1NN", *create_blobs()).name == "1-nn"
    with pytest.raises(UsageError, match="did you mean 'alsm'"):
        fit_portable("aslm", *create_blobs())


def test_a_committee_in_a_model_answers_as_its_members_do():
    X, y = create_blobs(std=6)
    committee = fit_portable("Vote=LDA + 1nn+tree", X, y)
    members = [fit_portable(name, X, y).predict_proba(X + 1) for name in ("lda", "1-nn", "tree")]
    assert committee.name == "vote=lda+1-nn+tree"
    assert committee.predict_proba(X + 1) == pytest.approx(
        combine_probabilities(members, "vote"), abs=1e-6
    )
    for wrong, cause in (("vote=lda+lda", "two members"), ("lda=svm+qda", "no committee")):
        with pytest.raises(UsageError, match=cause):
            fit_portable(wrong, X, y)


def test_probabilities_are_calibrated():
    X, y = create_blobs(count=2400, std=7)
    probabilities = fit_portable("1-nn", X[:600], y[:600]).predict_proba(X[600:])
    assert probabilities.max(1).mean() == pytest.approx(
        (probabilities.argmax(1) == y[600:]).mean(), abs=0.05
    )


def test_a_few_right_answers_do_not_make_it_certain():
    X, y = create_blobs(count=30, std=0.5)
    assert 0.9 < fit_portable("lda", X, y).predict_proba(X).max(1).mean() < 0.99


def test_folds_keep_groups_whole_and_learn_scaling_from_their_own_rows():
    X, y = create_blobs()
    groups = np.arange(120) // 10
    for fold in Folds(X, y, 3, groups=groups).folds:
        assert not set(groups[fold.train_indices]) & set(groups[fold.validation_indices])
        assert fold.get_projection("standard", None)(X[fold.train_indices]).mean(
            0
        ) == pytest.approx(0)


@pytest.mark.parametrize("name", ["lda", "svm", "rda"])
def test_a_fold_may_hold_out_all_of_one_of_two_classes(name):
    X, y = create_blobs(2, 40, std=0.5)
    groups = np.where(y, 0, np.arange(40) + 1)
    assert (fit_portable(name, X, y, groups=groups).compute_scores(X).argmax(1) == y).all()


def test_a_sample_keeps_a_rare_class():
    labels = np.repeat([0, 1, 2], [9000, 1000, 3])
    assert np.bincount(labels[sample_rows(labels, 103)]) == pytest.approx([90, 10, 3], abs=1)


@pytest.mark.slow
def test_inference_does_not_import_scikit_learn():
    module = "gradeline_stages.classifiers.inference.classifier"
    code = f"import sys, {module}; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
