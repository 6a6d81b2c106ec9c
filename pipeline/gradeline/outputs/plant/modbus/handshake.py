"""Hand verdicts to a PLC one at a time: Valid, Ack, Valid clears, Ack clears."""

import time
from collections import deque

from gradeline.outputs.plant.messages import Checkpoint, SorterVerdict, VerdictRegisters
from gradeline.outputs.plant.modbus.registers import (
    CONTROL,
    GRADE_NAME_BYTES,
    MAX_SECTION_COUNT,
    PIECE_ID_BYTES,
    PLAN,
    PLAN_SECTION_COUNT,
    PLAN_SECTIONS,
    STATUSES,
    Control,
    Flag,
    clamp_to_word,
    encode_text_field,
)
from gradeline_stages.core.result import Result

MAX_QUEUE_LENGTH = 100_000


class Handshake:
    """All state but the queue is in `checkpoint`, so a new process resumes at any step."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._queue: deque[SorterVerdict] = deque()
        self.waiting_since: float | None = None  # for the PLC's next step
        self._reset_timer()

    def __len__(self) -> int:
        return len(self._queue) + (self._checkpoint.offered is not None)

    def enqueue(self, verdict: SorterVerdict) -> None:
        """Queue `verdict`, unless an earlier process has settled it."""
        if verdict.sequence <= self._checkpoint.settled_sequence:
            return
        if not self._queue:
            self._checkpoint.drop_through(verdict.sequence - 1)
        elif len(self._queue) >= MAX_QUEUE_LENGTH:
            self._checkpoint.drop_through(self._queue.popleft().sequence)
        self._queue.append(verdict)
        self.waiting_since = self.waiting_since or time.monotonic()

    def read(self) -> tuple[Flag, VerdictRegisters]:
        """Return the flags and registers of the offered verdict, offering the next if possible.

        A verdict is offered only by a read, so an Ack cannot consume one that the PLC has not seen.
        """
        checkpoint = self._checkpoint
        now = time.monotonic()
        control = Control(checkpoint.written_registers.get(CONTROL, 0))
        while checkpoint.offered is None and Control.ACK not in control and self._queue:
            verdict = self._queue.popleft()
            checkpoint.settled_sequence = verdict.sequence
            if Control.SKIP_LATE in control and verdict.is_late(now):
                checkpoint.skipped += 1
                checkpoint.late += 1
                self._reset_timer()
            else:
                checkpoint.offered = verdict
        if checkpoint.offered is None:
            return Flag(0), VerdictRegisters()
        body = checkpoint.offered.body
        checkpoint.was_offered_late = checkpoint.offered.is_late(now)
        if checkpoint.was_offered_late:
            return Flag.VALID | Flag.LATE, body._replace(grade=0, trimmed_grade=0)
        return Flag.VALID, body

    def read_plan(self) -> list[int]:
        """Return the words of `registers.PLAN` for the offered verdict. A late one has no plan."""
        words: list[int] = []
        if offered := self._checkpoint.offered:
            words += divmod(offered.body.sequence, 1 << 16)
            words += () if self._checkpoint.was_offered_late else offered.plan_words
        return words + [0] * (len(PLAN) - len(words))

    def write(self, control: Control) -> None:
        """Apply the PLC's `control` register. An Ack consumes the offered verdict."""
        checkpoint = self._checkpoint
        checkpoint.written_registers[CONTROL] = int(control)
        if Control.ACK in control and checkpoint.offered:
            checkpoint.offered = None
            checkpoint.delivered += 1
            checkpoint.late += checkpoint.was_offered_late
            self._reset_timer()

    def _reset_timer(self) -> None:
        self.waiting_since = time.monotonic() if self else None


def encode_body(
    result: Result, sequence: int, grades: list[str], rule_set: int
) -> VerdictRegisters:
    """Return the register values of `result`. `grades` are numbered from 1, in their order."""
    grade_numbers = {grade: number for number, grade in enumerate(grades, 1)}
    is_ok = result.status == "ok"
    graded_as = int(is_ok) if result.is_form else grade_numbers.get(result.grade or "", 0)
    trim = result.trim if is_ok and result.trim and result.trim.status != "review" else None
    review_field_count = sum(field.status != "ok" for field in (result.fields or {}).values())
    return VerdictRegisters(
        sequence=sequence & 0xFFFF_FFFF,
        plc_id=result.plc_id or 0,
        grade=graded_as if is_ok else 0,
        status=STATUSES.index(result.status),
        graded_as=graded_as,
        rule_set=rule_set,
        width_mm=clamp_to_word(result.width_mm),
        length_mm=clamp_to_word(result.length_mm),
        defects=clamp_to_word(len(result.defects) + review_field_count),
        trimmed_grade=grade_numbers.get(trim.grade, 0) if trim else 0,
        trim_from_mm=clamp_to_word(trim.from_mm) if trim else 0,
        trim_to_mm=clamp_to_word(trim.to_mm) if trim else 0,
        grade_name=encode_text_field(result.grade or result.template or "", GRADE_NAME_BYTES),
        piece_id=encode_text_field(result.piece_id, PIECE_ID_BYTES),
    )


def encode_plan(result: Result) -> tuple[int, ...]:
    """Return the words of the plan of `result`, from `PLAN_SECTION_COUNT` on.

    A section in review has the product number 0.
    """
    if not (plan := result.plan):
        return ()
    sections = plan.sections[:MAX_SECTION_COUNT]
    words = [len(sections), 1 if plan.axis == "along" else 2, len(plan.sections) - len(sections)]
    words += [0] * (PLAN_SECTIONS - PLAN_SECTION_COUNT - len(words))
    for section in sections:
        words.append(section.product_number if section.status == "ok" else 0)
        positions = (section.from_mm, section.to_mm, section.left_mm, section.right_mm)
        words += map(clamp_to_word, positions)
    return tuple(words)
