"""A node, reduced to what placement reads, so that a heartbeat changes nothing."""

from typing import NamedTuple

from msgspec import Struct

from extender.model.colocation import CpuAndMemory, LendingReason
from extender.model.dra import NodeDevices
from extender.model.gpu_activity import GpuActivity
from extender.model.gpu_links import GpuLinks, mask_of
from extender.model.gpus import GpuDevice, GpuId, GpuKind, MemoryLimiter
from extender.model.numa import NumaZones, ZoneAmounts, ZoneAvailability
from extender.model.resources import GPU

HOSTNAME = "kubernetes.io/hostname"


class Taint(Struct, frozen=True):
    """A taint on a node."""

    key: str
    value: str
    effect: str


class ObservedDevices(NamedTuple):
    """What the agent saw kubelet give to a pod: a mask of GPUs, and amounts pinned by zone."""

    gpus: int = 0
    pinned: ZoneAmounts = ()


class Node(Struct, frozen=True):
    """A node, joined with what its agent and other objects say of it."""

    name: str
    allocatable: dict[str, int]
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    gpu_links: GpuLinks | None = None
    """None if unknown. Covers the `gpu_devices` or, without those, the allocatable GPUs."""
    all_to_all_nvlink: bool = False
    """Every two of its GPUs have NVLink, however they are handed out."""
    kind: GpuKind = GpuKind()
    gpu_devices: tuple[GpuDevice, ...] = ()
    """By index. Empty without the agent, and where the GPUs are cut into slices or replicas."""
    can_share: bool = False
    """Pods may have fractions of its GPUs."""
    cannot_share: str = ""
    """Why its agent says that they may not."""
    device_prefix: str = ""
    """What its container runtime needs before the UUID of a GPU."""
    uses_nri: bool = False
    """A container gets a shared GPU through an annotation, and not through a variable."""
    memory_limiter: MemoryLimiter = MemoryLimiter.NONE
    awaits_driver_upgrade: bool = False
    """The GPU Operator is deleting the pods that have GPUs, and will then replace the driver."""
    one_replica: bool = False
    """The device plugin fails a container that asks for more than one replica of a GPU."""
    has_replicas: bool = False
    """The device plugin hands out each GPU more than once."""
    dra: NodeDevices | None = None
    zones: NumaZones | None = None
    zone_availability: ZoneAvailability | None = None
    observed: dict[str, ObservedDevices] = {}
    """By the pod's `namespace/name`, as kubelet gives no UIDs."""
    memory_used_mib: dict[str, int] = {}
    """By pod UID: the most memory that the pod uses on any one shared GPU."""
    gpu_activity: GpuActivity | None = None
    """Which GPUs its agent sees idle, if it can tell. The engine keeps this apart from the node."""
    down: bool = False
    """The node is not ready, or cannot be reached."""
    addresses: tuple[str, ...] = ()
    """Other names by which a metric may refer to the node."""
    size: CpuAndMemory = (0, 0)
    """The node's whole CPU and memory, including what kubelet reserves."""
    lending_reason: LendingReason = LendingReason.NONE
    """Why it has the batch resources that it has, if Berth wrote them."""
    cpu_ceiling: int = 0
    """As published: see `BatchResources`."""
    local_data: tuple[str, ...] = ()
    """The names of the datasets that it has a copy of."""
    withdrawn_gpus: int = 0
    """How many `nvidia.com/gpu` its status has as capacity, but not as allocatable."""
    excluded_gpus: int = 0
    """How many of its `gpu_devices` the device plugin leaves out of that capacity."""
    uid: str = ""
    error: str = ""
    """What was wrong with the object. The parts that could be read still count."""

    @property
    def gpus(self) -> int:
        return self.allocatable.get(GPU, 0)

    @property
    def offered_gpus(self) -> int:
        """The mask of the GPUs that kubelet picks from."""
        if not self.gpu_devices:
            return (1 << self.gpus) - 1
        return mask_of(index for index, gpu in enumerate(self.gpu_devices) if gpu.offered)

    @property
    def unhealthy_gpus(self) -> int:
        """The mask of the GPUs that are not to be used."""
        return mask_of(n for n, gpu in enumerate(self.gpu_devices) if gpu.unhealthy_reason)

    def identify(self, gpu: GpuId) -> GpuId:
        """Return a GPU with the index that the agent gives its UUID, if there is one."""
        numbers = (n for n, each in enumerate(self.gpu_devices) if each.uuid == gpu.uuid)
        return GpuId(next(numbers, gpu.number), gpu.uuid) if gpu.uuid else gpu
