"""The one way in which Berth ends a pod: the Eviction API, which honours disruption budgets."""

import asyncio
import logging

from app.kube.client import ApiError, KubeClient, pod_path
from app.kube.notifier import Notifier
from app.metrics import Metrics
from extender.engine.actions import Evict, Report

log = logging.getLogger(__name__)

_CONCURRENT_EVICTIONS = 8


class Evictor:
    """Nothing is retried here. The engine asks again for as long as it has cause to."""

    def __init__(self, client: KubeClient, notifier: Notifier, metrics: Metrics) -> None:
        self._client = client
        self._notifier = notifier
        self._writes = metrics.writes
        self._slots = asyncio.Semaphore(_CONCURRENT_EVICTIONS)
        self._evicting: set[str] = set()

    async def evict(self, eviction: Evict) -> None:
        pod = eviction.pod
        if pod.uid in self._evicting:
            return
        self._evicting.add(pod.uid)
        try:
            report = await self._post(eviction)
        finally:
            self._evicting.remove(pod.uid)
        if report:
            log.warning(report.message, extra={"reason": report.reason, "pod": pod.key})
            await self._notifier.report(report)

    async def _post(self, eviction: Evict) -> Report | None:
        """The UID spares a pod that has been recreated under the same name."""
        pod = eviction.pod
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            async with self._slots:
                await self._client.request(
                    "POST", f"{pod_path(pod.namespace, pod.name)}/eviction", body
                )
        except ApiError as error:
            if error.status in (404, 409):
                return None
            self._writes.labels("eviction", "failed").inc()
            message = f"{eviction.message}, but the pod could not be evicted: {error}"
            return Report(pod, "FailedEviction", message, series=pod.uid)
        self._writes.labels("eviction", "ok").inc()
        return Report(pod, eviction.reason, f"evicted: {eviction.message}")
