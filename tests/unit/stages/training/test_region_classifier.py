"""The MLP's training and calibration, on data with a known answer."""

import msgspec
import numpy as np
import pytest

from gradeline_stages.classifiers.inference.mlp import Mlp, softmax
from gradeline_stages.kernels.segmenter_output import SHAPE_FEATURE_COUNT
from gradeline_stages.models.detector import BOX_OUTPUTS, DetectorManifest, locate_detector_columns
from gradeline_stages.training.detector.calibration import calibrate_probabilities
from gradeline_stages.training.detector.mlp import MlpSchedule, fit_mlp
from gradeline_stages.training.detector.region_classifier import RegionExamples, remap_classes
from gradeline_stages.training.parallel import CHUNK_SIZE, map_chunks

MANIFEST = DetectorManifest(
    name="test",
    classes=["crack", "knot"],
    streak_classes=[],
    longest_mm=100,
    finest_mm_per_px=(0.5, 0.5),
    coarsest_mm_per_px=1,
)


@pytest.fixture(scope="module")
def xor_problem():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 2))
    labels = (points.prod(1) > 0).astype(int)
    inputs = (points * (1, 50) + (3, -200)).astype(np.float32)

    def compute_gradient(outputs, rows):
        return softmax(outputs) - np.eye(2)[labels[rows]]

    mlp = fit_mlp(inputs[:1500], (32, 2), compute_gradient, MlpSchedule(600, 1e-2, 0), rng)
    return inputs, labels, compute_gradient, mlp


def test_mlp_learns_xor_from_unstandardized_inputs(xor_problem):
    inputs, labels, _, mlp = xor_problem
    assert (mlp.compute_outputs(inputs[1500:]).argmax(1) == labels[1500:]).mean() > 0.93


def test_fine_tuning_at_zero_learning_rate_preserves_outputs(xor_problem):
    inputs, _, compute_gradient, mlp = xor_problem
    schedule = MlpSchedule(3, learning_rate=0)
    tuned = fit_mlp(inputs[:100], mlp, compute_gradient, schedule, np.random.default_rng(0))
    assert tuned.compute_outputs(inputs) == pytest.approx(mlp.compute_outputs(inputs), abs=1e-2)


@pytest.fixture(scope="module")
def calibration_problem():
    """A random MLP, and examples on which the segmenter's class is right 90% of the time."""
    rng = np.random.default_rng(0)
    count = 1000
    labels = rng.integers(2, size=count)
    predictions = np.where(rng.random(count) < 0.9, labels, 1 - labels)
    probabilities = np.where(np.eye(2)[predictions], 0.9, 0.1)
    other_features = rng.random((count, 4 + SHAPE_FEATURE_COUNT))
    inputs = np.hstack([other_features, probabilities, np.log(probabilities)], dtype=np.float32)
    mlp = create_random_mlp(rng, inputs.shape[1], 3)
    mlp.weights[0][:, -4:] = 0
    ones = np.ones(count)
    examples = RegionExamples(inputs, labels, ones, np.zeros((count, 4)), ones > 0, ones / 2)
    return examples, mlp, calibrate_probabilities(mlp, examples, MANIFEST)


def test_calibration_uses_the_segmenter_class_when_the_mlp_is_uninformative(calibration_problem):
    examples, _, calibrated = calibration_problem
    probabilities = softmax(calibrated.compute_outputs(examples.inputs)[:, :-BOX_OUTPUTS])
    assert (probabilities.argmax(1) == examples.labels).mean() == pytest.approx(0.9, abs=0.03)
    assert probabilities.max(1).mean() == pytest.approx(0.9, abs=0.04)


def test_calibration_leaves_the_box_outputs_unchanged(calibration_problem):
    examples, mlp, calibrated = calibration_problem
    expected = mlp.compute_outputs(examples.inputs)[:, -BOX_OUTPUTS:]
    actual = calibrated.compute_outputs(examples.inputs)[:, -BOX_OUTPUTS:]
    assert actual == pytest.approx(expected, abs=1e-5)


def create_random_mlp(rng, input_count, output_count):
    shapes = [(16, input_count), (8, 16), (output_count + BOX_OUTPUTS, 8)]
    return Mlp(
        [rng.normal(0, 0.2, shape).astype(np.float32) for shape in shapes],
        [rng.normal(0, 0.2, shape[0]).astype(np.float32) for shape in shapes],
    )


def test_calibration_uses_the_patch_network_when_only_it_is_informative():
    rng = np.random.default_rng(0)
    manifest = msgspec.structs.replace(MANIFEST, has_patch_network=True)
    columns = locate_detector_columns(manifest)
    labels = rng.integers(3, size=1000)  # the last is sound wood
    inputs = -rng.random((1000, 4 + columns.count_columns()), np.float32)
    mlp = create_random_mlp(rng, inputs.shape[1], 3)
    mlp.weights[0][:, columns.patch_logs] = 0
    inputs[:, columns.patch_logs] = np.log(np.where(np.eye(3)[labels], 0.8, 0.1))
    ones = np.ones(1000)
    examples = RegionExamples(inputs, labels, ones, np.zeros((1000, 4)), ones > 0, ones / 2)
    logits = calibrate_probabilities(mlp, examples, manifest).compute_outputs(inputs)
    assert (logits[:, :-BOX_OUTPUTS].argmax(1) == labels).all()


@pytest.mark.parametrize("had_patch_network", [False, True])
def test_remapped_mlp_keeps_its_outputs_for_reordered_classes(had_patch_network):
    rng = np.random.default_rng(0)
    source = msgspec.structs.replace(MANIFEST, has_patch_network=had_patch_network)
    target = msgspec.structs.replace(MANIFEST, classes=["knot", "crack"], has_patch_network=True)
    old, new = map(locate_detector_columns, (source, target))
    inputs = rng.normal(size=(20, 4 + new.count_columns())).astype(np.float32)
    patch_columns = new.patch_logs[[1, 0, 2]][: len(old.patch_logs)]
    old_columns = np.r_[:4, patch_columns, new.shape, new.probabilities[::-1], new.logs[::-1]]
    mlp = create_random_mlp(rng, len(old_columns), 3)
    expected = mlp.compute_outputs(inputs[:, old_columns].copy())
    expected[:, :2] = expected[:, [1, 0]]
    actual = remap_classes(mlp, source, target).compute_outputs(inputs)
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_chunks_keep_their_order_and_start_indices_across_processes():
    items = list(range(1100))
    outputs = map_chunks(lambda start, chunk: [(start, item) for item in chunk], items, 2)
    assert outputs == [(item - item % CHUNK_SIZE, item) for item in items]
