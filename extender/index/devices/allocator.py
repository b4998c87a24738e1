"""Allocates a node's DRA devices to claims, by the rules of kube-scheduler's allocator.

Like that, it takes the first devices that will do, in the order of the node's ResourceSlices, and
goes back when a later request or a constraint cannot be met.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from extender.model.caches import bounded_cache
from extender.model.dra import (
    NO_CARD,
    AllocatedDevice,
    DeviceClaim,
    DeviceLayout,
    DeviceRequest,
)

ALL_CARDS = -1
_MAX_STEPS = 2000
"""kube-scheduler gives up on a node too, after a time."""


class DeviceUse(NamedTuple):
    """What is taken of a node's devices."""

    taken: int = 0
    """The mask of the devices that some claim has."""
    consumed: tuple[tuple[tuple[int, str], int], ...] = ()
    """Of shareable devices, by position and capacity."""

    def plus(self, devices: Iterable[AllocatedDevice]) -> "DeviceUse":
        taken, consumed = self.taken, Counter(dict(self.consumed))
        for position, amounts, _ in devices:
            taken |= 1 << position
            consumed.update({(position, name): amount for name, amount in amounts})
        return DeviceUse(taken, tuple(sorted(consumed.items())))


class ClaimsAllocation(NamedTuple):
    """The devices of each of some claims, and the use with them."""

    devices: tuple[tuple[AllocatedDevice, ...], ...]
    use: DeviceUse


def has_room(layout: DeviceLayout, use: DeviceUse, wanted: AllocatedDevice) -> bool:
    """Say whether one more claim could have this device, or this much of it."""
    device, is_taken = layout.devices[wanted.position], use.taken >> wanted.position & 1
    if is_taken and not device.is_shareable:
        return False
    if is_taken:
        values, consumed = {each.name: each.value for each in device.capacities}, dict(use.consumed)
        return all(
            consumed.get((wanted.position, name), 0) + amount <= values.get(name, 0)
            for name, amount in wanted.consumed
        )
    left = _counters_left(layout, use.taken) if device.counters else {}
    return all(amount <= left.get(name, 0) for name, amount in device.counters)


@bounded_cache(1 << 14, key_bytes=64 << 20)
def allocate(
    layout: DeviceLayout, use: DeviceUse, claims: tuple[DeviceClaim, ...], cards: int = ALL_CARDS
) -> ClaimsAllocation | None:
    """Allocate all of the claims, with GPUs only of these cards. None if that cannot be done."""
    return _Search(layout, claims, cards).run(use)


@bounded_cache(1 << 12, key_bytes=64 << 20)
def count_allocations(
    layout: DeviceLayout, use: DeviceUse, claims: tuple[DeviceClaim, ...], at_most: int
) -> int:
    """Count the pods with these claims that could be allocated, one after another."""
    for number in range(at_most):
        if (found := allocate(layout, use, claims, ALL_CARDS)) is None:
            return number
        use = found.use
    return at_most


@bounded_cache(1 << 12, key_bytes=64 << 20)
def _counters_left(layout: DeviceLayout, taken: int) -> dict[str, int]:
    left = Counter(dict(layout.counters))
    for position, device in enumerate(layout.devices):
        if taken >> position & 1:
            left.subtract(dict(device.counters))
    return left


class _Search:
    """A depth-first search over the requests of some claims."""

    def __init__(self, layout: DeviceLayout, claims: Sequence[DeviceClaim], cards: int) -> None:
        self._layout, self._claims, self._cards = layout, claims, cards
        self._requests = [(n, each) for n, claim in enumerate(claims) for each in claim.requests]
        if layout.counters:
            # Large partitions have the fewest places, and would send the search back the most.
            self._requests.sort(key=lambda each: sum(map(each[1][0].selects, layout.devices)))
        self._chosen: list[list[AllocatedDevice]] = [[] for _ in claims]
        self._steps = 0

    def run(self, use: DeviceUse) -> ClaimsAllocation | None:
        for final in self._from_request(0, use):
            return ClaimsAllocation(tuple(map(tuple, self._chosen)), final)
        return None

    def _from_request(self, number: int, use: DeviceUse) -> Iterator[DeviceUse]:
        if number == len(self._requests):
            yield use
            return
        claim, alternatives = self._requests[number]
        for request in alternatives:
            selected = [n for n, each in enumerate(self._layout.devices) if request.selects(each)]
            if count := len(selected) if request.count is None else request.count:
                usable = self._usable(request, selected, use)
                for after in self._pick(claim, usable, count, use):
                    yield from self._from_request(number + 1, after)

    def _usable(
        self, request: DeviceRequest, selected: list[int], use: DeviceUse
    ) -> list[AllocatedDevice]:
        usable = []
        for position in selected:
            device = self._layout.devices[position]
            is_allowed = device.card == NO_CARD or self._cards >> device.card & 1
            consumed = device.consumption(request.capacity) or ()
            wanted = AllocatedDevice(position, consumed, request.name)
            if is_allowed and request.tolerates(device) and has_room(self._layout, use, wanted):
                usable.append(wanted)
        return usable

    def _pick(
        self, claim: int, usable: list[AllocatedDevice], count: int, use: DeviceUse
    ) -> Iterator[DeviceUse]:
        """Yield the use after each way to pick `count` of these. `_chosen` has them meanwhile."""
        if count == 0:
            yield use
            return
        for at in range(len(usable) - count + 1):
            self._steps += 1
            if self._steps > _MAX_STEPS:
                return
            wanted = usable[at]
            if has_room(self._layout, use, wanted) and self._meets_constraints(claim, wanted):
                self._chosen[claim].append(wanted)
                yield from self._pick(claim, usable[at + 1 :], count - 1, use.plus([wanted]))
                self._chosen[claim].pop()

    def _meets_constraints(self, claim: int, wanted: AllocatedDevice) -> bool:
        for constraint in self._claims[claim].constraints:
            if constraint.applies_to(wanted.request):
                peers = (d for d in self._chosen[claim] if constraint.applies_to(d.request))
                value, *others = (
                    dict(self._layout.devices[each.position].attributes).get(constraint.attribute)
                    for each in (wanted, *peers)
                )
                if value is None or any((each == value) == constraint.distinct for each in others):
                    return False
        return True
