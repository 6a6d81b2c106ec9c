"""Plan each piece under a cutting list, and track its demand."""

from collections import Counter

import numpy as np

from gradeline_stages.core.plan import Patch, Plan, Section
from gradeline_stages.core.result import Result
from gradeline_stages.grading.grader import REVIEW_REASON_PREFIX, grade_result
from gradeline_stages.grading.interval_runs import ACROSS, ALONG, AXES
from gradeline_stages.grading.sampling import GradeSampler
from gradeline_stages.optimization.cropping import SectionGrader, mirror_face
from gradeline_stages.optimization.cutting import find_cuts
from gradeline_stages.optimization.cutting_list import CuttingList
from gradeline_stages.optimization.patching import PatchSearch
from gradeline_stages.optimization.valuation import Selection, Valuer, compute_discount

MANUAL_GRADE_REASON = "the piece was graded manually, and that grade applies to no section"


class Planner:
    """Plans pieces in production order. `produced_counts` has the `ok` sections by product."""

    def __init__(
        self, cutting_list: CuttingList, produced_counts: Counter[str] | None = None
    ) -> None:
        self.cutting_list = cutting_list
        self.produced_counts = Counter[str]() if produced_counts is None else produced_counts
        self._cut_axes = tuple(cutting_list.saws)
        self._axis = ACROSS if self._cut_axes == (ACROSS,) else ALONG

    def warm_up(self) -> None:
        """Compile or load the kernels, by planning a clear piece that counts towards no order."""
        width_mm, length_mm = (
            float(self.cutting_list.sizes[axis][0]) + 2 * self.cutting_list.saws[axis].trim
            if axis in self._cut_axes
            else 100.0
            for axis in AXES
        )
        result = Result(source="", piece_id="", width_mm=width_mm, length_mm=length_mm)
        grade_result(result, self.cutting_list.rules)
        Planner(self.cutting_list).set_plan(result)
        GradeSampler(result, self.cutting_list.rules).evaluate_limits(0)  # explains uncertainty

    def set_plan(self, result: Result) -> None:
        """Set the most valuable `plan` of the graded `result`, unless it has no grade.

        Its sections count towards the demand. Raises UsageError if the cutting list does not
        cover a piece of several faces.
        """
        if result.grade is None or not result.width_mm or not result.length_mm:
            return
        cutting_list, faces = self.cutting_list, self._get_faces(result)
        prices = np.array(
            [p.get_price(self.produced_counts[p.name]) for p in cutting_list.products]
        )
        uncut_value = Valuer(faces, cutting_list, prices).select_uncut().value
        patches: list[Patch] = []
        is_optimal = True
        if cutting_list.patcher:
            patches, sheet, whole, is_optimal = PatchSearch(faces[0], cutting_list, prices).solve()
            faces, selections = [sheet], [whole] if whole.value else []
        else:
            selections = find_cuts(Valuer(faces, cutting_list, prices, self._cut_axes))
        grader = SectionGrader(faces, self._cut_axes, cutting_list.rules)
        sections = [self._create_section(result, grader, selection) for selection in selections]
        rectangles = (selection.rectangle for selection in selections)
        area = sum((right - left) * (bottom - top) for left, right, top, bottom in rectangles)
        result.plan = Plan(
            cutting_list=cutting_list.version,
            axis="along" if self._axis == ALONG else "across",
            sections=sections,
            patches=patches,
            mirrored_faces=(len(faces) > 1 and cutting_list.file.mirrored_faces) or [],
            value=round(sum(s.value for s in sections) - sum(p.cost for p in patches), 4),
            uncut_value=round(uncut_value, 4),
            yield_fraction=round(area / (result.width_mm * result.length_mm), 4),
            is_optimal=is_optimal,
        )

    def _get_faces(self, result: Result) -> list[Result]:
        """Return the graded faces of `result`, with their left edges on the same side."""
        faces = [face for face in result.faces or [result] if face.grade is not None]
        if len(faces) == 1:
            return faces
        self.cutting_list.check_piece_faces([str(face.face) for face in faces])
        mirrored_names = self.cutting_list.file.mirrored_faces or []
        return [mirror_face(face) if face.face in mirrored_names else face for face in faces]

    def _create_section(
        self, result: Result, grader: SectionGrader, selection: Selection
    ) -> Section:
        rules = self.cutting_list.rules
        product = self.cutting_list.products[selection.product_index]
        verdict = grader.grade_rectangle(selection.rectangle)
        assert verdict.grade is not None
        # Some reasons of a piece of several faces, such as their different lengths, do not recur.
        review_reasons = [reason for reason in result.doubts if reason not in verdict.doubts]
        if any(correction.kind == "grade" for correction in result.corrections or ()):
            review_reasons.append(MANUAL_GRADE_REASON)
        is_unlikely = selection.probability < rules.file.review.least_certainty
        if verdict.status == "ok" and (
            is_unlikely or rules.grades.index(verdict.grade) > product.grade
        ):
            review_reasons.append(f"it may not qualify as {product.name}")
        is_ok = verdict.status == "ok" and not review_reasons
        # An earlier section of this piece may have filled the order.
        price = product.get_price(self.produced_counts[product.name])
        self.produced_counts[product.name] += is_ok
        discount = float(compute_discount(selection.probability, self.cutting_list))
        left, right, top, bottom = (round(position, 3) for position in selection.rectangle)
        is_ripped = len(self._cut_axes) == 2
        return Section(
            from_mm=top if self._axis == ALONG else left,
            to_mm=bottom if self._axis == ALONG else right,
            left_mm=left if is_ripped else None,
            right_mm=right if is_ripped else None,
            product=product.name,
            product_number=selection.product_index + 1,
            value=round(price * selection.units * discount, 4),
            probability=selection.probability,
            grade=verdict.grade,
            status="ok" if is_ok else "review",
            reasons=verdict.reasons + [REVIEW_REASON_PREFIX + text for text in review_reasons],
        )
