"""An account, its GPU time, and a day's record as it is stored.

The stored form is gzipped JSON, which docs/guides/usage.md describes. It is a format: fields are
only ever added, each with a default.
"""

import gzip
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct

OTHERS = "(others)"
"""Stands for the names of the smallest accounts, on a day that has too many to store."""

MAX_DAY_BYTES = 32_000
"""So that 31 days fit in a ConfigMap."""
_MAX_GAPS = 64

Gap = tuple[float, float]
"""From when to when Berth could not watch the pods."""


class Account(NamedTuple):
    """What GPU time is summed by. A part is "" where there is none, or it is not known."""

    queue: str
    namespace: str
    user: str
    model: str


class GpuTime(Struct, gc=False):
    """Amounts in GPU-seconds."""

    total: float = 0
    borrowed: float = 0
    """The part of the total that was beyond its Queue's quota."""
    lost: float = 0
    """The whole runs that an eviction ended, which may have begun on an earlier day."""

    def add(self, other: "GpuTime") -> None:
        self.total += other.total
        self.borrowed += other.borrowed
        self.lost += other.lost


class DayUsage(Struct):
    """All that was counted on one day."""

    accounts: dict[Account, GpuTime] = {}
    gaps: list[Gap] = []

    def add(self, times: Mapping[Account, GpuTime]) -> None:
        for account, time in times.items():
            self.accounts.setdefault(account, GpuTime()).add(time)

    def add_gap(self, gap: Gap) -> None:
        """Add a gap. Past a number of them, the last one grows to cover the later ones."""
        self.gaps.append(gap)
        self.gaps.sort()
        if len(self.gaps) > _MAX_GAPS:
            self.gaps[-2:] = [(self.gaps[-2][0], max(end for _, end in self.gaps[-2:]))]


class _StoredDay(Struct, omit_defaults=True):
    rows: list[tuple[str, str, str, str, float, float, float]] = []
    gaps: list[Gap] = []


def pack_day(day: DayUsage) -> bytes:
    """Return a day in at most `MAX_DAY_BYTES`. Its totals stay, whatever has to be merged."""
    for accounts in _ever_fewer(day.accounts):
        rows = [
            (*account, round(time.total, 2), round(time.borrowed, 2), round(time.lost, 2))
            for account, time in sorted(accounts.items())
        ]
        packed = gzip.compress(msgspec.json.encode(_StoredDay(rows, day.gaps)), 6, mtime=0)
        if len(packed) <= MAX_DAY_BYTES:
            break
    return packed


def unpack_day(packed: bytes) -> DayUsage:
    """Read what `pack_day` wrote. Raises `ValueError` for anything else."""
    try:
        stored = msgspec.json.decode(gzip.decompress(packed), type=_StoredDay)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from None
    accounts = {Account(*row[:4]): GpuTime(*row[4:]) for row in stored.rows}
    return DayUsage(accounts, stored.gaps)


def _ever_fewer(accounts: Mapping[Account, GpuTime]) -> Iterator[Mapping[Account, GpuTime]]:
    """Yield the accounts, and then with more and more of the smallest merged.

    They first lose their user, then their namespace, and last their Queue and model.
    """
    yield accounts
    for fields in (["user"], ["user", "namespace"], Account._fields):
        others = dict.fromkeys(fields, OTHERS)
        by_size = sorted(accounts.items(), key=lambda item: -item[1].total)
        kept = len(by_size)
        while kept:
            kept, merged = kept // 2, DayUsage()
            for number, (account, time) in enumerate(by_size):
                merged.add({account if number < kept else account._replace(**others): time})
            yield (accounts := merged.accounts)
