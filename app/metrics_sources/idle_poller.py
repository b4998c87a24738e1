"""Polls DCGM's series for the GPUs that are idle, and remembers since when each has been.

Standbys poll too, so a failover does not start the clocks again. A restart of every replica does.
"""

import asyncio
import logging
import math

from app.dialects.gpus.dcgm import idle_query
from app.metrics_sources.node_lookup import NodeLookup
from app.metrics_sources.prometheus import Prometheus
from app.metrics_sources.replies import SourceError, source_timeout
from app.runtime.runtime import Runtime
from extender.model.gpu_activity import GpuActivity, IdleGpu

log = logging.getLogger(__name__)

_POLLS_APART = 6
"""It polls once in so many of `pollSeconds`, as a reply may have a series for every GPU."""
_NODES_PER_TURN = 50


class IdlePoller:
    """The task, with its last reply."""

    def __init__(self, runtime: Runtime, prometheus: Prometheus) -> None:
        self._runtime, self._scheduler, self._prometheus = runtime, runtime.scheduler, prometheus
        self._settings = runtime.settings.telemetry
        self._seconds = self._settings.poll_seconds * _POLLS_APART
        self._idle: dict[str, list[IdleGpu]] = {}
        self._asked_at = 0.0

    async def run(self) -> None:
        await self._runtime.changed.wait_while(lambda: not self._scheduler.listed)
        trouble = ""
        while True:
            asked_at = self._scheduler.unix_time(self._runtime.now())
            try:
                idle, trouble = await self._poll(asked_at), ""
            except SourceError as error:
                if not trouble:
                    log.warning("cannot tell which GPUs are idle", extra={"cause": str(error)})
                idle, trouble = {}, str(error)
            await self._put(idle, asked_at)
            await asyncio.sleep(self._seconds)

    async def _poll(self, asked_at: float) -> dict[str, list[IdleGpu]]:
        """Return the GPUs that are idle now, and did no work in any sample since the last poll."""
        since_last = asked_at - self._asked_at if self._idle else 0
        query = idle_query(math.ceil(since_last + self._seconds), self._settings.max_age_seconds)
        async with source_timeout(self._settings.timeout_seconds):
            found = await self._prometheus.gpus(query, NodeLookup(self._scheduler.nodes.by_name))
        idle: dict[str, list[IdleGpu]] = {}
        for node, gpu, pod in found:
            earlier = (each.since for each in self._idle.get(node, ()) if each.gpu == gpu)
            if all(each.gpu != gpu for each in idle.setdefault(node, [])):
                idle[node].append(IdleGpu(gpu, next(earlier, asked_at), pod))
        return idle

    async def _put(self, idle: dict[str, list[IdleGpu]], asked_at: float) -> None:
        nodes, self._idle, self._asked_at = self._idle.keys() | idle.keys(), idle, asked_at
        max_age = 2 * self._seconds + self._settings.timeout_seconds
        for number, node in enumerate(nodes, start=1):
            activity = GpuActivity(tuple(idle[node]), asked_at, max_age) if node in idle else None
            self._scheduler.put_gpu_activity(node, activity, self._runtime.now())
            if number % _NODES_PER_TURN == 0:
                await asyncio.sleep(0)
