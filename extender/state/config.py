"""The settings that decisions depend on.

`app.settings.core_config` builds a `Config` once, at the start. Defaults and limits are declared
only in `app.settings`. A field with the name of a setting gets that setting's value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from extender.model.colocation import ColocationConfig
from extender.model.queue import JobOrder
from extender.model.telemetry import GoldenSignalPart

_LEAST_STARVATION_SECONDS = 300


class EvictionMode(StrEnum):
    """Whether evictions are carried out, only reported, or not attempted."""

    ENABLED = "enabled"
    DRY_RUN = "dry-run"
    DISABLED = "disabled"


@dataclass(frozen=True, kw_only=True)
class Config:
    """The core's view of the settings. A duration of `math.inf` means never."""

    # Settings of the same name.
    scheduler_names: frozenset[str]
    """The schedulers whose pods are Berth's to plan, even before `/filter` shows them."""
    shortlist: int | None
    """How many nodes `/filter` returns, or None to go by the number offered."""
    plan_ahead: bool
    """Whether, in a large cluster, pods get holds and nominations before `/filter` sees them."""
    ungated_backlog: float
    """How many pods may wait where kube-scheduler sees them, before others are gated."""
    hold_seconds: float
    """How long holds last with no further member arriving in `/bind`."""
    gang_grace_seconds: float
    """How long a gang may run below its minimum."""
    gang_start_seconds: float
    """How long a bound member may take to come up."""
    evictions: EvictionMode
    evictions_per_minute: int
    consolidation: bool
    consolidation_cooldown_seconds: float
    order: JobOrder
    starvation_seconds: float
    """The longest that a large job waits before nodes are reserved for it."""
    provisioning_class: str
    """The class of ProvisioningRequests, or "" to make none."""
    provisioning_delay_seconds: float
    """How long a gang waits before it is considered for a request, and between such checks."""
    usage_half_life_seconds: float
    """How fast past usage decays. 0 leaves it out of fair shares."""
    usage_strength: float
    topology_levels: tuple[str, ...]
    """Node labels that name domains of the network, in any order, with the built-in ones."""
    colocation: ColocationConfig | None
    """None while co-location is off."""

    # Derived from settings.
    permit_timeout_seconds: float
    """How long the first member may wait in `/bind`. It must be well inside `httpTimeout`."""
    holder_pod_timeout_seconds: float
    """How long a bind may wait for the agent to report a new holder pod's GPU."""
    rack_labels: tuple[str, ...]
    """Node labels that may name a rack."""
    golden_signals: Mapping[str, Sequence[GoldenSignalPart]]
    first_poll_seconds: float
    """How long a new telemetry policy's pods may wait for its first readings."""
    settle_seconds: float
    """How long after its start a pod is taken to show in its node's metrics."""

    # Not set by users.
    scheduler_lag_seconds: float
    """How long a missing node or a silent pod is put down to kube-scheduler lagging behind."""
    backoff_seconds: float
    """The first back-off, which doubles up to `max_backoff_seconds`."""
    max_backoff_seconds: float
    verb_memory_seconds: float
    """How long what was learnt from a verb alone is believed."""
    search_effort_in_place: float
    """A search for victims that needs more effort is left to a `SearchOnCopy` action."""
    cycle_budget: int
    """Pods to try, or holds to move, before the event loop gets a turn. A gang is never split."""

    @property
    def least_starvation_seconds(self) -> float:
        """The shortest that it waits. Also the pause after a reservation, and the respite."""
        return min(self.starvation_seconds, _LEAST_STARVATION_SECONDS)
