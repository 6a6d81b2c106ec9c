"""Stage 7: apply the grading rules."""

from gradeline_stages.core.piece import Piece
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.wood.resources import WoodStage


class GradingStage(WoodStage):
    needs = ("outline", "defects")
    gives = ("verdict",)

    def __call__(self, piece: Piece) -> None:
        grade_result(piece.result, self.resources.rules)
