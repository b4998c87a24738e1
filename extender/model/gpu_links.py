"""How a node's GPUs are linked to each other, and sets of those GPUs as bit masks.

Throughout `extender`, bit n of a GPU mask stands for the node's GPU with index n.
"""

from collections.abc import Iterable
from enum import IntEnum

from msgspec import Struct

MAX_LINKED_GPUS = 32


class GpuLinks(Struct, frozen=True, cache_hash=True):
    """A symmetric matrix of pair scores, on the scale of NVIDIA's device plugin.

    A pair scores 10 across sockets, 20 to 60 within one, and 100 more per NVLink.
    """

    pair_scores: tuple[tuple[int, ...], ...]
    near_nics: tuple[int, int] = (0, 0)
    """Masks of the GPUs that have a NIC on their socket, and under their PCIe switch."""

    @property
    def gpus(self) -> int:
        return len(self.pair_scores)


class LinkClass(IntEnum):
    """How well the GPUs of one set reach each other. Higher is better."""

    CROSS_SOCKET = 0
    ONE_SOCKET = 1
    PARTLY_LINKED = 2
    CONNECTED = 3
    ALL_TO_ALL = 4


def mask_of(indices: Iterable[int]) -> int:
    return sum(1 << index for index in set(indices))


def format_mask(mask: int) -> str:
    """Write a mask as a list of indices, such as "0,1,4"."""
    return ",".join(map(str, indices_of(mask)))


def indices_of(mask: int) -> tuple[int, ...]:
    return tuple(index for index in range(mask.bit_length()) if mask >> index & 1)
