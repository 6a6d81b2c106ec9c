"""Forms drawn for the tests of the form stages, and what happens to paper."""

import cv2
import numpy as np

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result
from gradeline_stages.core.stage import run_stages
from gradeline_stages.forms.resources import FormResources
from gradeline_stages.forms.stages.recognition import RecognitionStage
from gradeline_stages.forms.stages.registration import FormRegistrationStage
from gradeline_stages.forms.stages.segmentation import FormSegmentationStage
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template

WIDTH, HEIGHT = 1629, 2304  # the size at which templates are drafted
SENTENCES = ["Mark one box in each row, in dark ink.", "Hand this sheet to the foreman by noon."]


def draw_text(page, text, x, y, size=1.0, weight=2):
    cv2.putText(page, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, 0, weight, cv2.LINE_AA)


def create_titled_page(title="Kiln check, morning shift", sentences=SENTENCES):
    page = np.full((HEIGHT, WIDTH), 255, np.uint8)
    draw_text(page, title, 140, 220, 2.2, 4)
    for row, sentence in enumerate(sentences):
        draw_text(page, sentence, 140, 2000 + 70 * row, 1.2)
    return page


def draw_cells(page, field, is_round=False, has_labels=False):
    cells = field.cells.round().astype(int).tolist()
    for left, top, right, bottom in cells:
        if is_round:
            center = ((left + right) // 2, (top + bottom) // 2)
            cv2.circle(page, center, (right - left) // 2, 0, 2, cv2.LINE_AA)
        else:
            cv2.rectangle(page, (left, top), (right, bottom), 0, 2)
    for question in field.questions if has_labels else []:
        for cell, label in zip(question, field.option_labels, strict=True):
            left, top, right, bottom = cells[cell]
            draw_text(page, label, (left + right) // 2 - 6, (top + bottom) // 2 + 6, 0.55, 1)
    return field


def create_choice_field(name, x, y, count=4, side=40, step=110, kind="choose_many", **options):
    box = (x, y, step * (count - 1) + side, side)
    return FormField(name=name, type=kind, box=box, columns=count, cell=(side, side), **options)


def create_questionnaire(
    name="check", rows=8, side=40, is_round=False, kind="choose_many", **heading
):
    page = create_titled_page(**heading)
    fields = [
        create_choice_field(f"q{n}", 700, 400 + 110 * n, side=side, kind=kind) for n in range(rows)
    ]
    for index, field in enumerate(fields):
        draw_text(page, f"Kiln number {index + 1}", 140, round(field.box[1]) + 32)
        draw_cells(page, field, is_round, has_labels=is_round)
    return Template(name, [page], fields, [])


def draw_mark(page, cell, style, rng, pen=3, shade=40):
    corner, size = cell[:2], cell[2:] - cell[:2]
    zigzag = [(n / 9 + 0.25 * (n % 2) - 0.12, n % 2) for n in range(10)]
    strokes = {
        "tick": [[(0.15, 0.5), (0.4, 0.85), (1.1, -0.15)]],
        "cross": [[(0.05, 0.05), (0.95, 0.95)], [(0.95, 0.05), (0.05, 0.95)]],
        "slash": [[(0.1, 0.9), (0.9, 0.1)]],
        "scribble": [(np.array(zigzag) - 0.5) * 1.35 + 0.5, np.array(zigzag)[::2, ::-1]],
    }
    center = np.rint(corner + size * rng.normal(0.5, 0.03, 2)).astype(int).tolist()
    radii = {"fill": 0.46, "dot": 0.12, "ring": 0.8}
    if style in radii:
        radius = round(radii[style] * size.min())
        cv2.circle(page, center, radius, shade, pen if style == "ring" else -1, cv2.LINE_AA)
    for stroke in strokes.get(style, []):
        points = np.rint(corner + size * rng.normal(stroke, 0.04)).astype(np.int32)
        cv2.polylines(page, [points], False, shade, pen, cv2.LINE_AA)


def rotate_page(page, degrees, scale=1.0, shift=(0, 0)):
    height, width = page.shape
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, scale)
    warp[:, 2] += shift
    return cv2.warpAffine(page, warp, (width, height), borderValue=255)


def simulate_photo(page, table=40):
    """At a slant on a table, with the sharp shadow of the phone across it."""
    height, width = page.shape
    corners = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
    seen = np.float32([[0.2, 0.1], [0.83, 0.14], [0.93, 0.9], [0.08, 0.85]])
    size = np.float32([width, height])
    warp = cv2.getPerspectiveTransform(corners * size, seen * size)
    photo = cv2.warpPerspective(page, warp, (width, height), borderValue=table)
    light = np.full_like(photo, 230)
    cv2.fillConvexPoly(light, np.int32([[0.6, 0], [1, 0], [1, 1], [0.45, 1]] * size), 125)
    return cv2.GaussianBlur(cv2.multiply(photo, light, scale=1 / 255), (5, 5), 1)


def stretch_page(page, by_px=14):
    """As by a feed roller whose speed wanders."""
    down, across = np.indices(page.shape, np.float32)
    down += by_px * np.sin(4 * np.pi * down / len(page))
    return cv2.remap(page, across, down, cv2.INTER_LINEAR, borderValue=255)


def clip_corners(page, shade=0):
    page = page.copy()
    for corner in np.ndindex(2, 2):
        cv2.circle(page, (np.array(corner) * page.shape[::-1]).tolist(), 230, shade, -1)
    return page


class ScanProcessor:
    """The stages from a scan's pixels to its fields."""

    def __init__(self, *templates):
        resources = FormResources({template.name: template for template in templates})
        stage_classes = (FormRegistrationStage, FormSegmentationStage, RecognitionStage)
        self.stages = [
            stage_class(stage_class.Params(), resources) for stage_class in stage_classes
        ]

    def process_scan(self, scan):
        result = Result(source="", piece_id="", fields={})
        return run_stages(self.stages, Piece(result, image=np.ascontiguousarray(scan)))

    def __call__(self, scan):
        """Each field's value, or None if it is in review."""
        result = self.process_scan(scan).result
        assert result.status != "failed", result.reasons
        return {name: f.value if f.status == "ok" else None for name, f in result.fields.items()}
