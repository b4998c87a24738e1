"""The best-effort writes: patches to pods and nodes, statuses, and Events."""

import asyncio
import logging
from datetime import UTC, datetime

from app.dialects.decoding.times import timestamp
from app.dialects.names import GANG_MINIMUM, GPUS, QUEUED_AT, REPLACES_IDLE, WAKE
from app.dialects.workloads.recorded_minimums import format_minimums
from app.kube.client import ApiError, KubeClient, WithheldError, pod_path
from app.metrics import Metrics
from extender.model.gpu_links import format_mask
from extender.model.pod import Pod

log = logging.getLogger(__name__)

_CONCURRENT_WAKES, _CONCURRENT_EVENTS = 16, 5


class Patcher:
    """A writer that logs a failure and goes on. Whoever still needs the write asks again."""

    def __init__(self, client: KubeClient, metrics: Metrics) -> None:
        self._client = client
        self._writes = metrics.writes
        self._slots = {
            "wake": asyncio.Semaphore(_CONCURRENT_WAKES),
            "event": asyncio.Semaphore(_CONCURRENT_EVENTS),
            "status": asyncio.Semaphore(1),
            "run_times": asyncio.Semaphore(1),
            "evictions": asyncio.Semaphore(1),
            "usage": asyncio.Semaphore(1),
            "label": asyncio.Semaphore(1),
            "loan": asyncio.Semaphore(1),
            "gate": asyncio.Semaphore(_CONCURRENT_WAKES),
            "holder": asyncio.Semaphore(_CONCURRENT_EVENTS),
            "place": asyncio.Semaphore(_CONCURRENT_EVENTS),
            "minimum": asyncio.Semaphore(_CONCURRENT_EVENTS),
            "correction": asyncio.Semaphore(_CONCURRENT_EVENTS),
        }
        self._waking: set[str] = set()
        self._nominations: dict[str, str] = {}
        """By UID, while it is being written: the node last asked for, or "" for none."""

    async def wake(self, pod: Pod, node: str) -> None:
        """Make kube-scheduler try a pod: nominate it, take off its gate, or touch an annotation.

        kube-scheduler retries a pod that an extender refused as soon as the pod changes.
        """
        if pod.uid in self._waking:
            if node:
                await self._nominate(pod, node)
            return
        self._waking.add(pod.uid)
        path, uid = pod_path(pod.namespace, pod.name), {"uid": pod.uid}
        try:
            if node:
                await self._nominate(pod, node)
            if pod.has_queue_gate and not pod.has_other_gate:
                # Gates can only be removed, and Berth's was the last.
                ungate = {"metadata": uid, "spec": {"schedulingGates": None}}
                await self.write("gate", "PATCH", path, ungate)
            elif not node:
                touch = {"metadata": uid | {"annotations": {WAKE: _now()}}}
                await self.write("wake", "PATCH", path, touch)
        finally:
            self._waking.remove(pod.uid)

    async def clear_nomination(self, pod: Pod) -> None:
        await self._nominate(pod, "")

    async def _nominate(self, pod: Pod, node: str) -> None:
        """Set the nominated node. A pod has one such write at a time, so the last request wins."""
        is_being_written, self._nominations[pod.uid] = pod.uid in self._nominations, node
        if is_being_written:
            return
        path, written = f"{pod_path(pod.namespace, pod.name)}/status", None
        try:
            while written != self._nominations[pod.uid]:
                written = self._nominations[pod.uid]
                status = {"nominatedNodeName": written or None}
                patch = {"metadata": {"uid": pod.uid}, "status": status}
                # A server may refuse to nominate a pod that has been bound meanwhile.
                await self.write("wake", "PATCH", path, patch, harmless=422)
        finally:
            del self._nominations[pod.uid]

    async def patch_gpu_annotation(self, pod: Pod, gpus: int) -> None:
        await self.annotate("correction", pod, {GPUS: format_mask(gpus)})

    async def record_queue_time(self, pod: Pod) -> None:
        idle = {REPLACES_IDLE: "true"} if pod.replaces_idle else {}
        await self.annotate("place", pod, {QUEUED_AT: timestamp(pod.queued)} | idle)

    async def record_minimums(self, pod: Pod) -> None:
        await self.annotate("minimum", pod, {GANG_MINIMUM: format_minimums(pod.recorded_minimums)})

    async def annotate(self, kind: str, pod: Pod, annotations: dict[str, str]) -> None:
        patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
        await self.write(kind, "PATCH", pod_path(pod.namespace, pod.name), patch)

    async def write(
        self, kind: str, method: str, path: str, body: object, harmless: int = 404
    ) -> int:
        """Send a request, and return its status. `kind` is its label in `berth_writes`.

        A missing object, and the status `harmless`, do not count as failures.
        """
        try:
            async with self._slots[kind]:
                await self._client.request(method, path, body)
        except WithheldError as error:
            self._writes.labels(kind, "withheld").inc()
            if not self._client.leadership.skips_writes:
                return error.status
            log.info("would write", extra={"kind": kind, "path": path, "body": body})
            return 200
        except ApiError as error:
            if error.status not in (404, harmless):
                self._writes.labels(kind, "failed").inc()
                log.warning("write failed", extra={"kind": kind, "path": path, "cause": error})
            return error.status
        self._writes.labels(kind, "ok").inc()
        return 200


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
