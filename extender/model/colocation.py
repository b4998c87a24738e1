"""Records for co-location, in which batch pods run on capacity that services leave idle.

A node *lends* that capacity as the resources `BATCH_CPU` and `BATCH_MEMORY`, as under Koordinator.
Any pod that is not a batch pod counts as a *service*. `extender.colocation` decides the amounts.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

LENDING_KEY = "/lending"
"""Co-location's key in `NodeTable.policy_columns`. No policy's key begins with a slash."""
BATCH_PRIORITY_OFFSET = 1 << 32
"""Subtracted from a batch pod's priority, which puts it below every other pod's."""
BATCH_BIT, SERVICE_BIT = 1, 2
"""The bits that record which classes of pod are on a shared GPU."""

LEAST_BATCH_SHARE = 0.04
"""The part of a node's CPU ceiling that throttling always leaves to its batch pods."""
UNDECLARED_MILLICORES, UNDECLARED_BYTES = 250, 200 << 20
"""What a pod that requests nothing is taken to use, as by Koordinator."""
FORECAST_WINDOWS = (600, 1800, 3600, 7200, 21600)
"""The seconds to which a batch pod's run time is rounded up. Each has a forecast of its own."""

CpuAndMemory = tuple[int, int]


class Qos(Struct, frozen=True, cache_hash=True):
    """A pod's class of service. While co-location is off, every pod has the default."""

    batch: bool = False
    """The pod runs on lent capacity, and is evicted when services need that back."""
    critical: bool = False
    """The pod is latency-critical, and keeps off hot nodes."""
    exclusive: bool = False
    """The CPU that it requests is never lent."""
    shares_with_batch: bool = False
    """The pod is a service that lets batch pods share its GPUs."""
    throttles: bool = False
    """The pod is Berth's cgroup agent, and is ready: it throttles its node's batch pods."""
    window: int = 0
    """For a batch pod: 1 plus its place in `FORECAST_WINDOWS`, or 0 if its run time is unknown."""

    @property
    def class_bit(self) -> int:
        """The bit that the pod sets on a GPU that it shares, or 0 if it suits any neighbour."""
        if self.batch:
            return BATCH_BIT
        return 0 if self.shares_with_batch else SERVICE_BIT

    @property
    def excluded_classes(self) -> int:
        """The bits that keep the pod off a shared GPU."""
        if self.batch:
            return SERVICE_BIT
        return 0 if self.shares_with_batch else BATCH_BIT


class LendingThresholds(NamedTuple):
    """Levels of one resource's use, as parts of a node's capacity."""

    lend: float
    """The node lends what services leave below this."""
    evict: float
    """Above this, batch pods are evicted, or their CPU is throttled."""
    hot: float
    """Above this, latency-critical pods keep off."""
    most: float
    """Unrequested capacity raises `evict` no further than this."""


class LendingPool(NamedTuple):
    """The nodes that a selector matches, and how they lend."""

    selector: Mapping[str, str]
    thresholds: tuple[LendingThresholds, LendingThresholds]
    """For CPU, then memory."""
    risk: float | None
    """The accepted chance that load exceeds its forecast. None lends without a forecast."""
    uses_unrequested: bool


class ColocationConfig(NamedTuple):
    """The settings of co-location."""

    pools: tuple[LendingPool, ...]
    max_age_seconds: float
    """A reading that is older counts as missing."""
    settle_seconds: float
    """How long after its start a pod is taken to show in full in its node's readings."""
    average_seconds: float
    """The span over which CPU use is averaged, and for which a pod that has gone may still show."""
    window_seconds: float
    """The longest, and the default, time for which a node must be forecast to have room."""
    pressure_seconds: float
    """How long use must stay above `evict` before batch pods are evicted."""
    starved_share: float
    starved_seconds: float
    """Batch pods that are throttled to less than that share of their requests so long are evicted.
    """
    cooldown_seconds: float
    """How long a node waits to lend again after pressure, or to publish a rise after a write."""


class LendingReason(IntEnum):
    """Why a node lends what it does. Users see the `label`."""

    NONE = 0
    FORECAST = 1
    FIXED_MARGIN = 2
    PRESSURE = 3
    UNMEASURED = 4
    AGENT = 5

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


class BatchResources(NamedTuple):
    """The batch resources that a node's status should show."""

    node: str
    reason: LendingReason
    amounts: CpuAndMemory | None
    """None withdraws the resources."""
    cpu_ceiling: int = 0
    """The millicores at which the agent is to keep the node's use, or 0 for no throttling."""


class LendingFigures(NamedTuple):
    """One resource on one node, in millicores or bytes. The field names appear in replies."""

    used: int
    services: int
    forecast: int | None
    arriving: int
    lendable: int
    borrowed: int


class LendingStatus(NamedTuple):
    """What a node lends and why, for explanations."""

    reason: LendingReason
    figures: tuple[LendingFigures, ...]
    """For CPU, then memory. Empty if the node has no current reading."""


class PodDataset(NamedTuple):
    """A dataset that a pod reads."""

    name: str
    local_names: tuple[str, ...]
    """A node has the data if any of these is in its `local_data`."""
