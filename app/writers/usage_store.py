"""Keeps the ledger of GPU time in ConfigMaps. docs/guides/usage.md describes them.

`usage` has the open day, with the moment up to which it is counted. A day that has closed goes to
its month's ConfigMap first, so whichever write a leader fails after, the next counts each moment
once. Standbys read `usage` too, and so need to remember only what happened since.
"""

import asyncio
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date

import msgspec

from app.dialects.decoding.times import date_of, day_number
from app.kube.client import ApiError
from app.runtime.runtime import Runtime
from app.writers.config_maps import RecordMaps
from extender.accounting.ledger import MONTHS_KEPT, OpenRecord
from extender.accounting.periods import day_of, month_of

log = logging.getLogger(__name__)

_OPEN = "usage"
_PROGRESS, _DAY = "v1", "v1-day"
"""Another format would have other keys."""
_ROUND_SECONDS, _LEAST_GAP_SECONDS, _GAP_SECONDS = 1, 10, 60
_TAKEOVER_SECONDS = 3


class _Progress(msgspec.Struct, rename="camel"):
    since: float
    counted_until: float


class UsageStore:
    """Follows the stored ledger as a standby, and writes it as the leader."""

    def __init__(self, runtime: Runtime, maps: RecordMaps) -> None:
        self.trouble = "the stored records have yet to be read"
        """Why what is counted is not being stored, or ""."""
        self._runtime, self._scheduler, self._maps = runtime, runtime.scheduler, maps
        self._is_read = False
        """The last read worked. Nothing is written otherwise, or what is stored would be lost."""
        self._days: set[int] = set()
        """The closed days that are stored."""
        self._open_day: int | None = None
        """As it was when the months were last read."""
        self._restored: _Progress | None = None
        self._written_until = 0.0
        self._lock = asyncio.Lock()
        self._scheduler.set_usage_read(is_read=runtime.settings.shadow)

    async def run(self) -> None:
        usage, last = self._scheduler.usage, -math.inf
        while True:
            is_writer = self._is_read and self._scheduler.synced
            # The next Berth may not find a pod that has ended, so that is stored sooner.
            has_ended = is_writer and self._written_until < usage.last_end
            is_urgent = has_ended or not self._is_read
            if self._runtime.now() >= last + (_LEAST_GAP_SECONDS if is_urgent else _GAP_SECONDS):
                last = self._runtime.now()
                await (self._write() if is_writer else self._read())
            await asyncio.sleep(_ROUND_SECONDS)

    async def take_over(self) -> None:
        """Read the last leader's final record. A slow API server delays the count, not the lead."""
        self._is_read = False
        with suppress(TimeoutError):
            async with asyncio.timeout(_TAKEOVER_SECONDS):
                await self._read()

    async def write_at_exit(self) -> None:
        if self._is_read and self._scheduler.usage.is_counting:
            self._scheduler.count_usage(self._scheduler.unix_time(self._runtime.now()))
            await self._write()

    async def _read(self) -> None:
        async with self._lock:
            self._is_read = False
            try:
                await self._restore(await self._maps.read(_OPEN))
            except (ApiError, KeyError, ValueError, msgspec.DecodeError) as error:
                self._report(f"cannot read {self._maps.describe(_OPEN)} or its months: {error}")
            else:
                self._is_read, self.trouble = True, ""
                self._scheduler.set_usage_read(is_read=True)

    async def _restore(self, stored: dict[str, bytes]) -> None:
        if _PROGRESS not in stored:
            return
        progress = msgspec.json.decode(stored[_PROGRESS], type=_Progress)
        if progress == self._restored:
            # A read that a takeover overtook must not undo what has been counted since.
            return
        is_current = day_of(progress.counted_until) == self._open_day
        names = [] if is_current and not self._scheduler.synced else range(MONTHS_KEPT)
        months = await asyncio.gather(*(self._maps.read(_month_name(each)) for each in names))
        record = OpenRecord(progress.since, progress.counted_until, stored[_DAY])
        self._scheduler.put_usage_record(record, self._runtime.now())
        for key, packed in (entry for month in months for entry in month.items()):
            try:
                self._scheduler.put_usage_day(day_number(date.fromisoformat(key)), packed)
            except ValueError as error:
                log.warning("a day's usage is damaged", extra={"day": key, "cause": error})
            await asyncio.sleep(0)
        self._restored, self._open_day = progress, day_of(progress.counted_until)
        self._days = {day for day in self._scheduler.usage.closed_days if day < self._open_day}

    async def _write(self) -> None:
        usage = self._scheduler.usage
        if usage.counted_until <= self._written_until:
            return
        async with self._lock:
            record, days = usage.record(), dict(usage.closed_days)
            if not await self._write_days(days):
                return
            progress = msgspec.json.encode(_Progress(record.since, record.counted_until)).decode()
            if await self._put(_OPEN, {_PROGRESS: progress, _DAY: record.day}):
                self._written_until, self.trouble = record.counted_until, ""

    async def _write_days(self, days: dict[int, bytes]) -> bool:
        """Store the newly closed days, each in place of any of the month that had its ConfigMap."""
        for month in sorted({month_of(day) for day in days.keys() - self._days}):
            own = {
                str(date_of(day)): packed for day, packed in days.items() if month_of(day) == month
            }
            try:
                before = await self._maps.read(_month_name(month))
            except ApiError as error:
                self._report(f"cannot read {self._maps.describe(_month_name(month))}: {error}")
                return False
            prefix = min(own)[:7]
            outdated = dict.fromkeys(key for key in before if not key.startswith(prefix))
            if not await self._put(_month_name(month), outdated | own):
                return False
        self._days = set(days)
        return True

    async def _put(self, name: str, entries: Mapping[str, str | bytes | None]) -> bool:
        if not (is_stored := await self._maps.write("usage", name, entries)):
            self._report(f"cannot write {self._maps.describe(name)}; Berth's log says why")
        return is_stored

    def _report(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("usage is not being stored", extra={"cause": trouble})
        self.trouble = trouble


def _month_name(month: int) -> str:
    return f"{_OPEN}-{month % MONTHS_KEPT}"
