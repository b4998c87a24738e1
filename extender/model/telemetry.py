"""Policies on live metrics, and the signals that they read."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

GPU_HEALTH = "gpu-health"
"""The key of the policy that covers every pod with GPUs. It has no slash, so no pod can name it."""

Label = tuple[str, str]


class Operator(StrEnum):
    LESS = "LessThan"
    GREATER = "GreaterThan"
    EQUALS = "Equals"


class Threshold(Struct, frozen=True):
    """One rule. A node for which it is true violates it."""

    metric: str
    operator: Operator
    target: float = 0
    clear_target: float | None = None
    """Once violated, it stays so for as long as it is true of this target."""
    hold_seconds: float = 0
    clear_seconds: float = 0
    labels: tuple[Label, ...] = ()


class Strategy(Struct, frozen=True):
    rules: tuple[Threshold, ...] = ()
    all_of: bool = False


class MetricPreference(Struct, frozen=True):
    """Prefer the lowest reading, the highest, or the one nearest to the target."""

    metric: str
    operator: Operator
    target: float = 0
    pod_cost: float | None = None
    """How much worse a pod that was just placed makes its node, in the metric's unit."""


class TelemetryPolicy(Struct, frozen=True):
    name: str
    namespace: str = ""
    blocking: Strategy = Strategy()
    preference: MetricPreference | None = None
    draining: Strategy = Strategy()
    labeling: Strategy = Strategy()
    unknown_blocks: bool = False
    max_age_seconds: float = 120
    evicts: bool = False
    max_nodes: int | None = None
    """How many may be drained at once."""
    drain_label: Label = ("", "")
    """The label of a node that is being drained."""
    trusted: bool = False
    """It may label nodes, and so act on other namespaces' pods."""
    created: str = ""
    uid: str = ""
    generation: int = 0
    error: str = ""
    """What was left out because it could not be used."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def rules(self) -> list[Threshold | MetricPreference]:
        rules = (*self.blocking.rules, self.preference, *self.draining.rules, *self.labeling.rules)
        return [rule for rule in rules if rule]

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(rule.metric for rule in self.rules))

    @property
    def has_labels(self) -> bool:
        return bool(self.draining.rules or self.labeling.rules)


class GoldenSignalPart(NamedTuple):
    """One part of a golden signal."""

    metric: str
    weight: float = 1
    bounds: tuple[float, float] | None = None
    """None takes the least and the greatest reading in the fleet."""
    inverted: bool = False


class PollErrorCause(StrEnum):
    """Why a metric's last poll cannot be relied on, for some nodes or for all."""

    NO_SOURCE = "no_source"
    TOO_MANY = "too_many"
    UNREACHABLE = "unreachable"
    TIMEOUT = "timeout"
    REFUSED = "refused"
    UNREADABLE = "unreadable"
    PARTIAL = "partial"
    NO_SERIES = "no_series"
    NOT_FINITE = "not_finite"
    DUPLICATES = "duplicates"
    STALE = "stale"
    UNDATED = "undated"
    ABSURD = "absurd"
