"""The task that runs the scheduler's cycle."""

import asyncio
from types import SimpleNamespace

import pytest

from app.runtime.runtime import Runtime
from app.server.cycle import run_cycles
from app.settings import Settings


@pytest.mark.parametrize("turns", range(3))
def test_it_ends_though_it_is_cancelled_just_as_a_cycle_is_wanted(turns):
    """A deposed replica cannot stand by again until it has."""

    async def has_ended():
        runtime = Runtime(Settings())
        runtime.backend = SimpleNamespace(may_evict=lambda: False)
        task = asyncio.create_task(run_cycles(runtime))
        for _ in range(3):
            await asyncio.sleep(0)
        runtime.cycle_wanted.set()
        for _ in range(turns):
            await asyncio.sleep(0)

        task.cancel()

        await asyncio.wait([task], timeout=5)
        return task.cancelled()

    assert asyncio.run(has_ended())
