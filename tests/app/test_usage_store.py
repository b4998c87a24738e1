"""The ConfigMaps of usage, across leaders whose reads and writes may fail."""

import asyncio
import json
from base64 import b64decode
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from app.kube.client import ApiError
from app.runtime.runtime import Runtime
from app.settings import Settings
from app.writers.usage_store import UsageStore
from extender.engine import accounting, events
from extender.engine.queue_events import put_queue
from tests.support.builders import a_node, a_pod, a_queue

NEW_YEAR, HOUR, DAY = datetime(2027, 1, 1, tzinfo=UTC).timestamp(), 3600, 86400
VERSION_1 = Path(__file__).parents[1] / "data" / "usage-version-1.json"
"""Users have ConfigMaps like these. Never write it again."""


class FakeMaps:
    def __init__(self):
        self.stored, self.failing = defaultdict(dict), set()

    def describe(self, name):
        return name

    async def read(self, name):
        if f"read {name}" in self.failing:
            raise ApiError(500, "it is down")
        return dict(self.stored[name])

    async def write(self, kind, name, entries):
        if name not in self.failing:
            merged = self.stored[name] | dict(entries)
            self.stored[name] = {
                key: each.encode() if isinstance(each, str) else each
                for key, each in merged.items()
                if each
            }
        return name not in self.failing


class Leader:
    """A Berth that takes over at some time, and finds one pod that has long had one GPU."""

    def __init__(self, maps, at):
        self.runtime = runtime = Runtime(Settings())
        runtime.freeze_clock(at)
        self.store, self.state = UsageStore(runtime, maps), runtime.scheduler._state
        events.put_node(self.state, a_node("n"))
        events.put_pod(self.state, replace(a_pod(on="n"), since=1), at)
        put_queue(self.state, "default", a_queue("default", budget={"gpuHours": 100}))
        accounting.watch_pods(self.state, at)
        asyncio.run(self.store.take_over())
        events.mark_synced(self.state, at)

    def write(self, at):
        self.runtime.freeze_clock(at)
        asyncio.run(self.store.write_at_exit())
        return self

    def hours(self):
        days = self.runtime.scheduler.usage.days(range(1 << 16))
        return [sum(each.total for each in day.accounts.values()) / HOUR for _, day in days]


@pytest.mark.parametrize("failing", ["", "usage", "usage-11"])
def test_whichever_write_fails_at_midnight_the_next_leader_counts_each_hour_once(failing):
    maps = FakeMaps()
    first = Leader(maps, NEW_YEAR - 3 * HOUR).write(NEW_YEAR - HOUR)
    maps.failing = {failing}
    assert bool(first.write(NEW_YEAR + HOUR).store.trouble) == bool(failing)
    maps.failing = set()

    Leader(maps, NEW_YEAR + 2 * HOUR).write(NEW_YEAR + 3 * HOUR)

    last = Leader(maps, NEW_YEAR + 3 * HOUR)
    assert (last.hours(), last.state.queues.rejection(a_pod())) == ([3, 3], None)


@pytest.mark.parametrize("unread", ["usage", "usage-11"])
def test_a_leader_that_cannot_read_the_records_writes_none_and_renews_no_budget(unread):
    maps = FakeMaps()
    Leader(maps, NEW_YEAR - 3 * HOUR).write(NEW_YEAR + HOUR)
    before, maps.failing = {k: v for k, v in maps.stored.items() if v}, {f"read {unread}"}

    second = Leader(maps, NEW_YEAR + 2 * HOUR).write(NEW_YEAR + 3 * HOUR)

    assert "it is down" in second.store.trouble
    assert "until Berth has read its usage" in second.state.queues.rejection(a_pod()).text
    assert {k: v for k, v in maps.stored.items() if v} == before


def test_a_read_that_ends_after_the_takeover_keeps_what_the_standby_saw():
    maps = FakeMaps()
    Leader(maps, NEW_YEAR).write(NEW_YEAR + HOUR)
    second = Leader(maps, NEW_YEAR + HOUR)
    second.runtime.freeze_clock(NEW_YEAR + 2 * HOUR)

    asyncio.run(second.store.take_over())

    [(_, day)] = second.write(NEW_YEAR + 3 * HOUR).runtime.scheduler.usage.days(range(1 << 16))
    assert (second.hours(), day.gaps) == ([3], [])


def test_a_month_takes_the_place_of_the_one_fourteen_before_it():
    maps = FakeMaps()
    leader = Leader(maps, NEW_YEAR - 40 * DAY)

    for days in range(0, 440, 20):
        leader.write(NEW_YEAR + days * DAY + HOUR)

    months = [{key[:7] for key in each} for name, each in maps.stored.items() if name != "usage"]
    assert [len(each) for each in months] == [1] * 14
    assert (min(set.union(*months)), max(set.union(*months))) == ("2027-01", "2028-02")


def test_records_of_the_first_format_open_whole():
    maps = FakeMaps()
    for name, entries in json.loads(VERSION_1.read_text()).items():
        maps.stored[name] = {key: b64decode(each) for key, each in entries.items()}

    assert Leader(maps, NEW_YEAR + HOUR).hours() == [3, 24, 1]
