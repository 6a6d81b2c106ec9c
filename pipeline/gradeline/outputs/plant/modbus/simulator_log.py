"""The log of the verdicts that the sorter simulator has received."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TextIO

import msgspec
from msgspec.structs import astuple

from gradeline.outputs.formats.writers import create_csv_writer, escape_control_characters
from gradeline.outputs.plant.messages import VerdictRegisters
from gradeline.outputs.plant.modbus.registers import (
    STATUSES,
    Flag,
    StatusRegisters,
    decode_text_field,
)
from gradeline_stages.core.errors import UsageError


class SortedPiece(msgspec.Struct):
    run: int
    sequence: int
    piece_id: str
    plc_id: int
    status: str
    grade: str
    bin: int  # 0 is the fail-safe one
    late: bool
    rule_set: int

    @classmethod
    def from_registers(cls, status_registers: StatusRegisters, body: VerdictRegisters) -> Self:
        return cls(
            run=status_registers.run,
            sequence=body.sequence,
            piece_id=decode_text_field(body.piece_id),
            plc_id=body.plc_id,
            status=STATUSES[body.status],
            grade=decode_text_field(body.grade_name),
            bin=body.grade,
            late=Flag.LATE in Flag(status_registers.flags),
            rule_set=body.rule_set,
        )


def create_sorter_log_writer(output_format: str, file: TextIO) -> Callable[[SortedPiece], None]:
    """Return a function that writes a piece to `file` as "jsonl", "csv" or "table"."""
    row_format = "{:>8}  {:<26}  {:>7}  {:<6}  {:<8}  {}"

    def write_json(piece: SortedPiece) -> None:
        file.write(msgspec.json.encode(piece).decode() + "\n")

    def write_row(piece: SortedPiece) -> None:
        destination = f"{piece.bin or 'fail-safe'}{' (late)' * piece.late}"
        cells = (
            piece.sequence,
            piece.piece_id,
            piece.plc_id or "-",
            piece.status,
            piece.grade or "-",
        )
        print(escape_control_characters(row_format.format(*cells, destination)), file=file)

    write: Callable[[Any], object] = write_json if output_format == "jsonl" else write_row
    if output_format == "csv":
        write = create_csv_writer(
            file, SortedPiece.__struct_fields__, lambda piece: iter([astuple(piece)])
        )
    elif output_format == "table":
        print(row_format.format("sequence", "piece", "PLC id", "status", "grade", "bin"), file=file)

    def write_and_flush(piece: SortedPiece) -> None:
        write(piece)
        file.flush()

    return write_and_flush


def read_last_logged(log: Path) -> tuple[int, int] | None:
    """Return the run and sequence number of the last piece in `log`, or None.

    This simulates the retentive memory of a PLC.
    """
    if not log.exists():
        return None
    with log.open("rb") as file:
        lines = deque(filter(bytes.strip, file), maxlen=1)
    try:
        last = msgspec.json.decode(lines[0], type=SortedPiece) if lines else None
    except msgspec.DecodeError as error:
        raise UsageError(f"{log} is not a sorter's log: {error}") from error
    return (last.run, last.sequence) if last else None
