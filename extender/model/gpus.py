"""The forms in which a GPU is asked for and offered, and what each is worth."""

from typing import NamedTuple

from msgspec import Struct

from extender.model.resources import GPU, MILLI, Amounts

HOLDER_POD_PREFIX = "berth-holder-"
MILLION = 1_000_000
DEFAULT_GPU_MEBIBYTES = 80 << 10
"""Stands in for a card's memory where no card is in question."""


def gpu_units(memory_mib: int) -> int:
    """A card is counted in millionths of a MiB, so that fractions and sizes add up exactly."""
    return max(memory_mib, 1) * MILLION


class GpuShare(Struct, frozen=True):
    """The same part of each of some cards, as a fraction or else as memory."""

    millionths: int = 0
    mebibytes: int = 0
    gpu_count: int = 1
    mps: bool = False

    def units(self, memory_mib: int) -> int:
        """Of one card. Memory takes all of a card whose size is unknown."""
        if not self.mebibytes:
            return self.millionths * max(memory_mib, 1)
        return min(self.mebibytes * MILLION, gpu_units(memory_mib))

    def portion(self, memory_mib: int) -> float:
        return self.units(memory_mib) / gpu_units(memory_mib)

    def mebibytes_of(self, memory_mib: int) -> int:
        """Of one card, rounded down."""
        return self.units(memory_mib) // MILLION

    def milli(self, memory_mib: int) -> int:
        """Of one card, rounded down: a quota of one GPU must take all that a card takes."""
        return max(self.units(memory_mib) * MILLI // gpu_units(memory_mib), 1)


class CountedGpus(NamedTuple):
    """GPUs that are only counted: slices, renamed replicas, claims and other vendors'."""

    resource: str
    number: int
    default_milli: int = MILLI
    """What one is worth where no node says."""


class GpuKind(Struct, frozen=True, cache_hash=True):
    """All that decides what a pod's GPUs are worth on a node."""

    model: str = ""
    memory_mib: int = 0
    """Of its smallest card, or 0 if that is unknown."""
    milli_by_resource: Amounts = ()
    """Thousandths of a card, for one of each GPU resource that the node has."""

    @property
    def has_whole_gpus(self) -> bool:
        return (GPU, MILLI) in self.milli_by_resource


class GpuDevice(NamedTuple):
    """A GPU as the agent sees it."""

    uuid: str
    offered: bool = True
    """kubelet counts it as healthy, and may hand it out."""
    error: str = ""

    @property
    def unhealthy_reason(self) -> str:
        """Why it is not to be used, if so."""
        return self.error or ("" if self.offered else "kubelet no longer offers it")
