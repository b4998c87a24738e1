"""Detaches pods from their owners before they are evicted, and reattaches those that stay.

A Job counts an evicted pod as a failure. `app/dialects/workloads/detaching.py` has the patches that
keep it from doing so.
"""

import asyncio
import json
import logging
from collections.abc import Callable
from functools import partial
from itertools import count
from weakref import WeakValueDictionary

from app.dialects.decoding.values import Json
from app.dialects.workloads.detaching import detach_patch, reattach_patch
from app.kube.client import ApiError, KubeClient, pod_path
from app.metrics import Metrics
from extender.model.pod import Pod

log = logging.getLogger(__name__)

_CONCURRENT_PODS = 8
_ATTEMPTS = 5


class Detacher:
    """The writer of those patches. Each is made from the live pod, and retried on a conflict."""

    def __init__(self, client: KubeClient, metrics: Metrics) -> None:
        self._client, self._writes = client, metrics.writes
        self._slots = asyncio.Semaphore(_CONCURRENT_PODS)
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        """By UID, so that an earlier reattachment cannot land after a detachment."""

    async def detach(self, pod: Pod) -> ApiError | None:
        """Detach the pod if need be. Return the error if it cannot be evicted safely."""
        patch_for = partial(detach_patch, fails_on_exit=pod.traits.fails_on_exit)
        return await self._edit(pod, patch_for) if pod.traits.must_detach else None

    async def reattach(self, pod: Pod) -> None:
        """Try once. The scheduler asks again until the watch shows the pod reattached."""
        await self._edit(pod, reattach_patch)

    async def _edit(self, pod: Pod, patch_for: Callable[[Json], Json | None]) -> ApiError | None:
        path, lock = pod_path(pod.namespace, pod.name), asyncio.Lock()
        async with self._locks.setdefault(pod.uid, lock), self._slots:
            for attempt in count(1):
                try:
                    live = json.loads(await self._client.request("GET", path))
                    if live["metadata"]["uid"] == pod.uid and (patch := patch_for(live)):
                        await self._client.request("PATCH", path, patch)
                        self._writes.labels("detachment", "ok").inc()
                    break
                except ApiError as error:
                    if error.status == 404:
                        break
                    if attempt == _ATTEMPTS or error.status not in (0, 409):
                        self._writes.labels("detachment", "failed").inc()
                        log.warning("write failed", extra={"path": path, "cause": error})
                        return error
        return None
