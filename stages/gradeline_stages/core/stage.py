"""The base class of stages, and the functions that validate and run a sequence of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.schema import Schema


class Stage(ABC):
    """One processing step on a view, independent of sockets, processes and result files.

    `needs` and `gives` name fields of Piece, keys of its `extras`, or parts of its result. Only
    what a later stage needs is guaranteed to reach it.

    Parameters
    ----------
    params : Params
        The validated `[params.NAME]` table of the config.
    resources : WoodResources or FormResources
        The job's model and rules, or its templates.
    """

    needs: ClassVar[tuple[str, ...]] = ()
    gives: ClassVar[tuple[str, ...]] = ()
    runs_after_failure: ClassVar[bool] = False  # also on a piece that an earlier stage failed
    Params: ClassVar[type[Schema]] = Schema

    def __init__(self, params: Any, resources: Any) -> None:
        self.params = params
        self.resources = resources

    @abstractmethod
    def __call__(self, piece: Piece) -> None:
        """Update `piece` in place. Raise BadInputError to fail it with that message."""


def check_stage_order(stages: Iterable[tuple[str, type[Stage]]], verdict_stage_name: str) -> None:
    """Raise UsageError unless earlier stages give each stage's needs, and one gives a verdict.

    `stages` holds (name, class) pairs. The message for a missing verdict suggests
    `verdict_stage_name`.
    """
    available = {"source"}
    for name, stage in stages:
        if missing := [need for need in stage.needs if need not in available]:
            raise UsageError(f"stages: '{name}' needs '{missing[0]}', which no earlier stage gives")
        available.update(stage.gives)
    if "verdict" not in available:
        raise UsageError(f"stages: none gives a verdict; add '{verdict_stage_name}'")


def run_stages(stages: Sequence[Stage], piece: Piece) -> Piece:
    """Run `stages` in order on `piece` and its siblings, and return it.

    An exception fails only the piece that caused it.
    """
    for stage in stages:
        for current in piece.with_siblings:
            has_failed = current.result.status == "failed"
            if not current.is_finished or (has_failed and stage.runs_after_failure):
                _run_stage(stage, current)
    return piece


def _run_stage(stage: Stage, piece: Piece) -> None:
    try:
        stage(piece)
    except BadInputError as error:
        piece.result.fail(str(error))
    except Exception as error:
        summary = f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
        piece.result.fail(f"the stage {type(stage).__name__} went wrong: {summary}")
