"""Play a simulated belt to a daemon, as a line-scan camera would."""

import os
import random

from gradeline.sources.cameras.events import LineBlock
from gradeline.sources.cameras.feed import encode_feed_message
from gradeline.sources.cameras.gige_simulator import serve_gige
from gradeline.sources.cameras.simulator import SimulatedBelt
from gradeline.transport.feed import FeedSender

FLUSH_TIMEOUT_S = 30.0  # for the daemon to receive the last blocks


def play_to_feed(belt: SimulatedBelt, address: str, loss_fraction: float) -> None:
    """Send the blocks of `belt` in real time to the ZeroMQ feed at `address`.

    A seeded random `loss_fraction` of the blocks is dropped.
    """
    sender = FeedSender(address)
    rng = random.Random(0)
    linger_s = 0.0
    try:
        for block in belt.iter_paced_blocks():
            if isinstance(block, LineBlock) and rng.random() >= loss_fraction:
                sender.send(encode_feed_message(block))
        linger_s = FLUSH_TIMEOUT_S
    finally:
        sender.close(linger_s)


def play_as_gige_camera(
    belt: SimulatedBelt, address: str, loss_fraction: float, first_frame_id: int
) -> None:
    """Serve `belt` as a GigE Vision camera on the IP `address`. An interrupt exits the process.

    `loss_fraction` of the packets is dropped, and frame ids count from `first_frame_id`.
    """
    try:
        serve_gige(belt, address, loss_fraction, first_frame_id)
    except KeyboardInterrupt, SystemExit:
        os._exit(0)  # Aravis's thread would call back into an interpreter that is ending
