"""Who borrows idle capacity and who lends it, and on what terms. A pair is CPU, then memory."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

LENDING_KEY = "/lending"
"""The key of the advice that batch pods are under. No policy's begins with a slash."""
BATCH_PRIORITY_OFFSET = 1 << 32
"""Taken off a batch pod's priority, which puts it below every other pod's."""
BATCH_BIT, SERVICE_BIT = 1, 2
"""The marks that pods leave on a GPU that they share."""

CpuAndMemory = tuple[int, int]


class Qos(Struct, frozen=True, cache_hash=True):
    """While co-location is off, every pod has the default."""

    batch: bool = False
    critical: bool = False
    """It is latency-critical, and keeps off hot nodes."""
    exclusive: bool = False
    """The CPU that it requests is never lent."""
    shares_with_batch: bool = False
    """It is no batch pod, and lets those share its GPUs."""

    @property
    def class_bit(self) -> int:
        return BATCH_BIT if self.batch else 0 if self.shares_with_batch else SERVICE_BIT

    @property
    def excluded_classes(self) -> int:
        return SERVICE_BIT if self.batch else 0 if self.shares_with_batch else BATCH_BIT


class LendingThresholds(NamedTuple):
    """Shares of a node's capacity."""

    lend: float
    evict: float
    hot: float


class LendingPool(NamedTuple):
    selector: Mapping[str, str]
    thresholds: tuple[LendingThresholds, LendingThresholds]
    risk: float | None
    """None lends by the fixed margin alone."""


class ColocationConfig(NamedTuple):
    pools: tuple[LendingPool, ...]
    max_age_seconds: float
    settle_seconds: float
    """How long after its start a pod is taken to show in full in its node's readings."""
    average_seconds: float
    """How long a pod that has gone may still show in them."""
    window_seconds: float
    pressure_seconds: float
    cooldown_seconds: float


class LendingReason(IntEnum):
    """Why a node lends what it does."""

    NONE = 0
    FORECAST = 1
    FIXED_MARGIN = 2
    PRESSURE = 3
    UNMEASURED = 4

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


class BatchResources(NamedTuple):
    """What a node's status should say."""

    node: str
    reason: LendingReason
    amounts: CpuAndMemory | None
    """None withdraws the resources."""


class LendingFigures(NamedTuple):
    """Of one resource on one node, in millicores or bytes."""

    used: int
    services: int
    forecast: int | None
    arriving: int
    lendable: int
    borrowed: int


class LendingStatus(NamedTuple):
    reason: LendingReason
    figures: tuple[LendingFigures, ...]
    """A pair, or none without a reading."""


class PodDataset(NamedTuple):
    """Data that a pod works on."""

    name: str
    local_names: tuple[str, ...]
    """A node has the data if it holds any of these."""
