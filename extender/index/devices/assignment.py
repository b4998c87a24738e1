"""Works out which pod has which GPU on a node, and what is left of each NUMA zone.

`NodeInfo` calls `assign_devices` after each change. A pod's GPUs come from the first of these that
is consistent with the others: what the agent observed, what was recorded on its Binding, and a
prediction of kubelet's choice. No GPU is given to two pods.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.claims import ClaimAssignment, DraNode, as_kubelet_sees, assign_claims
from extender.index.devices.links import GpuLinkCache
from extender.index.devices.zone_availability import reconcile_availability
from extender.model.gpu_links import indices_of, mask_of
from extender.model.node import Node, ObservedDevices
from extender.model.numa import ZoneAmounts
from extender.model.pod import PodShape

_NO_CLAIMS = ClaimAssignment()


class DeviceConsumer(NamedTuple):
    """A pod as kubelet sees it, or the stand-in for a holder pod that does not exist."""

    key: str
    """The pod's UID, or a made-up key for a stand-in."""
    shape: PodShape
    allocation: Allocation
    """For a stand-in, that of the GPU's first sharer."""
    recorded_gpus: int
    observed: ObservedDevices | None = None


class FreeDevices(NamedTuple):
    """The mask of a node's free GPUs, and what is free in each NUMA zone."""

    gpus: int = 0
    zones: ZoneAmounts = ()


@dataclass(slots=True)
class DeviceAssignment:
    """The devices of every consumer on one node, and what they leave."""

    devices: dict[str, int] = field(default_factory=dict)
    """The mask of GPUs, by consumer key. Short of the request if the node is overcommitted."""
    free_of_bound: FreeDevices = field(default_factory=FreeDevices)
    """What the next pod to be bound would find. kubelet knows nothing of holds."""
    free: FreeDevices = field(default_factory=FreeDevices)
    """What is left after the holds too."""
    rejected: set[str] = field(default_factory=set)
    """The consumers that the Topology Manager would fail."""
    aligned: set[str] = field(default_factory=set)
    """The consumers that would be in a single NUMA zone."""
    zones: dict[str, int] = field(default_factory=dict)
    """The mask of the zones that each would be given anything in."""
    claims: ClaimAssignment = _NO_CLAIMS


def assign_devices(
    node: Node,
    gpu_links: GpuLinkCache,
    links_id: int,
    consumers: Sequence[DeviceConsumer],
    removed: Sequence[Allocation],
) -> DeviceAssignment:
    """Assign devices to `consumers`, which are in the order in which kubelet admits them.

    `removed` are the bound pods that a trial has taken off the node.
    """
    assignment = DeviceAssignment()
    devices = assignment.devices
    free = _give_known_devices(node, consumers, devices)
    zones, counted = _free_in_zones(node, consumers, removed)
    assignment.free_of_bound = FreeDevices(free, zones)
    for key, shape, allocation, _, _ in consumers:
        if node.zones and key not in counted:
            pool = devices.get(key, free)
            gpus, zones, admitted, aligned, assignment.zones[key] = gpu_links.admission(
                links_id, node.zones, pool, zones, shape
            )
            if not admitted:
                assignment.rejected.add(key)
            if aligned:
                assignment.aligned.add(key)
        elif key in devices:
            continue
        else:
            gpus = gpu_links.choice(links_id, free, shape.gpus_per_container)
        if shape.gpus_per_container and key not in devices:
            devices[key] = gpus
            free ^= gpus
        if allocation.state <= AllocationState.BINDING:
            assignment.free_of_bound = FreeDevices(free, zones)
    assignment.free = FreeDevices(free, zones)
    return assignment


def assign_with_claims(
    node: DraNode,
    consumers: Sequence[DeviceConsumer],
    allocations: Sequence[Allocation],
    removed: Sequence[Allocation],
) -> DeviceAssignment:
    """Assign a DRA node's devices: what kubelet hands out, and then what claims do."""
    if node.dra.serves_gpus:
        consumers = [each._replace(shape=as_kubelet_sees(each.shape)) for each in consumers]
    assignment = assign_devices(node.node, node.gpu_links, node.links_id, consumers, removed)
    claims = assignment.claims = assign_claims(node, allocations, removed, assignment.zones)
    if node.dra.serves_gpus:
        assignment.devices = claims.cards
        offered = node.node.offered_gpus
        free = offered & ~node.dra.layout.cards_of(claims.use.taken)
        holds = (each for each in allocations if each.state > AllocationState.BINDING)
        held = mask_of(gpu for each in holds for gpu in indices_of(claims.cards[each.pod.uid]))
        assignment.free = assignment.free._replace(gpus=free)
        assignment.free_of_bound = assignment.free_of_bound._replace(gpus=free | held & offered)
        assignment.aligned = {
            uid
            for uid in assignment.aligned
            if node.is_in_one_zone(claims.cards.get(uid, 0), assignment.zones[uid])
        }
    return assignment


def _give_known_devices(
    node: Node, consumers: Sequence[DeviceConsumer], devices: dict[str, int]
) -> int:
    """Enter observed and then recorded GPUs in `devices`, and return the offered ones left.

    A pod may still have a GPU that has since failed.
    """
    offered = node.offered_gpus
    left = (1 << len(node.gpu_devices)) - 1 if node.gpu_devices else offered
    observed = [(each, each.observed.gpus) for each in consumers if each.observed]
    recorded = [(each, each.recorded_gpus) for each in consumers if each.recorded_gpus]
    for consumer, gpus in observed + recorded:
        fits = gpus & left == gpus and gpus.bit_count() == consumer.shape.gpus
        if gpus and fits and consumer.key not in devices:
            devices[consumer.key] = gpus
            left ^= gpus
    return left & offered


def _free_in_zones(
    node: Node, consumers: Sequence[DeviceConsumer], removed: Sequence[Allocation]
) -> tuple[ZoneAmounts, set[str]]:
    """Return what is free in each zone by the last report, and the consumers that it counts."""
    if node.zones is None:
        return (), set()
    if node.zone_availability:
        bound = {
            each.allocation.pod.uid: each.allocation
            for each in consumers
            if each.key == each.allocation.pod.uid
        }
        return reconcile_availability(
            node.zones, node.zone_availability, list(bound.values()), removed
        )
    seen = {each.key: each.observed.pinned for each in consumers if each.observed}
    free = [list(line) for line in node.zones.allocatable]
    for pinned in seen.values():
        for line, taken in zip(free, pinned, strict=False):
            line[:] = (max(room - amount, 0) for room, amount in zip(line, taken, strict=True))
    return tuple(map(tuple, free)), set(seen)
