"""Models of three simple rules. Each goes through the waiting jobs by age, and evicts nothing.

They know only how many GPUs each node has free, and put a job on the fullest nodes with room.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from app.simulate.trace.cluster import TraceCluster
from app.simulate.trace.jobs import Run, TraceJob

_Ints = NDArray[np.int64]


class FirstFit:
    """Starts each job that fits, and reserves nothing."""

    def __init__(self, cluster: TraceCluster, jobs: Sequence[TraceJob]) -> None:
        self._jobs, self._names = jobs, list(cluster.gpus_by_node)
        self._pods = [cluster.pods_of(job) for job in jobs]
        self._free = np.array(list(cluster.gpus_by_node.values()), np.int64)
        self._now, self._waiting = jobs[0].submit, list[int]()
        self._running: list[tuple[float, float, list[int], int]] = []
        """A heap of: the end, the stated end, the nodes' rows, and the GPUs on each."""
        self._runs: list[list[Run]] = [[] for _ in jobs]
        rows = {name: row for row, name in enumerate(self._names)}
        for saved in cluster.script.jobs:
            for pod in (each for each in saved.pods if each.node in rows):
                self._occupy(saved.seconds, 0, [rows[pod.node]], pod.shape.gpus)

    def play(self, advance: Callable[[], None]) -> list[list[Run]]:
        """Return each job's runs. `advance` is called as each starts."""
        arrivals = deque(range(len(self._jobs)))
        while arrivals or self._waiting:
            next_end = self._running[0][0] if self._running else math.inf
            self._now = min(next_end, self._jobs[arrivals[0]].submit if arrivals else math.inf)
            if math.isinf(self._now):
                break
            while self._running and self._running[0][0] <= self._now:
                _, _, rows, gpus = heapq.heappop(self._running)
                self._free[rows] += gpus
            while arrivals and self._jobs[arrivals[0]].submit <= self._now:
                self._waiting.append(arrivals.popleft())
            if started := set(self._schedule()):
                self._waiting = [number for number in self._waiting if number not in started]
            for _ in started:
                advance()
        return self._runs

    def _schedule(self) -> Iterable[int]:
        """Start what the rule allows now, and yield those jobs' numbers."""
        return self._each_that_fits(self._waiting, lambda _: None)

    def _each_that_fits(
        self, numbers: Iterable[int], kept_from: Callable[[int], _Ints | None]
    ) -> Iterable[int]:
        """`kept_from` gives, by node, the GPUs that a job may not take."""
        too_large = {True: math.inf, False: math.inf}
        for number in numbers:
            kept, gpus = kept_from(number), self._jobs[number].gpus
            if gpus < too_large[kept is None]:
                if self._start(number, self._free if kept is None else self._free - kept):
                    yield number
                else:
                    too_large[kept is None] = gpus

    def _start(self, number: int, free: _Ints) -> bool:
        job, (pods, gpus) = self._jobs[number], self._pods[number]
        if not (rows := _fullest(free, pods, gpus)):
            return False
        self._occupy(job.duration, job.runtime, rows, gpus)
        nodes = [self._names[row] for row in rows]
        self._runs[number].append(Run(self._now, self._now + job.duration, nodes))
        return True

    def _occupy(self, seconds: float, stated: float, rows: list[int], gpus: int) -> None:
        self._free[rows] -= gpus
        ends = (self._now + seconds, self._now + (stated or math.inf))
        heapq.heappush(self._running, (*ends, rows, gpus))


class StrictFifo(FirstFit):
    """Stops at the first job that does not fit."""

    def _schedule(self) -> Iterable[int]:
        for number in self._waiting:
            if not self._start(number, self._free):
                return
            yield number


class EasyBackfill(StrictFifo):
    """Reserves for the first job that does not fit the nodes that stated times free soonest.

    Later jobs may start elsewhere, or there if they state that they will have ended by then.
    """

    def _schedule(self) -> Iterable[int]:
        started = list(super()._schedule())
        yield from started
        if (behind := self._waiting[len(started) + 1 :]) and self._free.max() > 0:
            kept, needed_at = self._reservation(self._waiting[len(started)])

            def kept_from(number: int) -> _Ints | None:
                end = self._now + (self._jobs[number].runtime or math.inf)
                return None if end <= needed_at < math.inf else kept

            yield from self._each_that_fits(behind, kept_from)

    def _reservation(self, number: int) -> tuple[_Ints, float]:
        """Return the free GPUs that a job will need, by node, and when it is to have them all."""
        (pods, gpus), free = self._pods[number], self._free.copy()
        for _, stated_end, rows, own in sorted(self._running, key=lambda each: each[1:]):
            free[rows] += own
            if chosen := _fullest(free, pods, gpus):
                kept = np.zeros_like(free)
                kept[chosen] = np.maximum(self._free - (free - gpus), 0)[chosen]
                return kept, stated_end
        return np.zeros_like(free), math.inf


def _fullest(free: _Ints, pods: int, gpus: int) -> list[int]:
    """Return the rows of the fullest nodes with room for one pod each, or none if too few have."""
    rows = np.flatnonzero(free >= gpus)
    if len(rows) < pods:
        return []
    chosen: list[int] = rows[np.argsort(free[rows], kind="stable")[:pods]].tolist()
    return chosen
