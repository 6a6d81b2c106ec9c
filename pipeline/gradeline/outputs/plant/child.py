"""The entry point of an output process. Its standard input is the socket to the daemon."""

import asyncio
import logging
import os
import pkgutil
import signal
import socket
import sys
import time

import msgspec

from gradeline.outputs.plant.base import PlantOutput
from gradeline.outputs.plant.delivery_state import CheckpointFile
from gradeline.outputs.plant.messages import (
    STATE_INTERVAL_S,
    Command,
    Listening,
    OutputExit,
    Reply,
    SorterVerdict,
    Start,
    State,
    Stop,
    Verdict,
    encode_message,
)
from gradeline.outputs.plant.process import MAX_UNSENT_BYTES
from gradeline.outputs.plant.registry import OUTPUT_TYPES
from gradeline_stages.core.errors import GradelineError

_COMMAND_DECODER: msgspec.json.Decoder[Command] = msgspec.json.Decoder(Command)


async def serve(name: str, checkpoint_file: CheckpointFile) -> None:
    """Run the output `name`, resuming from `checkpoint_file`, until it has drained or failed."""
    daemon_socket = socket.socket(fileno=0)
    reader, writer = await asyncio.open_connection(sock=daemon_socket, limit=MAX_UNSENT_BYTES)

    def send_reply(reply: Reply) -> None:
        writer.write(encode_message(reply))

    try:
        start = msgspec.json.decode(await reader.readline(), type=Start)
        output_class = pkgutil.resolve_name(OUTPUT_TYPES[name].reference)
        output: PlantOutput = output_class(start, send_reply, checkpoint_file)
        send_reply(Listening(await output.open()))
        stop: asyncio.Future[Stop] = asyncio.Future()
        receive_task = asyncio.create_task(_receive_commands(reader, output, stop))
        periodic_task = asyncio.create_task(_run_until_drained(output, stop))
        for task in (
            await asyncio.wait([receive_task, periodic_task], return_when="FIRST_COMPLETED")
        )[0]:
            task.result()
        await output.close()
        output.report()
        send_reply(OutputExit())
    except Exception as error:  # the daemon raises the alarm, and starts another process
        is_expected = isinstance(error, GradelineError | OSError)
        send_reply(OutputExit(str(error) if is_expected else f"its process failed: {error!r}"))
    writer.close()


async def _receive_commands(
    reader: asyncio.StreamReader, output: PlantOutput, stop: asyncio.Future[Stop]
) -> None:
    try:
        while (line := await reader.readline()).endswith(b"\n"):
            match command := _COMMAND_DECODER.decode(line):
                case Verdict() | SorterVerdict():
                    await output.handle_verdict(command)
                case State():
                    output.handle_state(command)
                    output.report()
                case Stop():
                    stop.set_result(command)
            await asyncio.sleep(0)  # or a burst of verdicts would keep the peer waiting
    except ConnectionResetError:
        pass
    os._exit(1)  # the daemon was killed, so the peer must see an unclean disconnect


async def _run_until_drained(output: PlantOutput, stop: asyncio.Future[Stop]) -> None:
    """Run the periodic tasks until `stop` is set and the peer has drained or timed out."""
    progress = None
    last_progress_at = time.monotonic()
    while True:
        await output.run_periodic_tasks()
        if stop.done():
            progress, previous_progress = output.get_progress(), progress
            if progress != previous_progress:
                last_progress_at = time.monotonic()
            if progress is None or time.monotonic() - last_progress_at > stop.result().timeout_s:
                return
        await asyncio.sleep(STATE_INTERVAL_S)


if __name__ == "__main__":
    for signal_number in (signal.SIGHUP, signal.SIGTERM):  # they may be sent to the whole service
        signal.signal(signal_number, signal.SIG_IGN)
    logging.disable()  # the libraries' own logs would break up the daemon's JSON lines
    asyncio.run(serve(sys.argv[2], CheckpointFile(int(sys.argv[1]))))
