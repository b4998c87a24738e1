"""Create holder pods, wait for the agent to say which devices they got, and delete them."""

import asyncio
import logging
import time
from typing import Protocol
from urllib.parse import quote

from app.dialects.gpus.holder_pods import holder_pod_manifest
from app.kube.client import ApiError, KubeClient, pod_path
from app.metrics import Metrics
from app.pacing import ChangeNotifier
from app.settings import Settings
from app.writers.patches import Patcher
from extender.engine.devices.holder_pods import share_assignments, suspend_sharing
from extender.model.gpu_links import mask_of
from extender.model.pod import Pod, PodPhase
from extender.state.actions import Binding
from extender.state.state import SchedulerState

log = logging.getLogger(__name__)

_CONCURRENT_WRITES = 16


class GpuAssignmentError(Exception):
    """A sharer cannot have its cards. Nothing has been written for it."""


class _Host(Protocol):
    engine: SchedulerState
    settings: Settings
    metrics: Metrics
    changed: ChangeNotifier

    def now(self) -> float: ...

    def is_awaited(self, uid: str) -> bool: ...


class HolderPodWriter:
    def __init__(self, host: _Host, client: KubeClient, patcher: Patcher) -> None:
        self.namespace = host.settings.holder_namespace
        self._host, self._engine = host, host.engine
        self._client = client
        self._patcher = patcher
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._creating: dict[str, asyncio.Task[None]] = {}

    async def assign_gpus(self, binding: Binding) -> Binding:
        """Return the Binding with its real devices, or as it is if nobody awaits it any more."""
        if not binding.holder_pods:
            return binding
        give_up_at = time.monotonic() + self._engine.config.holder_pod_timeout_seconds
        seen = {name for name in binding.holder_pods if self._holder(name)}
        for name in binding.holder_pods:
            if name not in seen:
                await self._create_once(name, binding.node)
        while self._host.is_awaited(binding.pod.uid):
            if seated := self._with_assignments(binding, seen):
                return seated
            if time.monotonic() >= give_up_at:
                suspend_sharing(self._engine, binding.node, self._host.now())
                seconds = self._engine.config.holder_pod_timeout_seconds
                raise GpuAssignmentError(
                    f"the node's agent did not report a holder's GPU in {seconds:g} s"
                )
            await self._host.changed.wait(give_up_at - time.monotonic())
        return binding

    async def delete(self, holder_pod: Pod) -> None:
        """Gracefully, so that the pod is gone only once kubelet has its device back."""
        log.info("releasing a GPU", extra={"pod": holder_pod.key, "node": holder_pod.node})
        path = pod_path(holder_pod.namespace, holder_pod.name)
        await self._patcher.write(
            "holder", "DELETE", path, {"preconditions": {"uid": holder_pod.uid}}
        )

    def _holder(self, name: str) -> Pod | None:
        return self._engine.store.named(self.namespace, name)

    def _with_assignments(self, binding: Binding, seen: set[str]) -> Binding | None:
        for name in binding.holder_pods:
            holder_pod = self._holder(name)
            if holder_pod and not holder_pod.terminating and holder_pod.phase is PodPhase.ACTIVE:
                seen.add(name)
            elif holder_pod or name in seen:
                raise GpuAssignmentError("the holder of its GPU was deleted, or failed by kubelet")
        hold = self._engine.index.holds.get(binding.pod.uid)
        seats = share_assignments(self._engine, hold) if hold else []
        if not (seats and all(seat.uuid for seat in seats)):
            return None
        if not all(seat.safe for seat in seats):
            raise GpuAssignmentError("the holder of its GPU was given one that is unhealthy")
        return binding._replace(gpus=mask_of(seat.gpu for seat in seats), shares=tuple(seats))

    async def _create_once(self, name: str, node: str) -> None:
        if name not in self._creating:
            self._creating[name] = asyncio.create_task(self._create(name, node))
            self._creating[name].add_done_callback(lambda _: self._creating.pop(name))
        await self._creating[name]

    async def _create(self, name: str, node: str) -> None:
        if node not in self._engine.index.nodes:
            raise GpuAssignmentError(f"node {node} is gone")
        body = holder_pod_manifest(name, self._engine.index.nodes[node], self._host.settings)
        path, writes = f"/api/v1/namespaces/{quote(self.namespace, safe='')}/pods", "ok"
        try:
            async with self._slots:
                await self._client.request("POST", path, body, seconds=10)
        except ApiError as error:
            if error.status != 409:
                writes = "failed"
                # The text goes into a reason, which must not change from one attempt to the next.
                cause = str(error).replace(f'pods "{name}" ', "it ")
                raise GpuAssignmentError(
                    f"cannot create a holder in {self.namespace}: {cause}"
                ) from None
        finally:
            self._host.metrics.writes.labels("holder", writes).inc()
