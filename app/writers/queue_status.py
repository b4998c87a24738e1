"""Keeps each Queue's status current, and stores its past usage."""

import asyncio
import json
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from app.dialects.decoding.objects import StatusObject
from app.dialects.queue_status import USAGE, Json, merge_patch, status_of, usage_of
from app.dialects.queues import BERTH
from app.runtime.runtime import Runtime
from app.writers.patches import Patcher
from extender.model.queue import Queue
from extender.queues.mistakes import mistakes_in_queue
from extender.queues.status import QueueStatus
from extender.scheduler import RecordEvent

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1
_WRITES_PER_SECOND = 50
_QUEUES_PER_TURN = 100
_STORE_USAGE_SECONDS = 300


@dataclass(slots=True)
class _Written:
    status: QueueStatus | None = None
    mistakes: str = ""
    usage_due: float = 0


class QueueStatusWriter:
    """A periodic writer. It writes only when Berth's own figures change, so it fights no other."""

    def __init__(
        self, runtime: Runtime, patcher: Patcher, objects: Mapping[str, StatusObject]
    ) -> None:
        self._runtime, self._scheduler = runtime, runtime.scheduler
        self._patcher = patcher
        self._objects = objects
        self._written: dict[str, _Written] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            try:
                if self._scheduler.queues.by_name and self._runtime.is_leading():
                    await self._write_all()
            except Exception:
                log.exception("cannot write the queues' status")

    async def _write_all(self) -> None:
        queues = self._scheduler.queues.by_name
        self._written = {q.uid: self._written.get(q.uid, _Written()) for q in queues.values()}
        status_by_name = None
        for number, name in enumerate(list(queues), start=1):
            if name not in queues or queues[name].uid not in self._written:
                continue
            status_by_name = status_by_name or self._scheduler.queues.statuses()
            wrote = await self._write(status_by_name(name))
            if wrote or number % _QUEUES_PER_TURN == 0:
                await asyncio.sleep(1 / _WRITES_PER_SECOND if wrote else 0)
                status_by_name = None

    async def _write(self, status: QueueStatus) -> bool:
        """Write what has changed of one Queue, and say whether a request was sent."""
        queue, now = status.queue, time.time()
        written, observed = self._written[queue.uid], self._objects[queue.uid].status
        unused = not (any(status.requested.values()) or status.not_ready or written.status)
        if queue.api_version != BERTH and unused and "fairShare" not in observed:
            # KAI itself may be running, and be this Queue's only user.
            return False
        patch = {}
        kinds, names = self._scheduler.nodes.gpu_kinds(), self._scheduler.queues.by_name
        mistakes = "; ".join(mistakes_in_queue(queue, kinds, names))
        if (status, mistakes) != (written.status, written.mistakes):
            patch = merge_patch(observed, status_of(status, mistakes, observed, now))
            self._record_events(status, patch, observed)
        usage = self._usage_to_store(queue, written, now)
        if usage and queue.api_version == BERTH:
            patch["usage"] = usage
        elif usage:
            await self._patch(queue, "", {"metadata": {"annotations": {USAGE: json.dumps(usage)}}})
        if not patch or await self._patch(queue, "/status", {"status": patch}):
            written.status, written.mistakes = status, mistakes
        return bool(patch or usage)

    def _usage_to_store(self, queue: Queue, written: _Written, now: float) -> Json | None:
        queues = self._scheduler.queues
        if not queues.usage_step_seconds or now < written.usage_due:
            return None
        record = queues.past_usage(queue.name)
        if record is None or not record.parts:
            return None
        written.usage_due = now + min(queues.usage_step_seconds, _STORE_USAGE_SECONDS)
        return usage_of(record)

    def _record_events(self, status: QueueStatus, patch: Json, observed: Json) -> None:
        """Record an Event for each condition that is newly false."""
        for condition in patch.get("conditions", ()):
            if condition["status"] == "False" and condition not in observed.get("conditions", ()):
                words = (condition["reason"], condition["message"])
                self._scheduler.record_event(RecordEvent(status.queue, *words, status.queue.uid))
        self._runtime.flush()

    async def _patch(self, queue: Queue, part: str, body: Json) -> bool:
        path = f"/apis/{queue.api_version}/queues/{quote(queue.name, safe='')}"
        status = await self._patcher.write("status", "PATCH", path + part, body)
        if status == 404 and part:
            # The CRD may have no status subresource.
            status = await self._patcher.write("status", "PATCH", path, body)
        return status < 400 and status != 0
