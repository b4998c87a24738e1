"""Keeps each Reservation's status current. Its nodes are read from there after a restart."""

import asyncio
import logging
import time
from collections.abc import Mapping
from urllib.parse import quote

from app.dialects.decoding.objects import StatusObject
from app.dialects.queues import BERTH
from app.dialects.reservations import status_of
from app.runtime.runtime import Runtime
from app.writers.patches import Patcher
from extender.model.advance_reservation import AdvanceReservation, ReservationStatus
from extender.scheduler import RecordEvent

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1


class ReservationStatusWriter:
    """A periodic writer. It writes only when Berth's own status of a Reservation changes."""

    def __init__(
        self, runtime: Runtime, patcher: Patcher, objects: Mapping[str, StatusObject]
    ) -> None:
        self._runtime, self._patcher, self._objects = runtime, patcher, objects
        self._written: dict[str, tuple[AdvanceReservation, ReservationStatus]] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            try:
                if self._runtime.is_leading():
                    await self._write_all()
            except Exception:
                log.exception("cannot write the reservations' status")

    async def _write_all(self) -> None:
        self._written = {uid: each for uid, each in self._written.items() if uid in self._objects}
        for spec, status in self._runtime.scheduler.reservation_statuses():
            is_news = spec.uid in self._objects and (spec, status) != self._written.get(spec.uid)
            if is_news and await self._write(spec, status):
                self._written[spec.uid] = spec, status

    async def _write(self, spec: AdvanceReservation, status: ReservationStatus) -> bool:
        observed = self._objects[spec.uid].status
        if (wanted := status_of(status, spec.generation, observed, time.time())) == observed:
            return True
        if status.reason and wanted["conditions"] != observed.get("conditions"):
            self._runtime.scheduler.record_event(
                RecordEvent(spec, status.reason, status.message, spec.uid)
            )
            self._runtime.flush()
        path = f"/apis/{BERTH}/reservations/{quote(spec.name, safe='')}/status"
        patch = {"metadata": {"uid": spec.uid}, "status": wanted}
        return 0 < await self._patcher.write("status", "PATCH", path, patch) < 400
