"""The one way in which Berth ends a pod: the Eviction API, which honours disruption budgets."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import count

from app.kube.client import ApiError, KubeClient, WithheldError, pod_path
from app.metrics import Metrics
from app.writers.detacher import Detacher
from app.writers.patches import Patcher
from extender.state.actions import Evict, Eviction, RecordEvent, log_fields

log = logging.getLogger(__name__)

_CONCURRENT_EVICTIONS = 8
_ATTEMPTS = 3

_Errors = Sequence[ApiError | None]


class EvictionWriter:
    """Carries out the engine's evictions. After a refusal, it is the engine that asks again."""

    def __init__(
        self,
        client: KubeClient,
        patcher: Patcher,
        detacher: Detacher,
        metrics: Metrics,
        stays: Callable[[str, bool], None],
    ) -> None:
        """`stays` is told of each pod that is not evicted, and whether it was itself refused."""
        self._client = client
        self._patcher = patcher
        self._detacher = detacher
        self._metrics = metrics
        self._stays = stays
        self._slots = asyncio.Semaphore(_CONCURRENT_EVICTIONS)

    async def evict(self, batch: Evict) -> None:
        """Check budgets, detach every pod, and only then evict: one's end may crash its peers."""
        evictions, reports = batch.evictions, []
        is_a_set = batch.together and len(evictions) > 1
        for check in (partial(self._check, is_one_of_a_set=is_a_set), self._detach):
            errors = await _for_all(check, evictions)
            reports += self._note_failures(evictions, errors)
            passed = tuple(
                e for e, error in zip(evictions, errors, strict=True) if not _is_failure(error)
            )
            if batch.together and len(passed) < len(evictions):
                for each in passed:
                    self._stays(each.pod.uid, False)
                passed = ()
            evictions = passed
        errors = await _for_all(self._post, evictions)
        reports += self._note_failures(evictions, errors)
        for (pod, reason, message), error in zip(evictions, errors, strict=True):
            if error is None:
                self._metrics.writes.labels("eviction", "ok").inc()
                self._metrics.evictions.labels(reason).inc()
                reports.append(RecordEvent(pod, reason, f"evicted: {message}"))
        for report in reports:
            log.warning(
                report.message, extra={"reason": report.reason, **log_fields(report.subject)}
            )
        await asyncio.gather(*map(self._patcher.record_event, reports))

    async def _check(self, eviction: Eviction, *, is_one_of_a_set: bool) -> ApiError | None:
        """Dry-run the eviction, where a late refusal would leave something to undo."""
        if is_one_of_a_set or eviction.pod.traits.must_detach:
            return await self._post(eviction, dry_run=True)
        return None

    async def _detach(self, eviction: Eviction) -> ApiError | None:
        return await self._detacher.detach(eviction.pod)

    def _note_failures(self, evictions: Sequence[Eviction], errors: _Errors) -> list[RecordEvent]:
        """Tell the engine of each pod that stays, and return the Events of those refused."""
        reports = []
        for (pod, _, message), error in zip(evictions, errors, strict=True):
            if isinstance(error, WithheldError):
                self._stays(pod.uid, False)
                self._metrics.writes.labels("eviction", "withheld").inc()
            elif _is_failure(error):
                self._stays(pod.uid, True)
                self._metrics.writes.labels("eviction", "failed").inc()
                words = f"{message}, but the pod could not be evicted: {error}"
                reports.append(RecordEvent(pod, "FailedEviction", words, series=pod.uid))
        return reports

    async def _post(self, eviction: Eviction, *, dry_run: bool = False) -> ApiError | None:
        """The UID spares a pod that has been recreated under the same name."""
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
                # No answer is no refusal, and asking twice evicts once.
                if error.status or attempt == _ATTEMPTS:
                    return error
        return None


async def _for_all(
    step: Callable[[Eviction], Awaitable[ApiError | None]], evictions: Iterable[Eviction]
) -> _Errors:
    return await asyncio.gather(*map(step, evictions))


def _is_failure(error: ApiError | None) -> bool:
    """A conflict over the UID means that the pod is gone. One over a budget does not."""
    if error is None or error.status == 404:
        return False
    return not (error.status == 409 and "UID" in str(error))
