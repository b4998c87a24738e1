"""What keeps the binder from giving a sharer its memory limit."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from msgspec.structs import replace

from app.kube.client import ApiError
from app.writers.holder_pods import GpuAssignmentError
from app.writers.memory_limits import MemoryLimitWriter
from extender.model.sharing import as_wired_on
from extender.state.actions import Binding, GpuShareAssignment
from tests.support.builders import a_sharer_in, node_with_agent

POD = as_wired_on(a_sharer_in("a", "p", limited=True), node_with_agent(memoryLimiter="driver"))
FOUND, MISSING = b"{}", ApiError(404, "not found")
CASES = {
    "it is another pod's": ([replace(POD, uid="q", name="q")], [FOUND], "pod a/q takes"),
    "it outlasts its deletion": ([], [FOUND] * 3, "a finalizer keeps"),
    "somebody creates it first": ([], [MISSING, ApiError(409, "already exists")], "already exists"),
    "Berth may not ask": ([], [ApiError(403, "forbidden")], "cannot write the ConfigMap"),
}


@pytest.mark.parametrize(("others", "answers", "words"), CASES.values(), ids=CASES.keys())
def test_a_pod_is_not_bound_with_a_config_map_that_was_not_made_for_it(others, answers, words):
    runtime, client = Mock(), Mock(request=AsyncMock(side_effect=answers))
    runtime.scheduler.pods.by_uid = {pod.uid: pod for pod in (POD, *others)}
    shares = (GpuShareAssignment(0, "h", "GPU-0", "GPU-0", 24576, True),)

    with pytest.raises(GpuAssignmentError, match=words):
        asyncio.run(
            MemoryLimitWriter(runtime, client).write(Binding(POD, "node", 1, shares=shares))
        )

    assert client.request.await_count == len(answers)
