"""The order and the pace of Events."""

import asyncio

from app.runtime.runtime import Runtime
from app.settings import Settings
from app.writers.events import EventWriter
from extender.scheduler import RecordEvent
from tests.support.builders import a_pod


class RecordingPatcher:
    def __init__(self):
        self.messages, self.open, self.most_open = asyncio.Queue(), 0, 0

    async def write(self, kind, method, path, body, harmless):
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        await asyncio.sleep(0)
        self.open -= 1
        self.messages.put_nowait(body["message"])


def first_written(events, number):
    """Return the messages of the first writes, and the most that were under way at once."""

    async def write():
        writer = EventWriter(patcher := RecordingPatcher(), Runtime(Settings()).metrics)
        for event in events:
            writer.add(event)
        task = asyncio.create_task(writer.run())
        messages = [await patcher.messages.get() for _ in range(number)]
        task.cancel()
        return messages, patcher.most_open

    return asyncio.run(asyncio.wait_for(write(), 30))


def test_of_a_flood_the_newest_go_first_and_a_few_at_a_time():
    pod = a_pod()
    messages, most_open = first_written([RecordEvent(pod, "R", str(n)) for n in range(10_000)], 8)
    assert messages == [str(n) for n in range(9_999, 9_991, -1)]
    assert most_open == 5


def test_an_event_replaces_the_unwritten_one_of_its_series():
    given = [("oldest", ""), ("outdated", "one"), ("other", "two"), ("current", "one")]
    events = [RecordEvent(a_pod(), "R", message, series) for message, series in given]
    assert first_written(events, 3)[0] == ["current", "other", "oldest"]
