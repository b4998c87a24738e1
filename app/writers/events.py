"""Writes every Event, at a steady pace and newest first.

After a restart or a large reclaim, thousands are due at once. The newest goes first, as it is the
one that somebody may be waiting to read.
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Hashable
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import quote

from app.dialects.queues import BERTH
from app.dialects.schedulers import tas
from app.metrics import Metrics
from app.writers.patches import Patcher
from extender.model.advance_reservation import AdvanceReservation
from extender.model.pod import Pod
from extender.model.queue import Queue
from extender.model.telemetry import TelemetryPolicy
from extender.scheduler import EventSubject, Owner, RecordEvent

log = logging.getLogger(__name__)

_BATCH, _BATCH_SECONDS = 5, 0.1
_MAX_QUEUED = 20_000
_MAX_MESSAGE = 1024


class EventWriter:
    """The queue of Events, and the task that writes them."""

    def __init__(self, patcher: Patcher, metrics: Metrics) -> None:
        self._patcher, self._writes = patcher, metrics.writes
        self._queue: OrderedDict[Hashable, RecordEvent] = OrderedDict()
        self._has_events = asyncio.Event()

    def add(self, event: RecordEvent) -> None:
        """Queue an Event, in place of any of its series. A full queue drops its oldest."""
        key = (event.reason, event.series) if event.series else object()
        self._queue[key] = event
        self._queue.move_to_end(key)
        if len(self._queue) > _MAX_QUEUED:
            self._queue.popitem(last=False)
            self._writes.labels("event", "dropped").inc()
        self._has_events.set()

    async def run(self) -> None:
        while True:
            await self._has_events.wait()
            batch = [self._queue.popitem()[1] for _ in range(min(_BATCH, len(self._queue)))]
            if not self._queue:
                self._has_events.clear()
            pause = asyncio.sleep(_BATCH_SECONDS * len(batch) / _BATCH)
            for error in await asyncio.gather(
                *map(self._write, batch), pause, return_exceptions=True
            ):
                if error:
                    log.error("cannot write an Event", exc_info=error)

    async def _write(self, action: RecordEvent) -> None:
        """Create an Event, or update the one of its series."""
        involved, now = _reference_to(action.subject), datetime.now(UTC).isoformat()
        event = {
            "involvedObject": involved,
            "type": "Normal" if action.normal else "Warning",
            "reason": action.reason,
            "message": action.message[:_MAX_MESSAGE],
            "source": {"component": "berth"},
            "lastTimestamp": now,
            "count": 1,
        }
        namespace = quote(involved.get("namespace", "default"), safe="")
        path, metadata = f"/api/v1/namespaces/{namespace}/events", {"generateName": "berth-"}
        if action.series:
            # The name alone finds the Event again, also after a restart.
            digest = sha256(f"{action.reason} {action.series}".encode()).hexdigest()
            metadata = {"name": f"berth-{digest[:20]}"}
        new = event | {"metadata": metadata, "firstTimestamp": now}
        exists = await self._patcher.write("event", "POST", path, new, harmless=409) == 409
        if exists and action.series:
            named = f"{path}/{metadata['name']}"
            await self._patcher.write("event", "PATCH", named, event, harmless=409)


def _reference_to(subject: EventSubject) -> dict[str, str]:
    reference = {"apiVersion": "v1", "kind": "Node", "name": subject.name, "uid": subject.uid}
    if isinstance(subject, Pod):
        reference |= {"kind": "Pod", "namespace": subject.namespace}
    elif isinstance(subject, Owner):
        reference |= {"kind": subject.kind, "apiVersion": subject.api_version}
        reference["namespace"] = subject.namespace or "default"
    elif isinstance(subject, AdvanceReservation):
        reference |= {"kind": "Reservation", "apiVersion": BERTH}
    elif isinstance(subject, Queue):
        reference |= {"kind": "Queue", "apiVersion": subject.api_version}
    elif isinstance(subject, TelemetryPolicy):
        reference |= {"kind": "TASPolicy", "apiVersion": tas.API, "namespace": subject.namespace}
    return reference
