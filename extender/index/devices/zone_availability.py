"""Works out which pods a NodeResourceTopology has already counted.

That object gives only the free amount in each zone, and gives it late. `assign_devices` starts from
those amounts and predicts the other pods on top, so no pod may be counted twice or left out.
"""

from collections.abc import Sequence

from extender.index.allocations import Allocation, AllocationState
from extender.model.numa import NumaZones, ZoneAmounts, ZoneAvailability


def reconcile_availability(
    zones: NumaZones,
    availability: ZoneAvailability,
    allocations: Sequence[Allocation],
    removed: Sequence[Allocation],
) -> tuple[ZoneAmounts, set[str]]:
    """Return what is free in each zone, and the UIDs of the pods that this accounts for.

    What a deleted pod had stays taken until the next report, as its zone is not known. For the pods
    that a trial has `removed`, the zone is guessed.
    """
    bound = [each for each in (*allocations, *removed) if each.state is AllocationState.BOUND]
    bound.sort(key=lambda allocation: (allocation.pod.since, allocation.pod.uid))
    counted = {allocation.pod.uid for allocation in _counted(zones, availability, bound)}
    free = [list(line) for line in availability.free]
    for allocation in removed:
        if allocation.pod.uid in counted:
            _give_back(zones, free, _needs(zones, allocation))
    return tuple(map(tuple, free)), counted


def _counted(
    zones: NumaZones, availability: ZoneAvailability, bound: list[Allocation]
) -> list[Allocation]:
    """Return the oldest pods if they add up to what is taken, else those from before the report."""
    taken = [
        sum(size) - sum(free)
        for size, free in zip(zones.allocatable, availability.free, strict=True)
    ]
    for number, allocation in enumerate(bound):
        if not any(taken):
            return bound[:number]
        taken = [left - need for left, need in zip(taken, _needs(zones, allocation), strict=True)]
    if not any(taken):
        return bound
    return [allocation for allocation in bound if allocation.pod.since <= availability.at]


def _needs(zones: NumaZones, allocation: Allocation) -> list[int]:
    pinnable = allocation.pod.shape.pinnable
    return [pinnable.get(name, 0) for name in zones.resources]


def _give_back(zones: NumaZones, free: list[list[int]], needs: list[int]) -> None:
    """Add a pod's amounts to `free`, first in the zones where enough is taken to have held it."""
    lines = list(zip(zones.allocatable, free, needs, strict=True))

    def could_not_hold_it(zone: int) -> bool:
        return any(size[zone] - left[zone] < need for size, left, need in lines)

    order = sorted(range(len(zones.cpu)), key=could_not_hold_it)
    for size, left, need in lines:
        for zone in order:
            back = min(max(size[zone] - left[zone], 0), need)
            left[zone] += back
            need -= back
