"""The public types of `gradeline_stages`, re-exported: lazy_loader takes only relative imports."""

from gradeline_stages.core.errors import BadInputError, GradelineError, UsageError
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Defect, Result
from gradeline_stages.core.schema import Schema
from gradeline_stages.core.stage import Stage

__all__ = [
    "BadInputError",
    "Defect",
    "FieldReading",
    "GradelineError",
    "Piece",
    "Result",
    "Schema",
    "Stage",
    "UsageError",
]
