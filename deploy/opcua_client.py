"""An OPC UA client that appends every result to a file, once and in order, across any restart.

It needs asyncua 3.
Usage: python opcua_client.py opc.tcp://127.0.0.1:4840 results.jsonl
"""

import asyncio
import json
import sys
import time
from collections import deque
from pathlib import Path

from asyncua import Client, ua


class Events(asyncio.Queue):
    def event_notification(self, event):
        self.put_nowait(event)


async def iter_results(client, last_id):
    """JSON lines, from the one after `last_id` on."""
    namespace = await client.get_namespace_index("urn:gradeline:1")
    system = client.get_node(ua.NodeId("VisionSystem", namespace))
    results_after = ua.NodeId("GetResultsAfter", namespace)
    events = Events()
    fetched = set()
    expected_sequence = None
    subscription = await client.create_subscription(50, events)
    await subscription.subscribe_events(
        system.nodeid, [ua.NodeId("ResultReadyEventType", namespace)]
    )
    event = None
    while True:
        # At the start, and if the subscription's queue has overflowed.
        if event is None or event.Sequence != expected_sequence:
            while page := (await system.call_method(results_after, last_id))[0]:
                for line in page:
                    fetched.add(last_id := json.loads(line)["piece_id"])
                    yield line
        if event is not None:
            expected_sequence = event.Sequence + 1
            if event.ResultId in fetched:
                fetched.remove(event.ResultId)
            else:
                last_id = event.ResultId
                yield event.ResultContent
        while events.empty():
            await client.check_connection()
            await asyncio.sleep(0.02)
        event = events.get_nowait()


async def append_results(address, path):
    with Path(path).open("a+", encoding="utf-8", buffering=1) as file:
        file.seek(0)
        last_id = "".join(json.loads(line)["piece_id"] for line in deque(file, maxlen=1))
        async with Client(address) as client:
            async for line in iter_results(client, last_id):
                file.write(line + "\n")


if __name__ == "__main__":
    while True:
        try:
            asyncio.run(append_results(*sys.argv[1:]))
        except (OSError, ua.UaError) as error:
            print(f"{error!r}; trying again", file=sys.stderr)
            time.sleep(1)
