"""Works out which pod has which DRA device on a node, and which cards Berth would choose.

A claim has the devices in its status, once it has any. Until then they are predicted: the first
that will do, as kube-scheduler takes them, or else the ones that Berth is going to write.

A claim takes room while a pod on the node uses it, or if it is foreign. Any other is about to be
deallocated, so its devices count as free, like those of a victim that a trial has removed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice
from typing import NamedTuple

from msgspec.structs import replace

from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.allocator import (
    ALL_CARDS,
    ClaimsAllocation,
    DeviceUse,
    allocate,
    has_room,
)
from extender.index.devices.links import UNKNOWN_LINKS, GpuLinkCache
from extender.model.caches import bounded_cache
from extender.model.dra import (
    NO_CARD,
    AllocatedClaim,
    AllocatedDevice,
    DeviceClaim,
    DeviceLayout,
    DeviceRequest,
    NodeDevices,
    PodClaims,
)
from extender.model.gpu_links import LinkClass, indices_of, mask_of
from extender.model.node import Node
from extender.model.numa import ContainerRequest
from extender.model.pod import Pod, PodShape, Strictness
from extender.model.resources import GPU

_MAX_SETS = 1024
"""How many sets of cards are compared. Eight cards have at most 70 of one size."""
_NO_CLAIMS = PodClaims()


@dataclass(eq=False, slots=True)
class ClaimAssignment:
    """The DRA devices of every pod on one node."""

    use: DeviceUse = field(default_factory=DeviceUse)
    use_of_bound: DeviceUse = field(default_factory=DeviceUse)
    """Without the holds."""
    use_of_allocated: DeviceUse = field(default_factory=DeviceUse)
    """Without what is only predicted."""
    movable: list[tuple[Pod, str, DeviceClaim]] | None = None
    """The predicted claims with their keys, if they are partitions that Berth may rearrange."""
    cards: dict[str, int] = field(default_factory=dict)
    """By UID: the mask of the cards that the pod has, or has a part of."""
    predicted: dict[str, dict[str, tuple[AllocatedDevice, ...]]] = field(default_factory=dict)
    """By UID and claim key: the devices of the claims that are not allocated yet."""
    unallocatable: set[str] = field(default_factory=set)
    """The pods whose claims do not fit beside those ahead of them."""
    unused: set[str] = field(default_factory=set)
    """The keys of the allocated claims that no pod on the node uses."""


class DraNode(NamedTuple):
    """A node that has DRA devices, with what it takes to choose among its cards."""

    node: Node
    dra: NodeDevices
    gpu_links: GpuLinkCache
    links_id: int

    def claims_of(self, shape: PodShape) -> tuple[DeviceClaim, ...]:
        """Return the shape's claims, and last the one that kube-scheduler would make for it."""
        claims = shape.claims.claims if shape.claims else ()
        if self.dra.serves_gpus and (gpus := shape.requested_gpus):
            request = DeviceRequest("", self.dra.extended_types, gpus)
            return (*claims, DeviceClaim(((request,),)))
        return claims

    def keys_of(self, pod: Pod) -> tuple[str, ...]:
        """Return the key of each of `claims_of`. One is "" until its claim has been made."""
        is_extended = self.dra.serves_gpus and pod.shape.requested_gpus
        return (*pod.claim_keys, pod.extended_claim) if is_extended else pod.claim_keys

    def all_keys_of(self, pod: Pod) -> tuple[str, ...]:
        """Return those keys, and those of the claims that it shares."""
        return *self.keys_of(pod), *(pod.shape.claims or _NO_CLAIMS).shared

    def layout_for(self, shape: PodShape) -> DeviceLayout:
        layout, named = self.dra.layout, (shape.claims or _NO_CLAIMS).named_uuids
        if not named or named.isdisjoint(self.dra.uuids):
            return layout
        pairs = zip(layout.devices, self.dra.uuids, strict=True)
        devices = (replace(d, type=d.type + uuid) if uuid in named else d for d, uuid in pairs)
        return replace(layout, devices=tuple(devices))

    def serves_shared_claims(self, shape: PodShape) -> bool:
        """Say whether it has the claims that others have allocated, with cards that will do."""
        keys = (shape.claims or _NO_CLAIMS).shared
        if not (keys and self.dra.claims.keys() >= set(keys)):
            return not keys
        cards = self.cards_of([self.dra.claims[key].devices for key in keys])
        if shape.nvlink is Strictness.REQUIRED and cards.bit_count() + shape.gpus > 1:
            link_class = self.gpu_links.link_class(self.links_id, cards)
            is_linked = not shape.gpus and (link_class or 0) >= LinkClass.CONNECTED
            if cards and not (is_linked or self.node.all_to_all_nvlink):
                return False
        return shape.numa is not Strictness.REQUIRED or self.is_in_one_zone(cards, 0)

    def may_allocate(self, shape: PodShape) -> bool:
        """Say whether Berth can write the allocation of any of the shape's claims here."""
        claims = () if shape.requested_gpus else (shape.claims or _NO_CLAIMS).claims
        return any(claim.may_choose for claim in claims) and self.dra.layout.is_plain

    def chooses_cards(self, shape: PodShape) -> bool:
        """Say whether Berth picks the cards: if it can, and some would serve the pod better."""
        if not (shape.gpus and self.may_allocate(shape)):
            return False
        has_links = self.links_id != UNKNOWN_LINKS and not self.node.all_to_all_nvlink
        by_links = has_links and shape.gpus > 1 and shape.nvlink is not Strictness.IGNORE
        by_zone = len(self.dra.layout.zone_cards) > 1 and shape.numa is not Strictness.IGNORE
        return by_links or by_zone

    def predict(
        self, shape: PodShape, claims: tuple[DeviceClaim, ...], use: DeviceUse, zones: int
    ) -> ClaimsAllocation | None:
        """Allocate some of a shape's claims. `zones` is the mask of those that it is pinned in."""
        layout = self.layout_for(shape)
        first = allocate(layout, use, claims, ALL_CARDS)
        if first and self.chooses_cards(shape) and claims == self.claims_of(shape):
            free = self.node.offered_gpus & ~layout.cards_of(use.taken)
            for cards in self._best_sets(shape, free, zones):
                if found := allocate(layout, use, claims, cards):
                    return found
        return first

    def rearranged(
        self, assignment: ClaimAssignment, more: tuple[DeviceClaim, ...]
    ) -> ClaimsAllocation | None:
        """Allocate the movable claims afresh with these, as a small one may be in a large's way."""
        if not assignment.movable:
            return None
        claims = (*(claim for *_, claim in assignment.movable), *more)
        return allocate(self.dra.layout, assignment.use_of_allocated, claims, ALL_CARDS)

    def is_movable(self, shape: PodShape) -> bool:
        claims = shape.claims or _NO_CLAIMS
        is_simple = not (claims.named_uuids or self.chooses_cards(shape))
        return is_simple and self.may_allocate(shape) and all(c.may_choose for c in claims.claims)

    def cards_of(self, claims: Sequence[Sequence[AllocatedDevice]]) -> int:
        return self.dra.layout.cards_of(mask_of(d.position for each in claims for d in each))

    def has_room_for(self, devices: Sequence[AllocatedDevice], key: str) -> bool:
        """Say whether a claim can have these beside all others, even those that are to go."""
        return self._fit_beside(devices, self._claims_but(key))

    def conflicts_with_foreign_claim(self, key: str) -> bool:
        """Say whether an allocated claim's devices would be its own, but for foreign claims."""
        claim = self.dra.claims.get(key)
        if claim is None or self.has_room_for(claim.devices, key):
            return False
        others = (each for each in self._claims_but(key) if not each.is_foreign)
        return self._fit_beside(claim.devices, others)

    def offers_faulty_card(self, use: DeviceUse) -> bool:
        """Say whether a claim could get a faulty card or a part of one, which no taint prevents."""
        faulty, layout = self.node.unhealthy_gpus, self.dra.layout
        return bool(faulty) and any(
            has_room(layout, use, AllocatedDevice(position))
            for position, device in enumerate(layout.devices)
            if device.card != NO_CARD and faulty >> device.card & 1 and not device.taints
        )

    def is_in_one_zone(self, cards: int, zones: int) -> bool:
        """Say whether these cards are in one NUMA zone with what is pinned in `zones`."""
        zone_cards = self.dra.layout.zone_cards
        span = mask_of(zone for zone, own in enumerate(zone_cards) if own & cards)
        return not cards or (bool(span) and (span | zones).bit_count() == 1)

    def _claims_but(self, key: str) -> Iterator[AllocatedClaim]:
        return (claim for name, claim in self.dra.claims.items() if name != key)

    def _fit_beside(
        self, devices: Sequence[AllocatedDevice], claims: Iterator[AllocatedClaim]
    ) -> bool:
        use = DeviceUse().plus(device for claim in claims for device in claim.devices)
        return all(has_room(self.dra.layout, use, each) for each in devices)

    def _best_sets(self, shape: PodShape, free: int, zones: int) -> Iterator[int]:
        """Yield sets of free cards, by what the pod requires and then by what it prefers.

        Of equals, the device plugin's pick comes first, as it leaves the other cards well linked.
        """
        usual = self.gpu_links.choice(self.links_id, free, (shape.gpus,))
        sets = map(mask_of, islice(combinations(indices_of(free), shape.gpus), _MAX_SETS))

        def rank(cards: int) -> tuple[int, ...]:
            _, link_class, _, strength = self.gpu_links.link_figures(self.links_id, free, cards)
            aligned = shape.numa is not Strictness.IGNORE and self.is_in_one_zone(cards, zones)
            linked = not shape.needs_links or link_class >= LinkClass.CONNECTED
            required = linked and (aligned or shape.numa is not Strictness.REQUIRED)
            links = 0 if shape.nvlink is Strictness.IGNORE else link_class
            return required, links, aligned, cards == usual, strength

        yield from sorted((usual, *sets), key=rank, reverse=True)


def assign_claims(
    node: DraNode,
    allocations: Sequence[Allocation],
    removed: Sequence[Allocation],
    pinned_zones: dict[str, int],
) -> ClaimAssignment:
    """Assign devices to `allocations`, bound pods first. No device is given out twice.

    `removed` are the bound pods that a trial has taken off the node.
    """
    assignment = ClaimAssignment(unused=set(node.dra.claims))
    for allocation in allocations:
        _take_allocated(node, assignment, allocation)
        if allocation.state <= AllocationState.BINDING:
            assignment.use_of_bound = assignment.use
    for key in assignment.unused.difference(*(node.all_keys_of(each.pod) for each in removed)):
        if (claim := node.dra.claims[key]).is_foreign:
            assignment.use = assignment.use.plus(claim.devices)
    assignment.use_of_allocated = assignment.use
    assignment.movable = [] if node.dra.layout.counters else None
    for pod in (each.pod for each in allocations):
        _predict(node, assignment, pod, pinned_zones.get(pod.uid, 0))
    for uid, claims in assignment.predicted.items():
        assignment.cards[uid] |= node.cards_of(list(claims.values()))
    return assignment


@bounded_cache(1024)
def as_kubelet_sees(shape: PodShape) -> PodShape:
    """Return the shape without its GPUs, as kubelet neither picks nor aligns DRA devices."""
    containers = (
        ContainerRequest(tuple(each for each in requests if each[0] != GPU), keeps_running)
        for requests, keeps_running in shape.containers
    )
    kept = tuple(each for each in containers if each.requests)
    return replace(shape, gpus_per_container=(), containers=kept)


def _take_allocated(node: DraNode, assignment: ClaimAssignment, allocation: Allocation) -> None:
    pod, claims = allocation.pod, node.dra.claims
    own = {key: claims[key].devices for key in node.all_keys_of(pod) if key in claims}
    assignment.cards[pod.uid] = node.cards_of(list(own.values()))
    for key in assignment.unused & own.keys():
        assignment.unused.remove(key)
        if allocation.state is not AllocationState.BOUND and not node.has_room_for(own[key], key):
            # Two schedulers have given out one device.
            assignment.unallocatable.add(pod.uid)
        assignment.use = assignment.use.plus(own[key])


def _predict(node: DraNode, assignment: ClaimAssignment, pod: Pod, zones: int) -> None:
    pairs = zip(node.keys_of(pod), node.claims_of(pod.shape), strict=False)
    # A claim that has yet to be made has no key, so its position stands in.
    missing = [
        (pod, key or str(number), claim)
        for number, (key, claim) in enumerate(pairs)
        if key not in node.dra.claims
    ]
    if not missing:
        return
    claims, changed = tuple(claim for *_, claim in missing), missing
    is_movable = assignment.movable is not None and node.is_movable(pod.shape)
    found = node.predict(pod.shape, claims, assignment.use, zones)
    if found is None and is_movable:
        found, changed = (
            node.rearranged(assignment, claims),
            [*(assignment.movable or ()), *missing],
        )
    if found is None:
        assignment.unallocatable.add(pod.uid)
        return
    assignment.use = found.use
    assignment.movable = [*(assignment.movable or ()), *missing] if is_movable else None
    for (each, key, _), devices in zip(changed, found.devices, strict=True):
        assignment.predicted.setdefault(each.uid, {})[key] = devices
