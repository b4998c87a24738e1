"""Who borrows idle capacity and who lends it, and on what terms. A pair is CPU, then memory."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

LENDING = "/lending"
"""The key of the advice that batch pods are under. No policy's begins with a slash."""
BATCH_DEMOTION = 1 << 32
"""Taken off a batch pod's priority, which puts it below every other pod's."""
BORROWS, SERVES = 1, 2
"""The marks that pods leave on a GPU that they share."""

Pair = tuple[int, int]


class Qos(Struct, frozen=True, cache_hash=True):
    """While co-location is off, every pod has the default."""

    batch: bool = False
    critical: bool = False
    """It is latency-critical, and keeps off hot nodes."""
    exclusive: bool = False
    """The CPU that it requests is never lent."""
    mingles: bool = False
    """It is no batch pod, and lets those share its GPUs."""

    @property
    def mark(self) -> int:
        return BORROWS if self.batch else 0 if self.mingles else SERVES

    @property
    def shunned(self) -> int:
        return SERVES if self.batch else 0 if self.mingles else BORROWS


class Limits(NamedTuple):
    """Shares of a node's capacity."""

    lend: float
    evict: float
    hot: float


class Pool(NamedTuple):
    selector: Mapping[str, str]
    limits: tuple[Limits, Limits]
    risk: float | None
    """None lends by the fixed margin alone."""


class Terms(NamedTuple):
    pools: tuple[Pool, ...]
    max_age_seconds: float
    settle_seconds: float
    """How long after its start a pod is taken to show in full in its node's readings."""
    average_seconds: float
    """How long a pod that has gone may still show in them."""
    window_seconds: float
    pressure_seconds: float
    cooldown_seconds: float


class Footing(IntEnum):
    """Why a node lends what it does."""

    NONE = 0
    FORECAST = 1
    FIXED_MARGIN = 2
    PRESSURE = 3
    UNMEASURED = 4

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


class Loan(NamedTuple):
    """What a node's status should say."""

    node: str
    footing: Footing
    amounts: Pair | None
    """None withdraws the resources."""


class Figures(NamedTuple):
    """Of one resource on one node, in millicores or bytes."""

    used: int
    services: int
    forecast: int | None
    arriving: int
    lendable: int
    borrowed: int


class Statement(NamedTuple):
    footing: Footing
    figures: tuple[Figures, ...]
    """A pair, or none without a reading."""


class Dataset(NamedTuple):
    """Data that a pod works on."""

    name: str
    holdings: tuple[str, ...]
    """A node has the data if it holds any of these."""
