"""The shared GPUs of one node, and which sharer is on which.

A sharer is a pod that asks for a fraction of a GPU. kubelet cannot hand out fractions, so a holder
pod requests the whole GPU to keep it out of kubelet's pool, as KAI's reservation pod does.
`NodeInfo` calls `assign_shares` after each change, and `choose_shared_gpus` for a new hold.

A shared GPU is known by its holder pod's name. It exists while that pod does or while any
allocation names it, and it takes exactly one GPU and one pod slot of the node.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from extender.index.allocations import Allocation, AllocationState
from extender.model.gpu_links import indices_of
from extender.model.gpus import HOLDER_POD_PREFIX, MemoryLimiter, gpu_units
from extender.model.node import Node, ObservedDevices
from extender.model.pod import PodShape
from extender.model.sharing import can_enforce_limits

_NOT_OBSERVED = ObservedDevices()
_SEVERAL = "*"


@dataclass(eq=False, slots=True)
class SharedGpu:
    """One GPU that is shared, with its holder pod and its sharers."""

    name: str
    free_units: int
    """See `gpu_units`. Negative while holds wait for sharers to leave."""
    holder_pod: Allocation | None = None
    sharers: list[Allocation] = field(default_factory=list)
    """The pods that share this GPU: bound ones first, then holds by state and age."""
    class_bits: int = 0
    """The `Qos.class_bit`s of the sharers."""
    namespace: str = ""
    """The namespace of the sharers: "" if there are none, and "*" if they differ."""
    all_enforced: bool = True
    """Whether the driver limits every sharer, and could limit another."""
    device: int = 0
    """The GPU as a mask, observed or predicted."""
    recorded_device: int = 0
    """The same, as written on a sharer's Binding, or 0."""
    closed: bool = False
    """Whether it refuses new sharers."""

    def admits(self, shape: PodShape) -> bool:
        """Say whether its sharers, with this one, would be of one namespace or all be limited."""
        is_own = self.namespace in ("", shape.share_namespace)
        return is_own or (self.all_enforced and shape.can_be_limited)

    @property
    def lost_holder_pod(self) -> bool:
        """Whether pods run on it with no holder pod, so that kubelet may hand it to another."""
        return self.holder_pod is None and self.sharers[0].state is AllocationState.BOUND

    @property
    def is_idle(self) -> bool:
        """Whether it has a holder pod that no sharer needs. Placeholders do not count."""
        if self.holder_pod is None:
            return False
        return not self.sharers or self.sharers[0].is_placeholder

    @property
    def needs_repair(self) -> bool:
        """Whether its holder pod is leaving, lost or idle."""
        leaving = self.holder_pod is not None and self.holder_pod.leaving
        return leaving or self.lost_holder_pod or self.is_idle


@dataclass(slots=True)
class SharedGpus:
    """All shared GPUs of one node."""

    gpus: list[SharedGpu] = field(default_factory=list)
    by_sharer: dict[str, list[SharedGpu]] = field(default_factory=dict)
    """Each sharer's GPUs, by its UID."""
    freed_holder_pods: list[Allocation] = field(default_factory=list)
    """Holder pods that would go, as a trial has removed all their sharers."""


def is_limited(sharer: Allocation, node: Node | None) -> bool:
    """Say whether the node's driver limits a sharer, or will. Its Binding settles that."""
    if not (node and can_enforce_limits(node)):
        return False
    if sharer.state > AllocationState.BINDING:
        return sharer.pod.shape.can_be_limited
    return sharer.pod.memory_limiter is MemoryLimiter.DRIVER


def assign_shares(
    node: Node | None, allocations: Sequence[Allocation], removed: Iterable[Allocation]
) -> SharedGpus:
    """Group a node's sharers and holder pods by GPU.

    `allocations` are in kubelet's order, and `removed` are the bound pods that a trial has taken
    out.
    """
    memory_mib = node.kind.memory_mib if node else 0
    size, shared = gpu_units(memory_mib), SharedGpus()
    named = {
        each.pod.name: SharedGpu(each.pod.name, size, each)
        for each in allocations
        if each.pod.is_holder_pod
    }
    for allocation in (each for each in allocations if each.shared_gpus):
        shape, recorded = allocation.pod.shape, allocation.recorded_gpus
        gpus = shared.by_sharer[allocation.pod.uid] = []
        names: Sequence[str] = allocation.shared_gpus
        if allocation.pod.gpu_uuids:
            names = _names_of(allocation, named, node)
        for name in names:
            gpu = named[name] = named.get(name) or SharedGpu(name, size)
            gpu.sharers.append(allocation)
            gpu.class_bits |= shape.qos.class_bit
            is_own = gpu.namespace in ("", shape.share_namespace)
            gpu.namespace = shape.share_namespace if is_own else _SEVERAL
            gpu.all_enforced &= is_limited(allocation, node)
            if shape.share:
                gpu.free_units -= shape.share.units(memory_mib)
            if recorded:
                # The sharer names its GPUs in the order of their devices: take the lowest bit.
                gpu.recorded_device = recorded & -recorded
                recorded ^= gpu.recorded_device
            gpus.append(gpu)
    vacated = {name for allocation in removed for name in allocation.shared_gpus}
    for name, gpu in sorted(named.items()):
        if gpu.holder_pod and name in vacated and not gpu.sharers:
            shared.freed_holder_pods.append(gpu.holder_pod)
        else:
            gpu.closed = _is_closed(gpu, node)
            shared.gpus.append(gpu)
    return shared


def choose_shared_gpus(
    open_gpus: list[SharedGpu], need: int, gpus: int, seed: str
) -> tuple[str, ...]:
    """Return holder pod names: of the fullest GPUs with room, then new ones made from `seed`."""
    roomy = sorted(
        (gpu for gpu in open_gpus if gpu.free_units >= need), key=lambda gpu: gpu.free_units
    )
    digests = (sha256(f"{seed} {n}".encode()).hexdigest() for n in range(len(roomy), gpus))
    return (*(gpu.name for gpu in roomy[:gpus]), *(HOLDER_POD_PREFIX + d[:16] for d in digests))


def _names_of(allocation: Allocation, named: dict[str, SharedGpu], node: Node | None) -> list[str]:
    """Return the names of a bound sharer's GPUs.

    After a reboot, kubelet may give a holder pod another GPU. The sharer's GPU then gets a name of
    its own, under which it has no holder pod.
    """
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
    if node is None:
        return gpu.lost_holder_pod
    if gpu.holder_pod is None:
        # The report goes by name, so a new holder pod would seem to have the GPU of one that went.
        return gpu.lost_holder_pod or any(key.endswith(f"/{gpu.name}") for key in node.observed)
    seen = node.observed.get(gpu.holder_pod.pod.key, _NOT_OBSERVED).gpus
    return gpu.holder_pod.leaving or bool(seen & node.unhealthy_gpus)
