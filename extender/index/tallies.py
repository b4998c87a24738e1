"""Work out which pods a NodeResourceTopology has counted. It gives only sums, and late."""

from collections.abc import Sequence

from extender.index.claims import Claim, State
from extender.model.numa import Grid, Tally, Zones


def account_for(
    zones: Zones, tally: Tally, claims: Sequence[Claim], lifted: Sequence[Claim]
) -> tuple[Grid, set[str]]:
    """Return what is free, and the UIDs of the pods that this allows for.

    What a pod leaves behind stays taken until the next tally, as its zone is not known. A trial
    has to guess the zone.
    """
    bound = [each for each in (*claims, *lifted) if each.state is State.BOUND]
    bound.sort(key=lambda claim: (claim.pod.since, claim.pod.uid))
    counted = {claim.pod.uid for claim in _counted(zones, tally, bound)}
    free = [list(line) for line in tally.free]
    for claim in lifted:
        if claim.pod.uid in counted:
            _give_back(zones, free, _needs(zones, claim))
    return tuple(map(tuple, free)), counted


def _counted(zones: Zones, tally: Tally, bound: list[Claim]) -> list[Claim]:
    """The oldest pods, if they add up to just what is taken; else those from before the tally."""
    taken = [
        sum(size) - sum(free) for size, free in zip(zones.allocatable, tally.free, strict=True)
    ]
    for number, claim in enumerate(bound):
        if not any(taken):
            return bound[:number]
        taken = [left - need for left, need in zip(taken, _needs(zones, claim), strict=True)]
    return [claim for claim in bound if claim.pod.since <= tally.at] if any(taken) else bound


def _needs(zones: Zones, claim: Claim) -> list[int]:
    pinnable = claim.pod.demand.pinnable
    return [pinnable.get(name, 0) for name in zones.resources]


def _give_back(zones: Zones, free: list[list[int]], needs: list[int]) -> None:
    lines = list(zip(zones.allocatable, free, needs, strict=True))

    def could_not_hold_it(zone: int) -> bool:
        return any(size[zone] - left[zone] < need for size, left, need in lines)

    order = sorted(range(len(zones.cpu)), key=could_not_hold_it)
    for size, left, need in lines:
        for zone in order:
            back = min(max(size[zone] - left[zone], 0), need)
            left[zone] += back
            need -= back
