"""A node's NUMA zones, and what kubelet's Topology Manager aligns on them."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from extender.model.resources import Amounts

MAX_ZONES = 8
"""kubelet's own default limit."""

ZoneAmounts = tuple[tuple[int, ...], ...]
"""Amounts, indexed by resource, in the order of `NumaZones.resources`, and then by zone."""


class TopologyManagerPolicy(StrEnum):
    """kubelet's `topologyManagerPolicy`."""

    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE = "single-numa-node"


class ContainerRequest(NamedTuple):
    """What one container asks for that kubelet could pin to a zone."""

    requests: Amounts
    keeps_running: bool = True
    """False for an init container. Later containers reuse what that had."""


class NumaZones(Struct, frozen=True, cache_hash=True):
    """A node's NUMA zones, and how its kubelet aligns pods on them."""

    cpu: tuple[int, ...]
    """Millicores by zone, pinned or not."""
    policy: TopologyManagerPolicy = TopologyManagerPolicy.NONE
    per_pod: bool = False
    """kubelet's `topologyManagerScope` is `pod`, and not `container`."""
    resources: tuple[str, ...] = ()
    """The resources that kubelet pins."""
    capacity: ZoneAmounts = ()
    allocatable: ZoneAmounts = ()
    gpu_masks: tuple[int, ...] = ()
    """The mask of each zone's GPUs, where the agent knows."""

    @property
    def is_strict(self) -> bool:
        """Whether kubelet fails a pod that it cannot align."""
        return self.policy in (TopologyManagerPolicy.RESTRICTED, TopologyManagerPolicy.SINGLE)


class ZoneAvailability(NamedTuple):
    """What a NodeResourceTopology shows as free in each zone. It does not say who has the rest."""

    free: ZoneAmounts
    at: float
    """A Unix time before which the amounts cannot have been measured."""
