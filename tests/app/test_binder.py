"""The binder's tasks, when a replica loses the Lease in the middle of a write."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from app.runtime.runtime import Runtime
from app.settings import Settings
from app.writers import binder


@pytest.mark.parametrize("in_dry_run", [True, False])
def test_no_task_outlives_the_runtime(monkeypatch, in_dry_run):
    monkeypatch.setattr(binder, "_body", lambda *_: {})
    pods = [SimpleNamespace(namespace="default", name=name, uid=name) for name in "ab"]
    gang = tuple(Mock(pod=pod, node="n", ordered=True, holder_pods=()) for pod in pods)

    async def tasks_left():
        runtime, is_stuck = Runtime(Settings()), asyncio.Event()
        runtime.bind_calls = Mock()

        async def request_once(method, path, body, query, seconds):
            if ("dryRun" in query) == in_dry_run:
                is_stuck.set()
                await asyncio.Future()

        client = AsyncMock(request_once=request_once)
        runtime.spawn(binder.Binder(runtime, client, Mock()).bind(gang))
        async with asyncio.timeout(30):
            await is_stuck.wait()
        await runtime.close()
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert asyncio.run(tasks_left()) == set()
