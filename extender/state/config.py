"""What the engine can be told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from extender.model.colocation import ColocationConfig
from extender.model.telemetry import GoldenSignalPart


class EvictionMode(StrEnum):
    ENABLED = "enabled"
    DRY_RUN = "dry-run"
    DISABLED = "disabled"


@dataclass(frozen=True)
class Config:
    scheduler_names: frozenset[str] = frozenset({"berth"})
    """Pods that name one of these are Berth's to plan even before `/filter` shows them."""
    shortlist: int | None = None
    """How many nodes `/filter` returns. None lets the size of the offer decide."""
    plan_ahead: bool = True
    """In a large cluster, hold for pods before `/filter` sees them, and nominate their nodes."""
    hold_seconds: float = 30
    """How long holds last with no further member arriving in `/bind`."""
    permit_timeout_seconds: float = 90
    """How long the first member may wait in `/bind`. Must be well inside `httpTimeout`."""
    scheduler_lag_seconds: float = 2
    """How long to put a missing node or a silent pod down to kube-scheduler lagging behind."""
    backoff_seconds: float = 2
    max_backoff_seconds: float = 120
    verb_memory_seconds: float = 120
    """How long what was learnt from a verb alone is believed."""
    holder_pod_timeout_seconds: float = 15
    """How long a bind may wait for the agent to report a new holder's device."""
    gang_grace_seconds: float = 60
    """How long a gang may run below its minimum."""
    evictions: EvictionMode = EvictionMode.ENABLED
    evictions_per_minute: int = 120
    consolidation: bool = True
    consolidation_cooldown_seconds: float = 600
    starvation_seconds: float = 300
    usage_half_life_seconds: float = 0
    """0 leaves past usage out of fair shares."""
    usage_strength: float = 1
    topology_levels: tuple[str, ...] = ()
    """Node labels that name domains of the network, in any order."""
    golden_signals: Mapping[str, Sequence[GoldenSignalPart]] = field(default_factory=dict)
    first_poll_seconds: float = 5
    """How long a new telemetry policy's pods may wait for its first readings."""
    settle_seconds: float = 60
    """How long after its start a pod is taken to show in its node's metrics."""
    colocation: ColocationConfig | None = None
    rack_labels: tuple[str, ...] = ()
    """Node labels that may name a rack."""
    cycle_budget: int = 64
    """Pods to try, or holds to move, before the event loop gets a turn. A gang is never split."""
