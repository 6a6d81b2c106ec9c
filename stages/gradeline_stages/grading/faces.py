"""One verdict for a piece of several faces."""

import msgspec
import numpy as np

from gradeline_stages.core.result import Result, format_id_suffix
from gradeline_stages.grading.explanations import explain_uncertainty, explain_violations
from gradeline_stages.grading.face_sizes import find_size_mismatches
from gradeline_stages.grading.grader import (
    choose_grade,
    compute_value,
    find_sample_for_grade,
    set_verdict,
)
from gradeline_stages.grading.rules.face_plan import FacePlan
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.grading.rules.schema import Faces
from gradeline_stages.grading.sampling import (
    FACE_SAMPLE_OFFSET,
    SAMPLE_COUNT,
    GradeSampler,
    LimitEvaluation,
)


def combine_faces(faces: list[Result], rules: Rules) -> Result:
    """Return the result of a piece, by `rules`, from its graded `faces`, which it embeds.

    A face is identified by its file name, or else by `Result.face`.
    """
    # Rules that say nothing of faces go by the worst.
    names = list(dict.fromkeys(str(face.face) for face in faces))
    plan = rules.faces or FacePlan(Faces.model_construct(names=names), rules.grades)
    for face in faces:
        face.face = plan.get_face(face)
    graded = [face for face in faces if face.grade is not None]
    piece = msgspec.structs.replace((graded or faces)[0], face=None, faces=faces, misses=[])
    piece.placement = max(faces, key=lambda face: face.piece_count).placement
    if rules.faces and piece.graded_at is None:
        suffix = format_id_suffix(piece.piece_number)
        face_id = piece.piece_id.removesuffix(suffix)
        piece.piece_id = plan.get_piece_id(face_id, piece.source, piece.page) + suffix
    piece.defects, piece.candidates = (
        [msgspec.structs.replace(d, face=face.face) for face in faces for d in getattr(face, name)]
        for name in ("defects", "candidates")
    )
    if failed := [face for face in faces if face.status == "failed"]:
        piece.fail("; ".join(f"{face.face}: {face.reasons[0]}" for face in failed))
    elif graded:
        piece.doubts = [f"{face.face}: {doubt}" for face in graded for doubt in face.doubts]
        piece.doubts += _validate_face_names([face.face for face in graded], plan)
        piece.doubts += find_size_mismatches(graded)
        piece.novelty = max((face.novelty or 0) for face in graded)
        piece.length_mm = min(face.length_mm or 0 for face in graded)
        piece.cut_sides = sorted({side for face in graded for side in face.cut_sides})
        _grade_piece(piece, graded, rules, plan)
    return piece


def _validate_face_names(face_names: list[str | None], plan: FacePlan) -> list[str]:
    if face_names == [None]:
        return [f"the file's name does not fit the pattern {plan.pattern}"]
    return [
        f"the face '{name}' is {'given twice' if name in face_names else 'missing'}"
        for name in plan.names
        if face_names.count(name) != 1
    ]


def _grade_piece(piece: Result, faces: list[Result], rules: Rules, plan: FacePlan) -> None:
    samplers = [GradeSampler(face, rules) for face in faces]
    evaluations = [face_sampler.evaluate_limits() for face_sampler in samplers]
    grades_by_face = np.array(
        [
            np.roll(face_sampler.sample_grades(), FACE_SAMPLE_OFFSET * n)
            for n, face_sampler in enumerate(samplers)
        ]
    )
    grades, reported = (
        plan.combine_grades(grades_by_face),
        np.array([evaluation.grade for evaluation in evaluations]),
    )
    nominal_grade = int(plan.combine_grades(reported))
    chosen_grade = choose_grade(nominal_grade, grades, rules, piece)

    piece.reasons = []
    for grade in range(min(chosen_grade, nominal_grade)):
        # Missing a grade takes every face below it, or one face below the bound on the others.
        required_grade = grade if reported.min() > grade else plan.bounds[grade]
        for face, face_sampler, evaluation in zip(faces, samplers, evaluations, strict=True):
            _add_violations(
                piece,
                rules.grades[grade],
                face,
                rules.grades[required_grade],
                face_sampler,
                evaluation,
            )

    def explain_sample(sample_index: int) -> str:
        n = int(np.abs(grades_by_face[:, sample_index] - reported).argmax())
        explanation = explain_uncertainty(
            samplers[n], evaluations[n], (sample_index - FACE_SAMPLE_OFFSET * n) % SAMPLE_COUNT
        )
        return f"{explanation}, on {faces[n].face}"

    set_verdict(piece, rules, (nominal_grade, chosen_grade), grades, explain_sample)
    sample_index = find_sample_for_grade(chosen_grade, nominal_grade, grades)
    compute_value(piece, rules, chosen_grade, samplers, plan, sample_index)


def _add_violations(
    piece: Result,
    grade: str,
    face: Result,
    required_grade: str,
    sampler: GradeSampler,
    evaluation: LimitEvaluation,
) -> None:
    """Record under `grade` the violations that exclude `face` from `required_grade`."""
    for violation, reason in zip(
        *explain_violations(sampler, evaluation, evaluation.grade), strict=True
    ):
        if violation.grade == required_grade:
            violation.grade, violation.face = grade, face.face
            piece.misses.append(violation)
            piece.reasons.append(
                f"not {grade}: {face.face}: {reason.removeprefix(f'not {grade}: ')}"
            )
