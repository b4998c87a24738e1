"""Evicts pods through the Eviction API, which honours disruption budgets.

The runtime calls `EvictionWriter.evict` for each `Evict` action. Every pod that stays is reported
back to the scheduler, which decides whether to ask again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import count

from app.kube.client import ApiError, KubeClient, WithheldError, pod_path
from app.runtime.runtime import Runtime
from app.writers.detacher import Detacher
from app.writers.patches import Patcher
from extender.scheduler import Evict, Eviction, RecordEvent, log_fields

log = logging.getLogger(__name__)

_CONCURRENT_EVICTIONS = 8
_ATTEMPTS = 3

_Errors = Sequence[ApiError | None]


class EvictionWriter:
    """The writer of `Evict` actions."""

    def __init__(
        self, runtime: Runtime, client: KubeClient, patcher: Patcher, detacher: Detacher
    ) -> None:
        self._runtime, self._metrics = runtime, runtime.metrics
        self._client = client
        self._patcher = patcher
        self._detacher = detacher
        self._slots = asyncio.Semaphore(_CONCURRENT_EVICTIONS)

    async def evict(self, batch: Evict) -> None:
        """Check budgets, detach every pod, and only then evict: one's end may crash its peers."""
        evictions, events = batch.evictions, []
        is_a_set = batch.together and len(evictions) > 1
        for check in (partial(self._check, is_one_of_a_set=is_a_set), self._detach):
            errors = await _for_all(check, evictions)
            events += self._note_failures(evictions, errors)
            passed = tuple(
                e for e, error in zip(evictions, errors, strict=True) if not _is_failure(error)
            )
            if batch.together and len(passed) < len(evictions):
                for each in passed:
                    self._stays(each.pod.uid, refused=False)
                passed = ()
            evictions = passed
        errors = await _for_all(self._post, evictions)
        events += self._note_failures(evictions, errors)
        for (pod, reason, message), error in zip(evictions, errors, strict=True):
            if error is None:
                self._metrics.writes.labels("eviction", "ok").inc()
                self._metrics.evictions.labels(reason).inc()
                events.append(RecordEvent(pod, reason, f"evicted: {message}"))
        for event in events:
            log.warning(event.message, extra={"reason": event.reason, **log_fields(event.subject)})
        await asyncio.gather(*map(self._patcher.record_event, events))

    async def _check(self, eviction: Eviction, *, is_one_of_a_set: bool) -> ApiError | None:
        """Dry-run the eviction, where a late refusal would leave something to undo."""
        if is_one_of_a_set or eviction.pod.traits.must_detach:
            return await self._post(eviction, dry_run=True)
        return None

    async def _detach(self, eviction: Eviction) -> ApiError | None:
        return await self._detacher.detach(eviction.pod)

    def _note_failures(self, evictions: Sequence[Eviction], errors: _Errors) -> list[RecordEvent]:
        """Tell the scheduler of each pod that stays, and return the Events of those refused."""
        events = []
        for (pod, _, message), error in zip(evictions, errors, strict=True):
            if isinstance(error, WithheldError):
                self._stays(pod.uid, refused=False)
                self._metrics.writes.labels("eviction", "withheld").inc()
            elif _is_failure(error):
                self._stays(pod.uid, refused=True)
                self._metrics.writes.labels("eviction", "failed").inc()
                words = f"{message}, but the pod could not be evicted: {error}"
                events.append(RecordEvent(pod, "FailedEviction", words, series=pod.uid))
        return events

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
                async with self._slots:
                    await self._client.request("POST", path, body, query if dry_run else None)
                break
            except ApiError as error:
                # Only a request that got no answer is repeated. Asking twice evicts once.
                if error.status or attempt == _ATTEMPTS:
                    return error
        return None


async def _for_all(
    step: Callable[[Eviction], Awaitable[ApiError | None]], evictions: Iterable[Eviction]
) -> _Errors:
    return await asyncio.gather(*map(step, evictions))


def _is_failure(error: ApiError | None) -> bool:
    """Say whether the pod stays. A conflict over its UID means it is gone; over a budget, not."""
    if error is None or error.status == 404:
        return False
    return not (error.status == 409 and "UID" in str(error))
