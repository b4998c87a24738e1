"""The writes that nothing waits for: wake-up patches and Events."""

import asyncio
import logging
from datetime import UTC, datetime
from urllib.parse import quote

from app.dialects.names import WAKE
from app.kube.client import ApiError, KubeClient, pod_path
from app.metrics import Metrics
from extender.engine.actions import Report
from extender.model.pod import Pod

log = logging.getLogger(__name__)

_CONCURRENT_WAKES, _CONCURRENT_EVENTS = 16, 4
_MAX_MESSAGE = 1024


class Notifier:
    """Failures are logged and dropped. The engine wakes a pod again while its hold lasts."""

    def __init__(self, client: KubeClient, metrics: Metrics) -> None:
        self._client = client
        self._writes = metrics.writes
        self._slots = {
            "wake": asyncio.Semaphore(_CONCURRENT_WAKES),
            "event": asyncio.Semaphore(_CONCURRENT_EVENTS),
        }
        self._waking: set[str] = set()

    async def wake(self, pod: Pod) -> None:
        """kube-scheduler retries a pod that an extender refused as soon as the pod changes."""
        if pod.uid in self._waking:
            return
        self._waking.add(pod.uid)
        patch = {"metadata": {"uid": pod.uid, "annotations": {WAKE: _now()}}}
        try:
            await self._write("wake", "PATCH", pod_path(pod.namespace, pod.name), patch)
        finally:
            self._waking.remove(pod.uid)

    async def report(self, report: Report) -> None:
        subject = report.subject
        involved = {"apiVersion": "v1", "kind": "Node", "name": subject.name, "uid": subject.uid}
        if isinstance(subject, Pod):
            involved |= {"kind": "Pod", "namespace": subject.namespace}
        event = {
            "metadata": {"generateName": "berth-"},
            "involvedObject": involved,
            "type": "Warning",
            "reason": report.reason,
            "message": report.message[:_MAX_MESSAGE],
            "source": {"component": "berth"},
            "firstTimestamp": _now(),
            "lastTimestamp": _now(),
            "count": 1,
        }
        namespace = quote(involved.get("namespace", "default"), safe="")
        await self._write("event", "POST", f"/api/v1/namespaces/{namespace}/events", event)

    async def _write(self, kind: str, method: str, path: str, body: object) -> None:
        try:
            async with self._slots[kind]:
                await self._client.request(method, path, body)
        except ApiError as error:
            self._writes.labels(kind, "failed").inc()
            if error.status != 404:
                log.warning("write failed", extra={"kind": kind, "path": path, "cause": error})
        else:
            self._writes.labels(kind, "ok").inc()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
