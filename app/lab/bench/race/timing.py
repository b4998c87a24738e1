"""Submit pods, and watch until the last is bound. Then check what the scheduler did."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from app.dialects import names
from app.dialects.decoding.objects import PodObject
from app.kube.client import ApiError, KubeClient, pod_path
from app.kube.informer import Informer
from app.lab.bench.race.memory import PeakMemory
from app.lab.bench.watching import PODS
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.processes import LabError

_CONCURRENT_WRITES = 16
_SILENCE_SECONDS = 120
_POLL_SECONDS = 0.1


class Outcome(NamedTuple):
    seconds: float | None
    """From the first creation to the last Binding, or None if not all pods were bound."""
    bound: int
    evicted: int
    overbooked: list[str]
    """The nodes whose pods have more GPUs than they do."""


class BoundPods:
    """The pods that have a node, as a watch shows them. One that terminates still has its GPUs."""

    def __init__(self, awaited: set[str]) -> None:
        self.is_listed = asyncio.Event()
        self.lingering = asyncio.Queue[PodObject]()
        """Pods that were deleted with a grace period, and so wait for a kubelet."""
        self._awaited = awaited
        self._bound_at: dict[str, float] = {}
        self._placed: dict[str, PodObject] = {}
        self._evicted = 0

    def put(self, source: PodObject, error: str) -> None:
        metadata = source.metadata
        self._placed[metadata.uid] = source
        if metadata.name in self._awaited:
            self._bound_at.setdefault(metadata.name, time.perf_counter())
        if metadata.deletion_grace_period_seconds:
            self.lingering.put_nowait(source)

    def remove(self, source: PodObject) -> None:
        if self._placed.pop(source.metadata.uid, None):
            self._bound_at.pop(source.metadata.name, None)
            self._evicted += 1

    def listed(self, uids: set[str], began_at: float) -> None:
        for uid in self._placed.keys() - uids:
            self.remove(self._placed[uid])
        self.is_listed.set()

    def failed(self, cause: str) -> None:
        """Do nothing, as the informer tries again."""

    def has_all(self) -> bool:
        return len(self._bound_at) == len(self._awaited)

    def outcome(self, began: float, gpus_by_node: Mapping[str, int]) -> Outcome:
        used = Counter[str]()
        for pod in self._placed.values():
            for container in pod.spec.containers or ():
                limits = container.resources.limits if container.resources else {}
                used[pod.spec.node_name] += int(limits.get(names.GPU_RESOURCE, 0))
        overbooked = sorted(node for node, gpus in used.items() if gpus > gpus_by_node.get(node, 0))
        seconds = max(self._bound_at.values()) - began if self.has_all() else None
        return Outcome(seconds, len(self._bound_at), self._evicted, overbooked)


async def time_bindings(
    kubeconfig: Path,
    pods: Sequence[Json],
    gpus_by_node: Mapping[str, int],
    limit_seconds: float,
    memory: PeakMemory,
) -> Outcome:
    """Create the pods, and wait until all are bound, the time is up or the scheduler has ended."""
    seen, unsent = BoundPods({pod["metadata"]["name"] for pod in pods}), iter(pods)
    async with KubeClient.connect(kubeconfig) as client:
        selectors = {"fieldSelector": "spec.nodeName!="}
        watch = Informer(client, PODS, PodObject, seen, _SILENCE_SECONDS, selectors)
        tasks = [asyncio.create_task(watch.run())]
        tasks += [asyncio.create_task(_finish(client, seen)) for _ in range(_CONCURRENT_WRITES)]
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                await seen.is_listed.wait()
            began = time.perf_counter()
            await asyncio.gather(*(_create(client, unsent) for _ in range(_CONCURRENT_WRITES)))
            deadline = began + limit_seconds
            while not (seen.has_all() or memory.ended) and time.perf_counter() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
                memory.read()
        except (ApiError, TimeoutError) as error:
            raise LabError(f"the lab's API server failed: {error!r}") from error
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    return seen.outcome(began, gpus_by_node)


async def _create(client: KubeClient, pods: Iterator[Json]) -> None:
    for pod in pods:
        await client.request("POST", PODS, pod, seconds=_SILENCE_SECONDS)


async def _finish(client: KubeClient, seen: BoundPods) -> None:
    """Remove pods as their kubelet would, for a scheduler that sets a grace period of its own."""
    while True:
        metadata = (await seen.lingering.get()).metadata
        with suppress(ApiError):
            path = pod_path(metadata.namespace, metadata.name)
            await client.request("DELETE", path, {"gracePeriodSeconds": 0})
