"""Works out which pod has which GPU on a node, and what is left of each NUMA zone.

`NodeInfo` calls `assign_devices` after each change. A pod's GPUs come from the first of these that
is consistent with the others: what the agent observed, what was recorded on its Binding, and a
prediction of kubelet's choice. No GPU is given to two pods.
"""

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
            gpus, zones, admitted, aligned = gpu_links.admission(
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
