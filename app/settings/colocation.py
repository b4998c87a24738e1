"""The keys under `colocation`. docs/guides/lending.md describes each."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from app.settings.strict import Name, StrictModel
from app.settings.telemetry import Selector

_Percent = Annotated[float, Field(ge=1, le=100)]


class CpuLimits(StrictModel):
    """The percentages of a node at which it stops lending, evicts, and counts as hot."""

    lend_percent: _Percent = 60
    evict_percent: _Percent = 65
    hot_percent: _Percent = 65
    max_percent: _Percent = 75

    @model_validator(mode="after")
    def _has_a_gap(self) -> Self:
        if self.lend_percent > self.evict_percent - 1:
            raise ValueError(
                f"lendPercent ({self.lend_percent:g}) should be at least 1 below evictPercent"
                f" ({self.evict_percent:g}), or batch pods would be placed only to be evicted"
            )
        return self


class MemoryLimits(CpuLimits):
    lend_percent: _Percent = 65
    evict_percent: _Percent = 70
    hot_percent: _Percent = 95
    max_percent: _Percent = 90


class NodePool(StrictModel):
    """A set of nodes that lend, and their thresholds."""

    node_selector: dict[Name, str]
    forecast: bool = True
    risk: float = Field(0.02, ge=0.001, le=0.5)
    use_unrequested: bool = True
    cpu: CpuLimits = CpuLimits()
    memory: MemoryLimits = MemoryLimits()


class UsageQueries(StrictModel):
    """PromQL in place of the built-in queries for what nodes and pods use."""

    node_cpu: Name | None = None
    node_memory: Name | None = None
    pod_cpu: Name | None = None
    pod_memory: Name | None = None
    age_of: Selector | None = None


class ColocationSettings(StrictModel):
    enabled: bool = False
    pools: tuple[NodePool, ...] = ()
    source: Literal["auto", "prometheus", "metrics-server"] = "auto"
    queries: UsageQueries = UsageQueries()
    poll_seconds: float = Field(15, ge=0.1, le=300)
    average_seconds: float = Field(120, ge=0.1, le=600)
    max_age_seconds: float = Field(180, gt=0, le=3600)
    window_seconds: float = Field(10800, ge=600, le=43200)
    pressure_seconds: float = Field(30, ge=0, le=3600)
    starved_percent: _Percent = 25
    starved_seconds: float = Field(600, ge=0, le=86400)
    cooldown_seconds: float = Field(300, ge=0, le=86400)
    agent_namespace: Name | None = None
    share_gpus: bool = False

    @model_validator(mode="after")
    def _outlives_a_poll(self) -> Self:
        if self.max_age_seconds <= self.poll_seconds:
            raise ValueError("maxAgeSeconds should be above pollSeconds")
        return self

    @property
    def needs_prometheus(self) -> bool:
        asks = self.source == "prometheus" or (
            self.source == "auto" and self.queries != UsageQueries()
        )
        return self.enabled and bool(self.pools) and asks
