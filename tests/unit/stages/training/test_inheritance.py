"""Adapting a detector on labels of only some of its classes."""

import pytest

import gradeline
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.models.detector import SHIPPED_MODEL
from gradeline_stages.synthetic.wood.scenes import Scene, write_dataset
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from gradeline_stages.training.detector.train import train_detector
from gradeline_stages.training.options import TrainingOptions
from support.boards import KNOT, MM_PER_PX, draw_board

CRACK = SyntheticDefect("crack", 100, 80, 4, 90)


@pytest.mark.slow
def test_refit_on_knot_labels_still_finds_cracks(tmp_path, inspector):
    def draw_scene(seed):
        """Every other board has a crack, which is not labelled."""
        defects = (KNOT, CRACK)[: 1 + seed % 2]
        scene = draw_board(*defects, size_mm=(140, 160), seed=seed, margin_mm=5)
        return Scene(scene.image, scene.boxes[:1], scene.labels[:1])

    write_dataset(tmp_path / "data", ((str(seed), draw_scene(seed)) for seed in range(14)))
    options = TrainingOptions(
        mm_per_px=(MM_PER_PX, MM_PER_PX), start=SHIPPED_MODEL, refit=True, threads=1
    )
    model = train_detector(DatasetFileIndex(tmp_path / "data"), tmp_path / "model", options, print)
    assert set(model.manifest.classes) >= {"crack", "resin", "marrow", "live_knot"}
    adapted = gradeline.Inspector(model=tmp_path / "model", mm_per_px=MM_PER_PX)
    image = draw_scene(99).image
    expected, result = inspector(image), adapted(image)
    expected_crack, crack = (max(r.defects, key=lambda d: d.along_mm) for r in (expected, result))
    assert crack.along_mm == pytest.approx(CRACK.along, rel=0.2)
    assert (crack.label, result.grade) == (expected_crack.label, expected.grade)
    assert crack.probabilities["crack"] == pytest.approx(
        expected_crack.probabilities["crack"], abs=0.1
    )
