"""A node's NUMA zones, and what kubelet's Topology Manager aligns on them."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from extender.model.resources import Amounts

MAX_ZONES = 8
"""kubelet's own default limit."""

ZoneAmounts = tuple[tuple[int, ...], ...]
"""Amounts, with a line for each of `Zones.resources` and a column for each zone."""


class TopologyManagerPolicy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE = "single-numa-node"


class ContainerRequest(NamedTuple):
    """What one container asks for that kubelet could pin to a zone."""

    requests: Amounts
    keeps_running: bool = True
    """An init container does not, and those after it reuse what it had."""


class NumaZones(Struct, frozen=True, cache_hash=True):
    cpu: tuple[int, ...]
    """Millicores by zone, pinned or not."""
    policy: TopologyManagerPolicy = TopologyManagerPolicy.NONE
    per_pod: bool = False
    resources: tuple[str, ...] = ()
    """Those that kubelet pins."""
    capacity: ZoneAmounts = ()
    allocatable: ZoneAmounts = ()
    gpu_masks: tuple[int, ...] = ()
    """The mask of each zone's GPUs, where the agent knows."""

    @property
    def is_strict(self) -> bool:
        """kubelet fails a pod that it cannot align."""
        return self.policy in (TopologyManagerPolicy.RESTRICTED, TopologyManagerPolicy.SINGLE)


class ZoneAvailability(NamedTuple):
    """What was free in each zone, from a source that does not say who has the rest."""

    free: ZoneAmounts
    at: float
    """A Unix time before which they cannot have been measured."""
