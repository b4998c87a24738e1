"""The forms in which GPUs are requested and offered, and how much of a GPU each is.

A pod can ask for whole GPUs, whose devices Berth predicts; for a `GpuShare`, a fraction that Berth
itself assigns; or for `CountedGpus`, of which it knows only the number. Quotas and metrics add all
three up in thousandths of a GPU, which names call `milli`.
"""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from extender.model.caches import bounded_cache
from extender.model.resources import GPU, MILLI, Amounts

HOLDER_POD_PREFIX = "berth-holder-"
"""Begins the name of each holder pod, which keeps a shared GPU out of kubelet's pool."""
MILLION = 1_000_000
DEFAULT_GPU_MEBIBYTES = 80 << 10
"""The memory that a GPU is taken to have where no node is in question."""


def gpu_units(memory_mib: int) -> int:
    """Return a GPU's size in units: millionths of a MiB, so fractions and sizes add up exactly."""
    return max(memory_mib, 1) * MILLION


class GpuShare(Struct, frozen=True):
    """A request for the same part of each of `gpu_count` GPUs, as a fraction or as memory."""

    millionths: int = 0
    mebibytes: int = 0
    gpu_count: int = 1
    mps: bool = False

    def units(self, memory_mib: int) -> int:
        """Return the share of one GPU in units. Memory takes all of a GPU of unknown size."""
        if not self.mebibytes:
            return self.millionths * max(memory_mib, 1)
        return min(self.mebibytes * MILLION, gpu_units(memory_mib))

    def portion(self, memory_mib: int) -> float:
        """Return the share of one GPU, from 0 to 1."""
        return self.units(memory_mib) / gpu_units(memory_mib)

    def mebibytes_of(self, memory_mib: int) -> int:
        """Return the share of one GPU in MiB, rounded down."""
        return self.units(memory_mib) // MILLION

    def milli(self, memory_mib: int) -> int:
        """Return the share of one GPU in thousandths, and at least 1.

        Rounding down lets a quota of one GPU take all the shares that fit on one.
        """
        return max(self.units(memory_mib) * MILLI // gpu_units(memory_mib), 1)


class MemoryLimiter(StrEnum):
    """What keeps a sharer within its share of a GPU's memory, on one node."""

    NONE = ""
    DRIVER = "driver"
    """The driver, by cgroup. A hook of NVIDIA's container toolkit sets the limit."""
    HAMI_CORE = "hami-core"
    """A library that is preloaded in the container, which can do without it."""


class CountedGpus(NamedTuple):
    """GPUs that are only counted: MIG slices, renamed replicas and other vendors'."""

    resource: str
    number: int
    default_milli: int = MILLI
    """The size of one in thousandths of a GPU, where no node says."""


class GpuKind(Struct, frozen=True, cache_hash=True):
    """A kind of node, as far as it decides how much of a GPU a request is there."""

    model: str = ""
    memory_mib: int = 0
    """The memory of its smallest GPU, or 0 if that is unknown."""
    milli_by_resource: Amounts = ()
    """For each GPU resource that the node has, the size of one in thousandths of a GPU."""

    @property
    def has_whole_gpus(self) -> bool:
        return (GPU, MILLI) in self.milli_by_resource


class GpuDevice(NamedTuple):
    """One physical GPU, as the node's agent reports it."""

    uuid: str
    offered: bool = True
    """kubelet counts it as healthy, and may hand it out."""
    error: str = ""
    partitioned: bool = False
    """kubelet offers its MIG slices or replicas, so it is healthy although it is not `offered`."""

    @property
    def unhealthy_reason(self) -> str:
        """Why the GPU is not to be used, or "" if it is healthy."""
        withdrawn = not (self.offered or self.partitioned)
        return self.error or ("kubelet no longer offers it" if withdrawn else "")


class GpuId(NamedTuple):
    """A GPU of some node, as far as it is known which."""

    number: int | None = None
    """Its index."""
    uuid: str = ""

    @property
    def is_known(self) -> bool:
        return self.number is not None or bool(self.uuid)

    def __str__(self) -> str:
        words = "a GPU" if self.number is None else f"GPU {self.number}"
        return f"{words} ({self.uuid})" if self.uuid else words


@bounded_cache(256)
def exact_milli(milli: int) -> float:
    """Return a slice's or a replica's thousandths as they were before being rounded down."""
    fractions = (1000 * -(-milli * parts // 1000) / parts for parts in range(1, 65))
    return next((each for each in fractions if int(each) == milli), milli)
