from gradeline_stages.core.result import Defect
from gradeline_stages.wood.gaps import UNCERTAIN_GAP_CONFIDENCE, merge_gaps_and_detections

THRESHOLD = 0.45


def create_streak(confidence, top_mm, length_mm, left_mm=50, label="crack"):
    """Return a defect that is 6 mm wide, at 1 mm per pixel."""
    box_px = (left_mm, top_mm, 6, length_mm)
    return Defect(label, confidence, box_px, left_mm + 3, top_mm + length_mm / 2, 6, length_mm)


def test_a_dark_split_absorbs_the_cracks_detected_within_it():
    gap = create_streak(UNCERTAIN_GAP_CONFIDENCE, 100, 600)
    fragments = [create_streak(0.9, 200, 100), create_streak(0.5, 640, 80)]
    assert merge_gaps_and_detections([gap], fragments, THRESHOLD) == [create_streak(0.9, 100, 620)]
    assert gap == create_streak(UNCERTAIN_GAP_CONFIDENCE, 100, 600)


def test_a_dark_split_absorbs_no_other_class_and_no_crack_beside_it():
    gap = create_streak(UNCERTAIN_GAP_CONFIDENCE, 100, 600)
    others = [create_streak(0.9, 200, 100, label="marrow"), create_streak(0.9, 400, 80, 60)]
    assert merge_gaps_and_detections([gap], others, THRESHOLD) == [gap, *others]


def test_a_detection_of_half_of_a_dark_split_does_not_shorten_it():
    gap, half = create_streak(UNCERTAIN_GAP_CONFIDENCE, 100, 600), create_streak(0.9, 100, 300)
    assert merge_gaps_and_detections([gap], [half], THRESHOLD) == [create_streak(0.9, 100, 600)]
