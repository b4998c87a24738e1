"""The shared cards of one node, and which sharer sits on which.

A card is known by its holder's name. It exists while that pod does, or while any claim names it,
and it takes one GPU and one pod slot however many of those there are.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from extender.index.allocations import Allocation, AllocationState
from extender.model.gpu_links import indices_of
from extender.model.gpus import HOLDER_POD_PREFIX, gpu_units
from extender.model.node import Node, ObservedDevices

_NOT_OBSERVED = ObservedDevices()


@dataclass(eq=False, slots=True)
class SharedGpu:
    name: str
    free_units: int
    holder_pod: Allocation | None = None
    sharers: list[Allocation] = field(default_factory=list)
    """In their turns, so the first is bound if any is."""
    class_bits: int = 0
    """See `Qos.mark`."""
    device: int = 0
    """Its device as a mask, observed or predicted."""
    recorded_device: int = 0
    closed: bool = False
    """It takes no new sharers."""

    @property
    def lost_holder_pod(self) -> bool:
        """Pods run on it, and yet kubelet may hand it to another."""
        return self.holder_pod is None and self.sharers[0].state is AllocationState.BOUND

    @property
    def is_idle(self) -> bool:
        """Room that is kept for a pod with no plan does not keep a holder."""
        return self.holder_pod is not None and all(
            each.state > AllocationState.CLEARING for each in self.sharers[:1]
        )

    @property
    def needs_repair(self) -> bool:
        leaving = self.holder_pod is not None and self.holder_pod.leaving
        return leaving or self.lost_holder_pod or self.is_idle


@dataclass(slots=True)
class SharedGpus:
    gpus: list[SharedGpu] = field(default_factory=list)
    by_sharer: dict[str, list[SharedGpu]] = field(default_factory=dict)
    """By the sharer's UID."""
    freed_holder_pods: list[Allocation] = field(default_factory=list)
    """Holders that would go, as a trial has lifted all their sharers."""


def assign_shares(
    node: Node | None, allocations: Sequence[Allocation], removed: Iterable[Allocation]
) -> SharedGpus:
    """`claims` are in their turns."""
    memory_mib = node.kind.memory_mib if node else 0
    size, seating = gpu_units(memory_mib), SharedGpus()
    named = {c.pod.name: SharedGpu(c.pod.name, size, c) for c in allocations if c.pod.is_holder_pod}
    for allocation in (each for each in allocations if each.shared_gpus):
        shape, recorded = allocation.pod.shape, allocation.recorded_gpus
        gpus = seating.by_sharer[allocation.pod.uid] = []
        for name in (
            _names_of(allocation, named, node)
            if allocation.pod.gpu_uuids
            else allocation.shared_gpus
        ):
            gpu = named[name] = named.get(name) or SharedGpu(name, size)
            gpu.sharers.append(allocation)
            gpu.class_bits |= shape.qos.class_bit
            gpu.free_units -= shape.share.units(memory_mib) if shape.share else 0
            if recorded:
                gpu.recorded_device = recorded & -recorded
                recorded ^= gpu.recorded_device
            gpus.append(gpu)
    left = {name for allocation in removed for name in allocation.shared_gpus}
    for name, gpu in sorted(named.items()):
        if gpu.holder_pod and name in left and not gpu.sharers:
            seating.freed_holder_pods.append(gpu.holder_pod)
        else:
            gpu.closed = _is_closed(gpu, node)
            seating.gpus.append(gpu)
    return seating


def choose_shared_gpus(
    open_cards: list[SharedGpu], need: int, gpus: int, seed: str
) -> tuple[str, ...]:
    """Name the fullest cards that have room, and then new ones."""
    roomy = sorted(
        (gpu for gpu in open_cards if gpu.free_units >= need), key=lambda gpu: gpu.free_units
    )
    digests = (sha256(f"{seed} {n}".encode()).hexdigest() for n in range(len(roomy), gpus))
    return (*(gpu.name for gpu in roomy[:gpus]), *(HOLDER_POD_PREFIX + d[:16] for d in digests))


def _names_of(allocation: Allocation, named: dict[str, SharedGpu], node: Node | None) -> list[str]:
    """After a reboot, kubelet may give a holder another card. The sharer's own then has none."""
    names = list(allocation.shared_gpus)
    for at, (name, uuid) in enumerate(
        zip(allocation.shared_gpus, allocation.pod.gpu_uuids, strict=False)
    ):
        if node and name in named and (holder_pod := named[name].holder_pod):
            seen = indices_of(node.observed.get(holder_pod.pod.key, _NOT_OBSERVED).gpus)
            if seen and node.gpu_devices[seen[0]].uuid != uuid:
                names[at] = f"{name} on {uuid}"
    return names


def _is_closed(gpu: SharedGpu, node: Node | None) -> bool:
    if gpu.holder_pod is None or node is None:
        return gpu.lost_holder_pod
    seen = node.observed.get(gpu.holder_pod.pod.key, _NOT_OBSERVED).gpus
    return gpu.holder_pod.leaving or bool(seen & node.unhealthy_gpus)
