"""Telemetry policies: rules on live node metrics, after Intel's Telemetry Aware Scheduling (TAS).

`app.dialects` reads them from policy objects, and `extender.telemetry` evaluates them.
"""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

GPU_HEALTH = "gpu-health"
"""The key of the policy that covers every pod with GPUs. It has no slash, so no pod can name it."""

Label = tuple[str, str]


class Operator(StrEnum):
    """How a rule compares a reading with its target."""

    LESS = "LessThan"
    GREATER = "GreaterThan"
    EQUALS = "Equals"


class Threshold(Struct, frozen=True):
    """One rule on one metric. A node violates the rule when the comparison is true."""

    metric: str
    operator: Operator
    target: float = 0
    clear_target: float | None = None
    """Hysteresis: a violation lasts for as long as the comparison is true of this target."""
    hold_seconds: float = 0
    """How long the comparison must be true before a violation begins."""
    clear_seconds: float = 0
    """How long it must be false before the violation ends."""
    labels: tuple[Label, ...] = ()
    """For a `labeling` rule: the labels that a violating node gets."""
    cause: str = ""
    """For GPU health: what is wrong with a GPU that violates it, with `{}` for the reading."""

    @property
    def clears_at(self) -> float:
        return self.target if self.clear_target is None else self.clear_target


class Strategy(Struct, frozen=True):
    """A set of rules. A node violates it by violating any of them or, with `all_of`, all."""

    rules: tuple[Threshold, ...] = ()
    all_of: bool = False


class MetricPreference(Struct, frozen=True):
    """A preference for the lowest reading, the highest, or the one nearest to the target."""

    metric: str
    operator: Operator
    target: float = 0
    pod_cost: float | None = None
    """How much worse a pod that was just placed makes its node, in the metric's unit."""


class TelemetryPolicy(Struct, frozen=True):
    """One policy, which applies to the pods that name it."""

    name: str
    namespace: str = ""
    blocking: Strategy = Strategy()
    """Keeps new pods off a node."""
    preference: MetricPreference | None = None
    draining: Strategy = Strategy()
    """Marks a node for descheduling and, with `evicts`, evicts the policy's pods from it."""
    labeling: Strategy = Strategy()
    unknown_blocks: bool = False
    """Whether a node with no current reading is refused."""
    max_age_seconds: float = 120
    evicts: bool = False
    max_nodes: int | None = None
    """How many nodes may be drained at once. None for the default of `DrainLimit`."""
    drain_label: Label = ("", "")
    """The label of a node that is being drained."""
    trusted: bool = False
    """The policy may label nodes, and so act on other namespaces' pods."""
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
    """One metric of a golden signal, which is a weighted mean of several."""

    metric: str
    weight: float = 1
    bounds: tuple[float, float] | None = None
    """The range that is scaled to 0 to 100. None takes the least and greatest reading."""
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
