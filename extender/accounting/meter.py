"""The pods' runs, and the GPU time that they come to between two moments.

The meter keeps what each account had at `counted_until`, and the changes since then. So counting
costs as much as there are accounts and changes, however many pods run. A standby keeps the same
changes, and can count from wherever the leader stopped.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from extender.accounting.records import Account, GpuTime
from extender.model.resources import MILLI

_Amount = TypeVar("_Amount", int, float)

QuotaOf = Callable[[str], int]
"""Returns a Queue's quota of GPUs, in thousandths."""


class Run(Struct, frozen=True, gc=False):
    """One pod's time on its GPUs."""

    account: Account
    milli: int
    start: float
    end: float = 0
    """0 while it runs."""
    is_evicted: bool = False


class Meter:
    """The runs of the pods that exist, and the changes that have yet to be counted."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        """By the pod's UID."""
        self.counted_until = 0.0
        self._milli: dict[Account, int] = {}
        self._changes: dict[float, dict[Account, int]] = {}
        self._losses: dict[float, dict[Account, float]] = {}

    @property
    def uncounted_changes(self) -> int:
        return len(self._changes)

    def put(self, uid: str, run: Run) -> None:
        """Add a run, or correct it. What has been counted of it stays as it was."""
        old = self.runs.get(uid)
        if old is None and 0 < run.end < self.counted_until:
            # An earlier leader has entered its loss.
            run = replace(run, is_evicted=False)
        if old != run:
            self.runs[uid] = run
            if old:
                self._enter(old, -1)
            self._enter(run, +1)

    def measure(self, until: float, quota_of: QuotaOf) -> dict[Account, GpuTime]:
        """Return the GPU time from `counted_until` to this moment. It changes nothing."""
        queues = defaultdict[str, list[tuple[float, Account, int]]](list)
        for account, milli in self._milli.items():
            queues[account.queue].append((self.counted_until, account, milli))
        for at in sorted(at for at in self._changes if at < until):
            for account, milli in self._changes[at].items():
                queues[account.queue].append((at, account, milli))
        times: dict[Account, GpuTime] = {}
        for queue, changes in queues.items():
            times |= _time_in_queue(changes, until, quota_of(queue))
        for losses in (each for at, each in self._losses.items() if at < until):
            for account, seconds in losses.items():
                times.setdefault(account, GpuTime()).lost += seconds
        return times

    def skip_to(self, until: float) -> None:
        """Take all that came before this moment as counted."""
        self.counted_until = max(until, self.counted_until)
        for at in [at for at in self._changes if at < until]:
            _add(self._milli, self._changes.pop(at))
        self._losses = {at: each for at, each in self._losses.items() if at >= until}

    def _enter(self, run: Run, sign: int) -> None:
        start, end = (max(each, self.counted_until) for each in (run.start, run.end))
        _add(self._changes.setdefault(start, {}), {run.account: sign * run.milli})
        if run.end:
            _add(self._changes.setdefault(end, {}), {run.account: -sign * run.milli})
        if run.end and run.is_evicted:
            seconds = (run.end - run.start) * run.milli / MILLI
            _add(self._losses.setdefault(end, {}), {run.account: sign * seconds})


def _time_in_queue(
    changes: Iterable[tuple[float, Account, int]], until: float, quota: int
) -> dict[Account, GpuTime]:
    """Sum one Queue's changes, which come in order of time.

    What the Queue has beyond its quota is borrowed by all its pods in equal parts. `borrowing` is
    the time so far that one GPU of it would have been borrowed for.
    """
    times = defaultdict[Account, GpuTime](GpuTime)
    has, marks = Counter[Account](), dict[Account, tuple[float, float]]()
    in_all, now, borrowing = 0, 0.0, 0.0

    def advance(to: float) -> None:
        nonlocal now, borrowing
        if in_all > quota:
            borrowing += (to - now) * (in_all - quota) / in_all
        now = to

    def settle(account: Account) -> None:
        if gpus := has[account] / MILLI:
            since, borrowed = marks[account]
            times[account].add(GpuTime((now - since) * gpus, (borrowing - borrowed) * gpus))
        marks[account] = now, borrowing

    for at, account, milli in changes:
        advance(at)
        settle(account)
        has[account] += milli
        in_all += milli
    advance(until)
    for account in has:
        settle(account)
    return {account: time for account, time in times.items() if time.total}


def _add(amounts: dict[Account, _Amount], more: Mapping[Account, _Amount]) -> None:
    for account, amount in more.items():
        if total := amounts.pop(account, 0) + amount:
            amounts[account] = total
