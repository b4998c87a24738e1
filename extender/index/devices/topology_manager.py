"""Predicts what kubelet's Topology Manager does with a pod, container by container.

Under the `restricted` and `single-numa-node` policies, kubelet fails a pod that it cannot align,
after the pod is bound. Berth runs the same steps beforehand, to keep off such nodes and to know
which GPUs the pod will get.

`GpuLinkCache.admission` calls `admit` and caches the result, so that must depend on its arguments
alone.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from extender.model.gpu_links import indices_of
from extender.model.numa import NumaZones, TopologyManagerPolicy, ZoneAmounts
from extender.model.pod import PodShape, Strictness
from extender.model.resources import CPU, GPU, MEMORY

GpuChooser = Callable[[int, tuple[int, ...]], int]
"""The device plugin: given a mask of free GPUs and each container's count, returns its pick."""
_ALL_GPUS = -1
_Needs = dict[int, int]
"""Amounts, by the resource's index in `NumaZones.resources`."""


class NumaAdmission(NamedTuple):
    """The predicted result of admitting one pod."""

    gpus: int
    """The mask of the GPUs that it gets."""
    left: ZoneAmounts
    """What is then free in each zone."""
    admitted: bool = True
    aligned: bool = False
    """All that it is given is in one zone, which has room for the rest of the pod too."""
    zones: int = 0
    """The mask of the zones that it is given anything in."""


def admit(
    zones: NumaZones, choose: GpuChooser, free_gpus: int, free: ZoneAmounts, shape: PodShape
) -> NumaAdmission:
    """Predict a pod's admission, given the free GPUs and what is free in each zone."""
    simple = len(shape.containers) == 1 and zones.policy is not TopologyManagerPolicy.NONE
    if simple and (found := _in_one_zone(zones, choose, free_gpus, free, shape)):
        return found
    manager = _TopologyManager(zones, choose, free_gpus, free)
    before = [list(line) for line in manager.free]
    steps = [(manager.needs(dict(step.requests)), step.keeps_running) for step in shape.containers]
    whole = manager.hint(manager.needs(shape.pinnable)) if zones.per_pod else None
    admitted = True
    for needs, keeps_running in steps:
        if needs:
            mask, preferred = whole or manager.hint(needs)
            admitted &= preferred or not zones.is_strict
            manager.allocate(needs, mask, keeps_running=keeps_running)
    gpus = manager.gpus if manager.picks_gpus else choose(free_gpus, shape.gpus_per_container)
    span = manager.span | zones_of(zones, gpus)
    candidates = indices_of(span) or range(len(zones.cpu))
    aligned = span.bit_count() <= 1 and any(
        _has_room(zones, before, zone, shape) for zone in candidates
    )
    return NumaAdmission(gpus, tuple(map(tuple, manager.free)), admitted, aligned, span)


def _in_one_zone(
    zones: NumaZones, choose: GpuChooser, free_gpus: int, free: ZoneAmounts, shape: PodShape
) -> NumaAdmission | None:
    """Take the fast path, for one container and a zone with room for it. None if there is none."""
    asked = dict(shape.containers[0].requests)
    picks_gpus = GPU in asked and GPU in zones.resources and bool(zones.gpu_masks)
    needs = [0 if name == GPU and picks_gpus else asked.get(name, 0) for name in zones.resources]
    if picks_gpus != bool(shape.gpus_per_container) or not (picks_gpus or any(needs)):
        return None
    for zone in range(len(zones.cpu)):
        pool = free_gpus & zones.gpu_masks[zone] if picks_gpus else 0
        lines = list(zip(free, needs, strict=True))
        if pool.bit_count() >= shape.gpus and all(line[zone] >= need for line, need in lines):
            left = tuple(
                (*line[:zone], line[zone] - need, *line[zone + 1 :]) if need else line
                for line, need in lines
            )
            aligned = shape.numa is not Strictness.IGNORE and _has_room(zones, free, zone, shape)
            gpus = choose(pool, shape.gpus_per_container)
            return NumaAdmission(gpus, left, aligned=aligned, zones=1 << zone)
    return None


def zones_of(zones: NumaZones, gpus: int, pinned: ZoneAmounts = ()) -> int:
    """Return the mask of the zones that these GPUs and amounts are in."""
    lines = (*pinned, [mask & gpus for mask in zones.gpu_masks])
    return sum({1 << zone for line in lines for zone, amount in enumerate(line) if amount})


class _TopologyManager:
    """The state of kubelet's resource managers while they admit one pod."""

    def __init__(
        self, zones: NumaZones, choose: GpuChooser, free_gpus: int, free: ZoneAmounts
    ) -> None:
        self.free = [list(line) for line in free]
        self.gpus = self.span = 0
        """Masks of the GPUs picked so far, and of the zones drawn from."""
        self.picks_gpus = bool(zones.gpu_masks) and GPU in zones.resources
        self._zones, self._choose, self._free_gpus = zones, choose, free_gpus
        self._reusable = [[0] * len(zones.cpu) for _ in free]
        """What init containers have had, and later containers take first."""
        self._gpu_line = zones.resources.index(GPU) if self.picks_gpus else None
        self._count_gpus()

    def needs(self, requests: dict[str, int]) -> _Needs:
        named = enumerate(self._zones.resources)
        return {line: requests[name] for line, name in named if name in requests}

    def hint(self, needs: _Needs) -> tuple[int, bool]:
        """Return the narrowest set of zones with room, and whether a strict policy accepts it.

        To be accepted, it must be as narrow as each resource would need on an empty node.
        """
        masks = _masks(len(self._zones.cpu))
        mask = next((mask for mask in masks if self._fits(needs, mask)), 0)
        widths = {_width(self._zones.capacity[line], need) for line, need in needs.items()}
        single = mask.bit_count() == 1 or self._zones.policy is not TopologyManagerPolicy.SINGLE
        return mask or masks[-1], single and widths == {mask.bit_count()}

    def allocate(self, needs: _Needs, mask: int, *, keeps_running: bool) -> None:
        """Give one container what it needs, from the zones in `mask` first."""
        order = sorted(range(len(self._zones.cpu)), key=lambda zone: not mask >> zone & 1)
        for line, need in needs.items():
            reused = _draw(self._reusable[line], need, order)
            if line == self._gpu_line:
                fresh = self._pick_gpus(need - sum(reused), mask)
            else:
                fresh = _draw(self.free[line], need - sum(reused), order)
            for zone in order:
                if fresh[zone]:
                    self.span |= 1 << zone
                if not keeps_running:
                    self._reusable[line][zone] += reused[zone] + fresh[zone]

    def _fits(self, needs: _Needs, mask: int) -> bool:
        """Say whether these zones have room, and hold all that init containers left for reuse."""
        inside = indices_of(mask)
        for line, need in needs.items():
            reusable = sum(self._reusable[line][zone] for zone in inside)
            room = reusable + sum(self.free[line][zone] for zone in inside)
            if room < need or reusable < sum(self._reusable[line]):
                return False
        return True

    def _pick_gpus(self, count: int, mask: int) -> list[int]:
        """Pick GPUs, from the zones in `mask` first, and return how many each zone gave."""
        gpu_masks, chosen = self._zones.gpu_masks, 0
        near = sum(gpu_masks[zone] for zone in indices_of(mask))
        ignores_zones = self._zones.policy is TopologyManagerPolicy.NONE
        for pool in (_ALL_GPUS,) if ignores_zones else (near, _ALL_GPUS):
            if more := count - chosen.bit_count():
                chosen |= self._choose(self._free_gpus & pool & ~chosen, (more,))
        self.gpus |= chosen
        self._free_gpus &= ~chosen
        self._count_gpus()
        return [(chosen & each).bit_count() for each in gpu_masks]

    def _count_gpus(self) -> None:
        if self._gpu_line is not None:
            free = [(self._free_gpus & each).bit_count() for each in self._zones.gpu_masks]
            self.free[self._gpu_line] = free


def _draw(pool: list[int], need: int, order: Sequence[int]) -> list[int]:
    """Take `need` out of `pool`, zone by zone in `order`, and return what each zone gave."""
    drawn = [0] * len(pool)
    for zone in order:
        drawn[zone] = min(pool[zone], need)
        pool[zone] -= drawn[zone]
        need -= drawn[zone]
    return drawn


def _width(capacity: tuple[int, ...], need: int) -> int:
    """Return the fewest zones that could hold `need` on an empty node."""
    largest = sorted(capacity, reverse=True)
    return next((n for n in range(1, len(largest)) if sum(largest[:n]) >= need), len(largest))


@cache
def _masks(zones: int) -> list[int]:
    """Return every set of zones as a mask, narrowest first."""
    return sorted(range(1, 1 << zones), key=lambda mask: (mask.bit_count(), mask))


def _has_room(zones: NumaZones, free: Sequence[Sequence[int]], zone: int, shape: PodShape) -> bool:
    """Say whether the pod's CPU and memory fit the zone, even if kubelet does not pin them."""
    room = {CPU: zones.cpu[zone]} if any(zones.cpu) else {}
    room |= {name: line[zone] for name, line in zip(zones.resources, free, strict=True)}
    return all(
        need <= room.get(name, need) for name, need in shape.requests if name in (CPU, MEMORY)
    )
