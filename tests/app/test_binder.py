"""The binder, when the Lease or a holder pod is lost in the middle of a gang's Bindings."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from app.runtime.runtime import Runtime
from app.settings import Settings
from app.writers import binder
from app.writers.holder_pods import HolderPodWriter


@pytest.fixture(autouse=True)
def empty_bodies(monkeypatch):
    monkeypatch.setattr(binder, "_body", lambda *_: {})


def a_gang(*holder_pods):
    pods = (SimpleNamespace(namespace="default", name=n, uid=n, wired_containers=()) for n in "ab")
    return tuple(Mock(pod=pod, node="n", ordered=True, holder_pods=holder_pods) for pod in pods)


@pytest.mark.parametrize("in_dry_run", [True, False])
def test_no_task_outlives_the_runtime(in_dry_run):
    async def tasks_left():
        runtime, is_stuck = Runtime(Settings()), asyncio.Event()
        runtime.bind_calls = Mock()

        async def request_once(method, path, body, query, seconds):
            if ("dryRun" in query) == in_dry_run:
                is_stuck.set()
                await asyncio.Future()

        client = AsyncMock(request_once=request_once)
        runtime.spawn(binder.Binder(runtime, client, Mock()).bind(a_gang()))
        async with asyncio.timeout(30):
            await is_stuck.wait()
        await runtime.close()
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert asyncio.run(tasks_left()) == set()


def test_a_holder_pod_that_goes_during_the_dry_run_is_not_created_again():
    runtime = Mock(settings=Settings(), spawn=asyncio.create_task)
    runtime.scheduler.config.holder_pod_timeout_seconds = 30

    async def delete_the_holder_pod(*_):
        runtime.scheduler.pods.named.return_value = None

    client = AsyncMock(request_once=delete_the_holder_pod)
    holder_pods = HolderPodWriter(runtime, client, Mock())

    asyncio.run(binder.Binder(runtime, client, holder_pods).bind(a_gang("x")))

    causes = dict(each.args for each in runtime.bind_calls.failed.call_args_list)
    assert causes == dict.fromkeys("ab", "the holder of its GPU was deleted, or failed by kubelet")
    client.request.assert_not_called()
