"""The distinct GPU topologies of the fleet, and memoised predictions on them."""

from collections.abc import Container
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from extender.index.admission import Admission, admit
from extender.kernels import links
from extender.model.caches import bounded_cache
from extender.model.numa import Grid, Zones
from extender.model.pod import Demand
from extender.model.topology import MAX_WIRED_GPUS, LinkClass, Topology

UNKNOWN = 0


class Wirings:
    """Numbers each topology once, so that nodes built alike share their predictions."""

    def __init__(self) -> None:
        self._numbers: dict[Topology, int] = {}
        self._spare: list[int] = []
        self._matrices = np.zeros((4, MAX_WIRED_GPUS, MAX_WIRED_GPUS), np.int16)
        self.near_nics = np.zeros((4, 2), np.int64)
        """By wiring: see `Topology`."""
        self.largest_sets = np.zeros(4, np.int64)
        """By wiring: the most GPUs that NVLink connects."""
        self.admission = bounded_cache(1 << 14, key_bytes=16 << 20)(self._admission)
        self.judge = lru_cache(maxsize=1 << 14)(self._judge)
        self.choice = lru_cache(maxsize=1 << 16)(self._choice)
        self._memo = lru_cache(maxsize=32)(lambda _steps: links.new_memo())

    def number(self, topology: Topology | None) -> int:
        if topology is None:
            return UNKNOWN
        if topology not in self._numbers:
            number = self._spare.pop() if self._spare else len(self._numbers) + 1
            self._numbers[topology] = number
            if number == len(self._matrices):
                self._matrices = np.concatenate([self._matrices, np.zeros_like(self._matrices)])
                self.near_nics = np.concatenate([self.near_nics, np.zeros_like(self.near_nics)])
                self.largest_sets = np.resize(self.largest_sets, 2 * number)
            self.near_nics[number] = topology.near_nics
            self._matrices[number, : topology.gpus, : topology.gpus] = topology.pair_scores
            every = (1 << topology.gpus) - 1
            self.largest_sets[number] = max(
                links.linked_touched(self._matrices[number], every, 1 << gpu)
                for gpu in range(topology.gpus)
            )
        return self._numbers[topology]

    def keep(self, numbers: Container[int]) -> None:
        """Free the other numbers for reuse, and forget what was predicted under them."""
        gone = [topology for topology, number in self._numbers.items() if number not in numbers]
        if gone:
            self._spare += map(self._numbers.pop, gone)
            self._matrices[self._spare] = 0
            for cache in (self.admission, self.judge, self.choice, self._memo):
                cache.cache_clear()

    def _choice(self, wiring: int, free: int, steps: tuple[int, ...]) -> int:
        """Return the GPUs that kubelet is expected to pick: all that are free, if too few are."""
        if free.bit_count() <= sum(steps):
            return free
        if wiring != UNKNOWN:
            return int(links.plugin_choice(self._matrices[wiring], free, np.array(steps, np.int64)))
        rest = free
        for _ in range(sum(steps)):
            rest &= rest - 1
        return free ^ rest

    def _admission(
        self, wiring: int, zones: Zones, free_gpus: int, free: Grid, demand: Demand
    ) -> Admission:
        return admit(zones, partial(self.choice, wiring), free_gpus, free, demand)

    def _judge(self, wiring: int, free: int, devices: int) -> tuple[int, int, int, int]:
        """Return a column of `forecast` for devices that are already chosen."""
        link_class, mean_score = links.link_quality(self._matrices[wiring], devices)
        touched = links.linked_touched(self._matrices[wiring], free, devices)
        return devices, link_class, touched, mean_score

    def link_class(self, wiring: int, devices: int) -> LinkClass | None:
        """Return how the devices reach each other, or None if that is unknown or there is one."""
        if wiring == UNKNOWN or devices.bit_count() < 2:
            return None
        return LinkClass(links.link_quality(self._matrices[wiring], devices)[0])

    def forecast(
        self,
        rows: NDArray[np.int32],
        wiring: NDArray[np.int32],
        free_gpus: NDArray[np.int64],
        steps: tuple[int, ...],
    ) -> NDArray[np.int64]:
        counts = np.array(steps, np.int64)
        return links.forecast(rows, wiring, free_gpus, self._matrices, counts, self._memo(steps))
