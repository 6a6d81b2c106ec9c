"""Direct convolution gives exactly the output of ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from gradeline_stages.kernels.avx2 import get_cpu_features
from gradeline_stages.models.detector import PROPOSAL_NETWORK_FILE, SEGMENTER_FILE, SHIPPED_MODEL
from gradeline_stages.models.direct_network import DirectNetwork, UnsupportedNetworkError
from gradeline_stages.models.onnx_runtime import load_network, open_session
from support.boards import KNOT, draw_board

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("avx2" not in get_cpu_features(), reason="needs AVX2"),
]

RELEASED_DIRECTORY = Path(__file__).parents[3] / "released"
NETWORKS = {
    "segmenter": SHIPPED_MODEL / SEGMENTER_FILE,
    "proposal network": SHIPPED_MODEL / PROPOSAL_NETWORK_FILE,
    "released segmenter": RELEASED_DIRECTORY / "detector" / SEGMENTER_FILE,
}


def assert_same_outputs(model, run):
    session = open_session(model)
    generator = np.random.default_rng(0)
    images = [draw_board(KNOT).image[96:320, :208]]
    for shape in ((16, 16, 3), (16, 208, 3), (176, 32, 3), (48, 64, 3)):
        images += [generator.integers(0, 256, shape, np.uint8)]
        images += [generator.integers(0, 2, shape, np.uint8) * 255]
    for pixels in images:
        expected = session.run(None, {"pixels": np.ascontiguousarray(pixels[None])})[0][0]
        np.testing.assert_array_equal(run(pixels), expected)


@pytest.mark.parametrize("name", NETWORKS)
def test_output_equals_onnx_runtime(name):
    model = NETWORKS[name].read_bytes()
    assert_same_outputs(model, DirectNetwork(model))


def test_extreme_weights_do_not_overflow():
    model = onnx.load(NETWORKS["proposal network"])
    for constant in model.graph.initializer:
        if len(constant.dims) == 4:
            weights = np.sign(onnx.numpy_helper.to_array(constant)) * np.int8(63)
            constant.CopyFrom(onnx.numpy_helper.from_array(weights, constant.name))
    assert_same_outputs(model.SerializeToString(), DirectNetwork(model.SerializeToString()))


def test_a_graph_with_another_operator_runs_on_onnx_runtime():
    model = onnx.load(NETWORKS["proposal network"])
    model.graph.node.append(onnx.helper.make_node("Neg", [model.graph.output[0].name], ["negated"]))
    model.graph.output[0].name = "negated"
    with pytest.raises(UnsupportedNetworkError, match="Neg"):
        DirectNetwork(model.SerializeToString())
    assert_same_outputs(model.SerializeToString(), load_network(model.SerializeToString()))


def test_partial_blocks_are_refused():
    network = DirectNetwork(NETWORKS["proposal network"].read_bytes())
    with pytest.raises(ValueError, match=r"\(20, 16, 3\)"):
        network(np.zeros((20, 16, 3), np.uint8))
