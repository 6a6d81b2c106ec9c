"""`gradeline compare`, on tables and on images."""

import json
from dataclasses import replace
from xml.etree.ElementTree import fromstring

import cv2
import numpy as np
import pytest
from sklearn.datasets import load_digits

from gradeline_stages.classifiers import LeNetFeatures
from gradeline_stages.classifiers.folds import Folds
from gradeline_stages.comparison.compare import TrialOptions, compare
from gradeline_stages.comparison.costs import read_costs
from gradeline_stages.comparison.inputs.feature_table import read_feature_tables
from gradeline_stages.comparison.inputs.image_set import read_image_sets
from gradeline_stages.comparison.inputs.samples import Samples, TrainTestSplit, split_train_test
from gradeline_stages.comparison.metrics import compute_error_reject_curve, evaluate_trial
from gradeline_stages.comparison.plots import render_training_plots
from gradeline_stages.comparison.selection import rank_and_select
from gradeline_stages.comparison.trials import Trial
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.loader import read_dataset
from support.boards import save_image
from support.cli import run_cli

CLASSES = ["<b>bad</b>", "$good$", "節"]


def generate_samples(count, seed):
    """The second feature tells the classes apart, and the others are noise."""
    labels = np.arange(count) % 3
    values = np.random.default_rng(seed).normal(size=(count, 3))
    values[:, 1] += 4 * labels
    return Samples(values, labels, None, ("noise", "signal", "more noise"))


def test_a_table_gives_a_ranking_and_a_report(tmp_path):
    samples = generate_samples(90, 0)
    rows = (
        ";".join([str(index), CLASSES[label], *map(str, values)]).replace(".", ",")
        for index, (label, values) in enumerate(zip(samples.labels, samples.values, strict=True))
    )
    table = tmp_path / "stoppers.csv"
    table.write_text("\n".join(["ID;Grade;noise;signal;more noise", *rows]), encoding="utf-8")
    options = (
        "--classifiers",
        "LDA,clafic,vote,average=lda+1nn",
        "--reject-cost",
        0.2,
        "--workers",
        2,
    )
    process = run_cli("compare", table, "--label", "grade", *options, "--out", tmp_path / "out")
    comparison = json.loads((tmp_path / "out/comparison.json").read_text(encoding="utf-8"))
    assert "'ID' (an identifier)" in process.stderr
    assert "Cross-validation chooses lda" in process.stdout
    assert (comparison["train_samples"], comparison["test_samples"], comparison["features"]) == (
        60,
        30,
        3,
    )
    by_name = {row["name"]: row for row in comparison["classifiers"]}
    assert by_name["lda"]["test_error"] < 0.15 < by_name["clafic"]["test_error"]
    assert np.sum(by_name["vote"]["confusion"], 1).tolist() == [10, 10, 10]
    assert comparison["ranking"][0]["name"] == comparison["subsets"][-1]["features"][0] == "signal"
    page = (tmp_path / "out/comparison.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;bad" in page and "<b>bad" not in page
    assert page.count("data:image/svg+xml") == 3
    assert len((tmp_path / "out/comparison.csv").read_text().splitlines()) == 6
    assert by_name["average=lda+1-nn"]["parameters"] == {"members": ["lda", "1-nn"]}
    assert comparison["decisions"][-1]["name"] == "clafic"
    assert "Rejected %" in page and "Rejected %" in process.stdout


def test_test_set_does_not_affect_model_selection():
    def get_selection(test):
        parts = TrainTestSplit(generate_samples(60, 0), test, CLASSES)
        comparison = compare(parts, TrialOptions(["knn", "rda", "svm", "average"], folds=3), print)[
            0
        ]
        rows = [(row.name, row.cv_error, row.parameters) for row in comparison.classifiers]
        return (
            comparison.chosen,
            rows,
            comparison.ranking,
            [item.features for item in comparison.subsets],
        )

    other = generate_samples(30, 2)
    assert get_selection(generate_samples(30, 1)) == get_selection(
        replace(other, values=9 - 5 * other.values)
    )


def test_a_classifier_that_cannot_be_fitted_does_not_stop_the_others():
    parts = TrainTestSplit(generate_samples(9, 0), generate_samples(9, 1), CLASSES)
    comparison = compare(parts, TrialOptions(["qda", "nearest-mean", "vote"]), print)[0]
    assert comparison.chosen == "nearest-mean"
    assert comparison.not_fitted[0].startswith("qda cannot be fitted")
    assert comparison.not_fitted[1].startswith("vote is left out")


def test_costs_are_read_by_name_and_decide_the_answers(tmp_path):
    (table := tmp_path / "costs.csv").write_text("Costs\n;GOOD;bad\nbad;9,5;0\ngood;0;1\n")
    probabilities = np.array([[0.01, 0.99], [0.08, 0.92], [0.3, 0.7], [0.9, 0.1]])
    trial, truth = Trial("a", "", {}, probabilities, probabilities, 0, 0, 0), np.array([0, 1, 1, 0])
    for reject_cost, cost, rejected in ((None, 9.5 + 1, 0), (0.5, 9.5 + 0.5 + 0.5, 0.5)):
        decision = read_costs(table, reject_cost, ["bad", "good"]).decide(trial, truth, truth)
        assert (decision.test_cost, decision.test_rejected) == (cost / 4, rejected)
    with pytest.raises(UsageError, match="'fair' needs one row"):
        read_costs(table, None, ["bad", "fair", "good"])


def test_text_is_a_feature_only_when_named(tmp_path):
    train, test, notes = tmp_path / "train.csv", tmp_path / "test.csv", []
    train.write_text("y,boardId,species,lamp,size\na,7,Pine,0.1,2\nb,7,oak,0.1,3\nb,4,pine,0.1,5")
    test.write_text("size,species,y,boardId\n8,PINE,a,4\n9,elm,b,5")
    assert read_feature_tables(train, None, "y", report=notes.append)[0].columns == ("size",)
    train_samples, test_samples = read_feature_tables(
        train, test, "y", features=["species", "size"], group="boardId", report=notes.append
    )
    assert train_samples.columns == ("species = oak", "species = pine", "size")
    assert train_samples.values.tolist() == [[0, 1, 2], [1, 0, 3], [0, 1, 5]]
    assert test_samples.values.tolist() == [[0, 1, 8], [0, 0, 9]]
    assert notes[-1] == "warning: 1 values of 'boardId' are in both tables"


def test_groups_that_leave_one_class_to_learn_are_refused():
    groups = np.arange(12) // 6
    samples = Samples(np.ones((12, 1)), np.array(["a", "b"], object)[groups], groups)
    with pytest.raises(UsageError, match="leaves one class"):
        split_train_test(samples, None, 0, print)


def test_forward_selection_can_take_every_feature_but_a_constant():
    values = np.random.default_rng(0).normal(size=(90, 3))
    values[:, 2] = 0.1
    samples = Samples(values, (values[:, 0] > values[:, 1]).astype(int), None, ("a", "b", "c"))
    ranking, subsets = rank_and_select(samples, samples, 0)
    assert sorted(subsets[-1].features) == sorted(item.name for item in ranking) == ["a", "b"]


def test_row_has_a_wilson_interval_and_a_mcnemar_p_value():
    def create_trial(error_count):
        return Trial(
            "a", "", {}, None, np.eye(2)[(np.arange(100) < error_count).astype(int)], 0, 0, 0
        )

    row = evaluate_trial(create_trial(10), 0.1, create_trial(4), np.zeros(100, int), ["a", "b"])
    assert row.interval == pytest.approx((0.0552, 0.1744), abs=1e-4)
    assert row.p_against_chosen == pytest.approx(2 / 2**6, abs=1e-4)
    assert row.confusion == [[90, 10], [0, 0]]


def test_rejecting_low_confidence_samples_removes_their_errors():
    confidence = np.repeat([0.5, 0.75, 1.0], [10, 10, 80])
    points = compute_error_reject_curve(confidence, np.arange(100) < 19)
    assert points == [[0, 0.19, 0.5], [0.1, 0.1, 0.25], [0.2, 0, 0]]


def test_class_directories_are_compared_on_the_best_feature_set(tmp_path):
    digits = load_digits(n_class=3)
    for index, (image, label) in enumerate(zip(digits.images[:60], digits.target, strict=False)):
        pixels = cv2.resize((image * 15).astype(np.uint8), (30 + index % 5, 40))
        save_image(
            tmp_path / ("train" if index < 45 else "test") / f"{label}" / f"{index}.png", pixels
        )
    (tmp_path / "train/0/broken.png").write_bytes(b"no image")
    options = ("--features", "kl,neocognitron", "--classifiers", "1-nn", "--format", "json")
    process = run_cli("compare", tmp_path, *options)
    comparison = json.loads(process.stdout)
    assert "broken.png" in process.stderr
    assert (comparison["train_samples"], comparison["test_samples"]) == (45, 15)
    best = min(comparison["feature_sets"], key=lambda row: row["cv_error"])
    assert comparison["image_features"] == best["name"]
    assert comparison["classifiers"][0]["test_error"] < 0.2


def test_labelled_regions_are_samples_grouped_by_their_image(dataset):
    images = [image for image in read_dataset(dataset) if image.labels]
    samples, _ = read_image_sets(dataset, None, None, print)
    assert samples.labels.tolist() == [label for image in images for label in image.labels]
    assert np.bincount(samples.groups).tolist() == [len(image.labels) for image in images]


@pytest.mark.torch
def test_lenet_features_are_learnt_from_the_labels():
    pytest.importorskip("torch")
    digits = load_digits(n_class=2)
    features = LeNetFeatures(steps=15).fit_transform(digits.images[:80], digits.target[:80])
    means = np.array([features[digits.target[:80] == k].mean(0) for k in (0, 1)])
    nearest = ((features[:, None] - means) ** 2).sum(2).argmin(1)
    assert (nearest == digits.target[:80]).mean() > 0.9


def test_plots_are_valid_svg_for_any_class_name():
    samples = generate_samples(12, 0)
    plots = render_training_plots(
        Folds(samples.values, samples.labels, 3), ["bell\a", *CLASSES[:2]]
    )
    assert "<b>bad</b>" in "".join(fromstring(next(iter(plots.values()))).itertext())
