"""The delivery state of one output, in an anonymous file that outlives the output's process."""

import os
import tempfile
from typing import Self

import msgspec

from gradeline.outputs.plant.messages import Checkpoint

RECORD_BYTES = 4000  # less than a page, so SIGKILL cannot interrupt a write


class CheckpointFile:
    """The output's process writes it. The daemon reads it only after that process has exited."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._last_record = b""

    @classmethod
    def create(cls) -> Self:
        """Create an empty one in shared memory, where a full or slow disk cannot affect it."""
        with tempfile.TemporaryFile(dir="/dev/shm") as file:
            return cls(os.dup(file.fileno()))

    def load(self) -> Checkpoint:
        """Return the last saved checkpoint, or the initial one if none was saved."""
        record = os.pread(self.descriptor, RECORD_BYTES, 0)
        return msgspec.json.decode(record, type=Checkpoint) if record else Checkpoint()

    def save(self, checkpoint: Checkpoint) -> None:
        """Write `checkpoint`, unless it is unchanged since the last call."""
        record = msgspec.json.encode(checkpoint)
        if record != self._last_record:
            os.pwrite(self.descriptor, record.ljust(RECORD_BYTES), 0)
            self._last_record = record
