"""The days that have been counted, and the gaps in them.

Only the day that `counted_until` falls on is open. Earlier ones are kept packed, as they are
stored, since thirteen months of them would otherwise take a hundred times the memory.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from extender.accounting.meter import Meter, QuotaOf
from extender.accounting.periods import DAY_SECONDS, day_of, first_day_of, month_of
from extender.accounting.records import Account, DayUsage, Gap, GpuTime, pack_day, unpack_day

MONTHS_KEPT = 14
"""The current month, and thirteen whole ones."""

_ByQueue = dict[str, float]
"""GPU-seconds by the name of a Queue."""


class OpenRecord(NamedTuple):
    """How far usage has been counted, with the packed day that this falls on."""

    since: float
    counted_until: float
    day: bytes


class Ledger:
    """The meter's GPU time by day."""

    def __init__(self) -> None:
        self.meter = Meter()
        self.since = 0.0
        """When counting first began, or 0 if it has yet to."""
        self.counted_until = 0.0
        """On a standby, this is how far the leader had stored."""
        self.closed: dict[int, bytes] = {}
        """The packed days before the open one, but for those with nothing on them."""
        self._open = DayUsage()
        self._gaps: list[Gap] = []
        """Those that reach past `counted_until`."""
        self._by_queue: dict[int, _ByQueue] = {}
        """The GPU-seconds of the closed days."""
        self._sums: dict[int, _ByQueue] = {}
        """Sums of those from a first day on."""

    def restore(self, record: OpenRecord) -> None:
        """Go on from what a leader has stored. Raises `ValueError` if that cannot be read."""
        self._open = unpack_day(record.day)
        self.since, self.counted_until = record.since, record.counted_until
        self.meter.skip_to(record.counted_until)

    def restore_day(self, day: int, packed: bytes) -> None:
        """Take in a closed day. One that is still open was written by a leader that then failed."""
        if self.closed.get(day) != packed and self._first_kept <= day < day_of(self.counted_until):
            self._put_closed(day, unpack_day(packed), packed)

    def record(self) -> OpenRecord:
        return OpenRecord(self.since, self.counted_until, pack_day(self._open))

    def begin(self, unix_time: float, watched_since: float) -> None:
        """Become the one that counts. What ran before `watched_since` may have left no trace."""
        if not self.since:
            self.since = self.counted_until = unix_time
        self.meter.skip_to(self.counted_until)
        self.add_gap(self.counted_until, max(watched_since, self.meter.counted_until))

    def add_gap(self, start: float, end: float) -> None:
        if (start := max(start, self.counted_until)) < end:
            self._gaps.append((start, end))

    def count(self, until: float, quota_of: QuotaOf) -> dict[Account, GpuTime]:
        """Count up to this moment, and return what that added."""
        added = DayUsage()
        while self.counted_until < until:
            day = day_of(self.counted_until)
            end = min(until, (day + 1) * DAY_SECONDS)
            piece = self._measure(end, quota_of)
            self.meter.skip_to(end)
            self.counted_until, self._gaps = end, [gap for gap in self._gaps if gap[1] > end]
            _merge(self._open, piece)
            added.add(piece.accounts)
            if day_of(end) > day:
                self._close(day)
        return added.accounts

    def days(self, wanted: range) -> Iterator[tuple[int, DayUsage]]:
        """Yield those of these days on which anything has been counted, in order."""
        today = day_of(self.counted_until)
        for day in sorted(self.closed):
            if day in wanted and day < today:
                yield day, unpack_day(self.closed[day])
        if today in wanted and (self._open.accounts or self._open.gaps):
            yield today, self._open

    def by_queue(self, first_day: int, uncounted: Mapping[Account, GpuTime]) -> _ByQueue:
        """Return each Queue's own GPU-seconds from a day on, with those not counted yet."""
        if first_day not in self._sums:
            days = (each for day, each in self._by_queue.items() if day >= first_day)
            self._sums[first_day] = _summed(item for each in days for item in each.items())
        if day_of(self.counted_until) < first_day:
            return {}
        recent = chain(self._open.accounts.items(), uncounted.items())
        own = ((account.queue, time.total) for account, time in recent)
        return _summed(chain(self._sums[first_day].items(), own))

    @property
    def _first_kept(self) -> int:
        return first_day_of(month_of(day_of(self.counted_until)) - MONTHS_KEPT + 1)

    def _measure(self, until: float, quota_of: QuotaOf) -> DayUsage:
        gaps = ((max(start, self.counted_until), min(end, until)) for start, end in self._gaps)
        times = self.meter.measure(until, quota_of) if until > self.meter.counted_until else {}
        return DayUsage(times, [gap for gap in gaps if gap[0] < gap[1]])

    def _close(self, day: int) -> None:
        closing, self._open = self._open, DayUsage()
        if closing.accounts or closing.gaps:
            self._put_closed(day, closing, pack_day(closing))
        first_kept = self._first_kept
        for old in [each for each in self.closed if each < first_kept]:
            del self.closed[old], self._by_queue[old]

    def _put_closed(self, day: int, usage: DayUsage, packed: bytes) -> None:
        self.closed[day] = packed
        self._by_queue[day] = _summed((a.queue, time.total) for a, time in usage.accounts.items())
        self._sums.clear()


def _merge(day: DayUsage, more: DayUsage) -> None:
    day.add(more.accounts)
    for start, end in more.gaps:
        if day.gaps and day.gaps[-1][0] <= start <= day.gaps[-1][1]:
            day.gaps[-1] = (day.gaps[-1][0], max(end, day.gaps[-1][1]))
        else:
            day.add_gap((start, end))


def _summed(amounts: Iterable[tuple[str, float]]) -> _ByQueue:
    totals: _ByQueue = {}
    for queue, seconds in amounts:
        totals[queue] = totals.get(queue, 0) + seconds
    return totals
