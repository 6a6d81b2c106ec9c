"""The control messages between a daemon and a remote worker, and the decoders."""

import msgspec

from gradeline.runtime.job_spec import JobSpec
from gradeline.runtime.remote.tasks import TaskBatch


class Heartbeat(msgspec.Struct, tag=True):
    """A worker sends it at least ten times a second. The first on a connection asks to join.

    Every release must be able to decode this and Rejection, so fields keep their names, and
    new ones need defaults.
    """

    release: str
    name: str
    model: str | None  # the only model version that it accepts, if it has its own model
    processes: int
    capacity: int  # number of pending tasks that keeps its processes busy; 0 until ready


class Disconnect(msgspec.Struct, tag=True):
    """A worker is shutting down."""


class Rejection(msgspec.Struct, tag=True):
    """The daemon does not accept the worker."""

    reason: str


encode = msgspec.msgpack.encode
decode_worker_message = msgspec.msgpack.Decoder(Heartbeat | TaskBatch | Disconnect).decode
decode_daemon_message = msgspec.msgpack.Decoder(JobSpec | TaskBatch | Rejection).decode
