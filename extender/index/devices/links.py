"""The distinct GPU link matrices of the cluster, and cached predictions on them.

A cluster has few kinds of machine, so each matrix gets a number, its `links_id`, and nodes that are
built alike share their predictions. `NodeInfo` asks about one node, and the rules and scores ask
about many through `predict_gpus`. The computing is in `kernels.links` and `topology_manager`.

Numbers are reused, so every cache is cleared before a freed number is given out again.
"""

from collections.abc import Container, Hashable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from extender.index.devices.topology_manager import NumaAdmission, admit
from extender.kernels import links
from extender.model.caches import bounded_cache
from extender.model.gpu_links import MAX_LINKED_GPUS, GpuLinks, LinkClass, indices_of
from extender.model.numa import NumaZones, ZoneAmounts
from extender.model.pod import PodShape

UNKNOWN_LINKS = 0
"""The `links_id` of a node whose links are unknown."""


class GpuLinkCache:
    """Numbers link matrices, and caches what kubelet would pick on each.

    `admission`, `link_figures`, `choice` and `possible_choices` are cached forms of the private
    methods of those names.
    """

    def __init__(self) -> None:
        self._numbers: dict[GpuLinks, int] = {}
        self._spare: list[int] = []
        self._matrices = np.zeros((4, MAX_LINKED_GPUS, MAX_LINKED_GPUS), np.int16)
        self.near_nics = np.zeros((4, 2), np.int64)
        """By `links_id`: see `GpuLinks.near_nics`."""
        self.largest_sets = np.zeros(4, np.int64)
        """By `links_id`: the most GPUs that NVLink connects."""
        self.admission = bounded_cache(1 << 14, key_bytes=16 << 20)(self._admission)
        self.link_figures = lru_cache(maxsize=1 << 14)(self._link_figures)
        self.choice = lru_cache(maxsize=1 << 16)(self._choice)
        self.possible_choices = lru_cache(maxsize=1 << 14)(self._possible_choices)
        self.always_linked: dict[Hashable, bool] = {}
        """The results of `link_outcomes`."""
        self._memo = lru_cache(maxsize=32)(lambda _steps: links.new_memo())

    def number(self, gpu_links: GpuLinks | None) -> int:
        """Return the `links_id` of a matrix, giving it one if it is new."""
        if gpu_links is None:
            return UNKNOWN_LINKS
        if gpu_links not in self._numbers:
            number = self._reuse_number() if self._spare else len(self._numbers) + 1
            self._numbers[gpu_links] = number
            if number == len(self._matrices):
                self._matrices = np.concatenate([self._matrices, np.zeros_like(self._matrices)])
                self.near_nics = np.concatenate([self.near_nics, np.zeros_like(self.near_nics)])
                self.largest_sets = np.resize(self.largest_sets, 2 * number)
            self.near_nics[number] = gpu_links.near_nics
            self._matrices[number, : gpu_links.gpus, : gpu_links.gpus] = gpu_links.pair_scores
            every = (1 << gpu_links.gpus) - 1
            self.largest_sets[number] = max(
                links.linked_touched(self._matrices[number], every, 1 << gpu)
                for gpu in range(gpu_links.gpus)
            )
        return self._numbers[gpu_links]

    def keep(self, numbers: Container[int]) -> None:
        """Free all other numbers for reuse."""
        gone = [gpu_links for gpu_links, number in self._numbers.items() if number not in numbers]
        self._spare += map(self._numbers.pop, gone)
        self._matrices[self._spare] = 0

    def _reuse_number(self) -> int:
        """Take a freed number, and forget what was predicted under it.

        Forgetting when it is freed would be too early: a removed node's row keeps the number,
        and is scored with the others.
        """
        caches = (self.admission, self.link_figures, self.choice, self.possible_choices, self._memo)
        for cache in caches:
            cache.cache_clear()
        self.always_linked.clear()
        return self._spare.pop()

    def _choice(self, links_id: int, free: int, steps: tuple[int, ...]) -> int:
        """Return the GPUs that kubelet is expected to pick: all that are free, if too few are."""
        if free.bit_count() <= sum(steps):
            return free
        if links_id != UNKNOWN_LINKS:
            return int(
                links.plugin_choice(self._matrices[links_id], free, np.array(steps, np.int64))
            )
        rest = free
        for _ in range(sum(steps)):
            rest &= rest - 1
        return free ^ rest

    def _possible_choices(self, links_id: int, free: int, count: int) -> tuple[int, ...]:
        """Return each set that kubelet might pick. It lists the free GPUs in no fixed order."""
        if count == 1:
            return tuple(1 << gpu for gpu in indices_of(free))
        if count < free.bit_count() <= links.EXACT_UP_TO_GPUS:
            return tuple(links.tied_choices(self._matrices[links_id], free, count).tolist())
        return (self.choice(links_id, free, (count,)),)

    def _admission(
        self, links_id: int, zones: NumaZones, free_gpus: int, free: ZoneAmounts, shape: PodShape
    ) -> NumaAdmission:
        return admit(zones, partial(self.choice, links_id), free_gpus, free, shape)

    def _link_figures(self, links_id: int, free: int, devices: int) -> tuple[int, int, int, int]:
        """Return a column of `predict_gpus` for devices that are already chosen."""
        link_class, mean_score = links.link_quality(self._matrices[links_id], devices)
        touched = links.linked_touched(self._matrices[links_id], free, devices)
        return devices, link_class, touched, mean_score

    def link_class(self, links_id: int, devices: int) -> LinkClass | None:
        """Return how well the devices are linked. None if that is unknown, or for under two."""
        if links_id == UNKNOWN_LINKS or devices.bit_count() < 2:
            return None
        return LinkClass(links.link_quality(self._matrices[links_id], devices)[0])

    def predict_gpus(
        self,
        rows: NDArray[np.int32],
        links_id: NDArray[np.int32],
        free_gpus: NDArray[np.int64],
        steps: tuple[int, ...],
    ) -> NDArray[np.int64]:
        """Predict a pod's GPUs and their links on each row. See `kernels.links.predict_gpus`."""
        counts = np.array(steps, np.int64)
        return links.predict_gpus(
            rows, links_id, free_gpus, self._matrices, counts, self._memo(steps)
        )
