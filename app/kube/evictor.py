"""The one way in which Berth ends a pod: the Eviction API, which honours disruption budgets."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from app.kube.client import ApiError, KubeClient, pod_path
from app.kube.notifier import Notifier
from app.metrics import Metrics
from extender.engine.actions import Evict, Eviction, Report, about

log = logging.getLogger(__name__)

_CONCURRENT_EVICTIONS = 8


class Evictor:
    """Nothing is retried here. The engine asks again for as long as it has cause to."""

    def __init__(
        self,
        client: KubeClient,
        notifier: Notifier,
        metrics: Metrics,
        stays: Callable[[str, bool], None],
    ) -> None:
        """`stays` is told of each pod that is not evicted, and whether it was itself refused."""
        self._client = client
        self._notifier = notifier
        self._metrics = metrics
        self._stays = stays
        self._slots = asyncio.Semaphore(_CONCURRENT_EVICTIONS)

    async def evict(self, batch: Evict) -> None:
        evictions = batch.evictions
        if batch.together and len(evictions) > 1:
            errors = await self._post_all(evictions, dry_run=True)
            if any(map(_is_refusal, errors)):
                await self._settle(evictions, errors, rehearsal=True)
                return
        await self._settle(
            evictions, await self._post_all(evictions, dry_run=False), rehearsal=False
        )

    async def _settle(
        self, evictions: Sequence[Eviction], errors: Sequence[ApiError | None], *, rehearsal: bool
    ) -> None:
        reports = []
        for (pod, reason, message), error in zip(evictions, errors, strict=True):
            if _is_refusal(error):
                self._stays(pod.uid, True)
                self._metrics.writes.labels("eviction", "failed").inc()
                words = f"{message}, but the pod could not be evicted: {error}"
                reports.append(Report(pod, "FailedEviction", words, series=pod.uid))
            elif rehearsal:
                self._stays(pod.uid, False)
            elif error is None:
                self._metrics.writes.labels("eviction", "ok").inc()
                self._metrics.evictions.labels(reason).inc()
                reports.append(Report(pod, reason, f"evicted: {message}"))
        for report in reports:
            log.warning(report.message, extra={"reason": report.reason, **about(report.subject)})
        await asyncio.gather(*map(self._notifier.report, reports))

    async def _post_all(
        self, evictions: Sequence[Eviction], *, dry_run: bool
    ) -> list[ApiError | None]:
        return await asyncio.gather(*(self._post(each, dry_run) for each in evictions))

    async def _post(self, eviction: Eviction, dry_run: bool) -> ApiError | None:
        """The UID spares a pod that has been recreated under the same name."""
        pod = eviction.pod
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        path, query = f"{pod_path(pod.namespace, pod.name)}/eviction", {"dryRun": "All"}
        try:
            async with self._slots:
                await self._client.request("POST", path, body, query if dry_run else None)
        except ApiError as error:
            return error
        return None


def _is_refusal(error: ApiError | None) -> bool:
    """A conflict over the UID means that the pod is gone. One over a budget does not."""
    if error is None or error.status == 404:
        return False
    return not (error.status == 409 and "UID" in str(error))
