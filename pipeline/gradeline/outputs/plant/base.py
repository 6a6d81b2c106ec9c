"""The base class of the plant outputs, which run in child processes."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import msgspec

from gradeline.monitoring.status import STALLED_AFTER_S
from gradeline.outputs.plant.delivery_state import CheckpointFile
from gradeline.outputs.plant.messages import Reply, Report, State

SendReply = Callable[[Reply], None]


class PlantOutput[Message](ABC):
    """Delivers verdicts of type `Message` to a peer. All methods run in one asyncio loop."""

    def __init__(self, send_reply: SendReply, checkpoint_file: CheckpointFile) -> None:
        self.send_reply = send_reply
        self._checkpoint_file = checkpoint_file
        self.checkpoint = checkpoint_file.load()
        self._state = State()
        self._state_at = time.monotonic()

    @property
    def state(self) -> State:
        """The daemon's last state, with a fault if it is older than `STALLED_AFTER_S`."""
        if time.monotonic() - self._state_at > STALLED_AFTER_S and self._state.state != "starting":
            return msgspec.structs.replace(self._state, faults=["its loop has stalled"])
        return self._state

    def handle_state(self, state: State) -> None:
        self._state = state
        self._state_at = time.monotonic()

    def save_checkpoint(self) -> None:
        """Make `self.checkpoint` outlive this process."""
        self._checkpoint_file.save(self.checkpoint)

    def report(self) -> None:
        """Save the checkpoint, and send it to the daemon with the current error message."""
        self.save_checkpoint()
        self.send_reply(Report(self.get_error_message(), self.checkpoint))

    @abstractmethod
    async def open(self) -> int | None:
        """Start the output, and return its listening port, or None for a client."""

    @abstractmethod
    async def handle_verdict(self, verdict: Message) -> None:
        """Accept `verdict` without waiting for the peer.

        A new process is refilled: it may get verdicts that `self.checkpoint` has as settled, and
        its first one follows a gap if the daemon's buffer has overflowed.
        """

    async def run_periodic_tasks(self) -> None:  # noqa: B027
        """Do time-driven work. Called every `STATE_INTERVAL_S`."""

    @abstractmethod
    def get_error_message(self) -> str | None:
        """Return the message of the output's alarm, or None if it is healthy."""

    @abstractmethod
    def get_progress(self) -> object | None:
        """Return None if nothing is pending, or else a value that changes with each delivery."""

    @abstractmethod
    async def close(self) -> None: ...
