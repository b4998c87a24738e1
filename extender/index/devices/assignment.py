"""Who has which GPU and what of each NUMA zone: as observed, else as recorded, else predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.links import GpuLinkCache
from extender.index.devices.zone_availability import reconcile_availability
from extender.model.node import Node, ObservedDevices
from extender.model.numa import ZoneAmounts
from extender.model.pod import PodShape


class DeviceConsumer(NamedTuple):
    """A pod as kubelet sees it. A card that has no holder yet stands in for one."""

    key: str
    shape: PodShape
    allocation: Allocation
    recorded_gpus: int
    observed: ObservedDevices | None = None


class FreeDevices(NamedTuple):
    gpus: int = 0
    zones: ZoneAmounts = ()


@dataclass(slots=True)
class DeviceAssignment:
    devices: dict[str, int] = field(default_factory=dict)
    """Mask of GPUs by taker. Short of the request if the node is overbooked."""
    free_of_bound: FreeDevices = field(default_factory=FreeDevices)
    """What the next pod to be bound would find. kubelet knows nothing of holds."""
    free: FreeDevices = field(default_factory=FreeDevices)
    rejected: set[str] = field(default_factory=set)
    """Takers that the Topology Manager would fail."""
    aligned: set[str] = field(default_factory=set)


def assign_devices(
    node: Node,
    gpu_links: GpuLinkCache,
    links_id: int,
    consumers: Sequence[DeviceConsumer],
    removed: Sequence[Allocation],
) -> DeviceAssignment:
    """`takers` are in the order in which kubelet sees them."""
    layout = DeviceAssignment()
    devices, free = layout.devices, _give_known_devices(node, consumers, layout.devices)
    zones, settled = _free_in_zones(node, consumers, removed)
    layout.free_of_bound = FreeDevices(free, zones)
    for key, shape, allocation, _, _ in consumers:
        if node.zones and key not in settled:
            pool = devices.get(key, free)
            gpus, zones, admitted, aligned = gpu_links.admission(
                links_id, node.zones, pool, zones, shape
            )
            if not admitted:
                layout.rejected.add(key)
            if aligned:
                layout.aligned.add(key)
        elif key in devices:
            continue
        else:
            gpus = gpu_links.choice(links_id, free, shape.gpus_per_container)
        if shape.gpus_per_container and key not in devices:
            devices[key] = gpus
            free ^= gpus
        if allocation.state <= AllocationState.BINDING:
            layout.free_of_bound = FreeDevices(free, zones)
    layout.free = FreeDevices(free, zones)
    return layout


def _give_known_devices(
    node: Node, consumers: Sequence[DeviceConsumer], devices: dict[str, int]
) -> int:
    """Return the GPUs that are left. A pod may still have a card that has since failed."""
    offered = node.offered_gpus
    left = (1 << len(node.gpu_devices)) - 1 if node.gpu_devices else offered
    seen = [
        (each, each.observed.gpus) for each in consumers if each.observed and each.observed.gpus
    ]
    for consumer, gpus in seen + [
        (each, each.recorded_gpus) for each in consumers if each.recorded_gpus
    ]:
        fits = gpus & left == gpus and gpus.bit_count() == consumer.shape.gpus
        if fits and consumer.key not in devices:
            devices[consumer.key] = gpus
            left ^= gpus
    return left & offered


def _free_in_zones(
    node: Node, consumers: Sequence[DeviceConsumer], removed: Sequence[Allocation]
) -> tuple[ZoneAmounts, set[str]]:
    """Return what the observed pods leave, and who those are."""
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
