"""Evicts pods through the Eviction API, which honours disruption budgets.

The runtime calls `EvictionWriter.evict` for each `Evict` action. Every pod that stays is reported
back to the scheduler, which decides whether to ask again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import count

from app.kube.admission_rules import uids_to_dry_run
from app.kube.client import ApiError, KubeClient, WithheldError, pod_path
from app.runtime.runtime import Runtime
from app.writers.detacher import Detacher
from extender.scheduler import Evict, Eviction, RecordEvent, log_fields

log = logging.getLogger(__name__)

_CONCURRENT_EVICTIONS = 16
_ATTEMPTS = 3

_Step = Callable[[Eviction], Awaitable[ApiError | None]]


class EvictionWriter:
    """The writer of `Evict` actions."""

    def __init__(self, runtime: Runtime, client: KubeClient, detacher: Detacher) -> None:
        self._runtime, self._metrics = runtime, runtime.metrics
        self._client = client
        self._detacher = detacher
        self._slots = asyncio.Semaphore(_CONCURRENT_EVICTIONS)

    async def evict(self, batch: Evict) -> None:
        """Check budgets, detach every pod, and only then evict: one's end may crash its peers."""
        evictions: Sequence[Eviction] = batch.evictions
        for step in (partial(self._check, await self._uids_to_check(batch)), self._detach):
            passed = await self._for_all(step, evictions)
            if batch.together and len(passed) < len(evictions):
                await self._for_all(self._spare, passed)
                return
            evictions = passed
        await self._for_all(self._evict, evictions)

    async def _for_all(self, step: _Step, evictions: Sequence[Eviction]) -> list[Eviction]:
        """Take a step for a few pods at a time, and return those for which it did not fail."""
        left, failed = iter(evictions), set[str]()

        async def work() -> None:
            for eviction in left:
                async with self._slots:
                    error = await step(eviction)
                if error and _is_failure(error):
                    failed.add(eviction.pod.uid)
                    self._note_failure(eviction, error)
                await asyncio.sleep(0)

        await asyncio.gather(*(work() for _ in evictions[:_CONCURRENT_EVICTIONS]))
        return [each for each in evictions if each.pod.uid not in failed]

    async def _uids_to_check(self, batch: Evict) -> set[str]:
        """Return the pods to dry-run: those whose late refusal would leave something to undo."""
        pods = [each.pod for each in batch.evictions]
        if not (batch.together and pods[1:]):
            return {pod.uid for pod in pods if pod.traits.must_detach}
        uids = await uids_to_dry_run(self._client, "eviction", pods)
        return uids | {pod.uid for pod in pods if self._runtime.scheduler.pods.has_budget(pod)}

    async def _check(self, uids: set[str], eviction: Eviction) -> ApiError | None:
        return await self._post(eviction, dry_run=True) if eviction.pod.uid in uids else None

    async def _detach(self, eviction: Eviction) -> ApiError | None:
        return await self._detacher.detach(eviction.pod)

    async def _spare(self, eviction: Eviction) -> None:
        self._stays(eviction.pod.uid, refused=False)

    async def _evict(self, eviction: Eviction) -> ApiError | None:
        if (error := await self._post(eviction)) is None:
            pod, reason, message = eviction
            self._metrics.writes.labels("eviction", "ok").inc()
            self._metrics.evictions.labels(reason).inc()
            self._report(RecordEvent(pod, reason, f"evicted: {message}"))
        return error

    def _note_failure(self, eviction: Eviction, error: ApiError) -> None:
        """Tell the scheduler of a pod that stays, and its owner if the eviction was refused."""
        pod, is_refused = eviction.pod, not isinstance(error, WithheldError)
        self._stays(pod.uid, refused=is_refused)
        self._metrics.writes.labels("eviction", "failed" if is_refused else "withheld").inc()
        if is_refused:
            words = f"{eviction.message}, but the pod could not be evicted: {error}"
            self._report(RecordEvent(pod, "FailedEviction", words, series=pod.uid))

    def _report(self, event: RecordEvent) -> None:
        log.warning(event.message, extra={"reason": event.reason, **log_fields(event.subject)})
        self._runtime.backend.record_event(event)

    def _stays(self, uid: str, *, refused: bool) -> None:
        self._runtime.scheduler.eviction_failed(uid, self._runtime.now(), refused=refused)
        self._runtime.flush()

    async def _post(self, eviction: Eviction, *, dry_run: bool = False) -> ApiError | None:
        """Send the Eviction. Its UID spares a pod that was recreated under the same name."""
        pod = eviction.pod
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        path, query = f"{pod_path(pod.namespace, pod.name)}/eviction", {"dryRun": "All"}
        for attempt in count(1):
            try:
                await self._client.request("POST", path, body, query if dry_run else None)
                break
            except ApiError as error:
                # Only a request that got no answer is repeated. Asking twice evicts once.
                if error.status or attempt == _ATTEMPTS:
                    return error
        return None


def _is_failure(error: ApiError) -> bool:
    """Say whether the pod stays. A conflict over its UID means it is gone; over a budget, not."""
    if error.status == 404:
        return False
    return not (error.status == 409 and "UID" in str(error))
