"""The keys under `telemetry`. docs/guides/signals.md describes each."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from app.settings.strict import Name, StrictModel

METRIC_NAME = r"^[a-zA-Z0-9_-]{1,253}$"
SELECTOR = re.compile(r"""[\w:]*\s*(\{([^{}"']|"[^"]*"|'[^']*')*\})?""")

_Metric = Annotated[str, Field(pattern=METRIC_NAME)]
_MetricPattern = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_*-]{1,253}$")]


def _bare(text: str) -> str:
    if not SELECTOR.fullmatch(text.strip()):
        raise ValueError('should be a bare selector, such as node_load1{job="nodes"}')
    return text


Selector = Annotated[Name, AfterValidator(_bare)]


class SignalPartSettings(StrictModel):
    """One metric of a golden signal."""

    metricname: _Metric
    weight: float = Field(1, gt=0, le=1e6)
    range: tuple[float, float] | None = None
    invert: bool = False

    @field_validator("range")
    @classmethod
    def _rising(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("should have the lower bound first; set invert if high is good")
        return bounds


class Signal(StrictModel):
    """A named metric: a PromQL query, or a golden signal that combines other metrics."""

    query: Name | None = None
    age_of: Selector | None = None
    combine: tuple[SignalPartSettings, ...] = ()

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.query) == bool(self.combine) or (self.combine and self.age_of):
            raise ValueError("should have either query, with or without ageOf, or combine")
        return self


class GpuHealth(StrictModel):
    """The built-in policy on DCGM's metrics."""

    enabled: bool = False
    max_temperature: float = Field(85, gt=0)
    cooling_degrees: float = Field(5, ge=0)
    clear_seconds: float = Field(60, ge=0)
    harmless_xids: tuple[int, ...] = (13, 31, 43, 45, 68, 109)
    on_unknown: Literal["Pass", "Block"] = "Pass"


class TelemetrySettings(StrictModel):
    poll_seconds: float = Field(5, ge=0.1, le=3600)
    timeout_seconds: float = Field(5, ge=0.1, le=60)
    max_age_seconds: float = Field(120, gt=0)
    settle_seconds: float = Field(60, ge=0)
    trusted_namespaces: tuple[Name, ...] = ()
    allowed_metrics: tuple[_MetricPattern, ...] = ()
    adopt_pods: bool = False
    signals: dict[_Metric, Signal] = Field({})
    gpu_health: GpuHealth = GpuHealth()

    @model_validator(mode="after")
    def _outlives_a_poll(self) -> Self:
        if self.max_age_seconds <= self.poll_seconds:
            raise ValueError("maxAgeSeconds should be above pollSeconds")
        return self

    @field_validator("trusted_namespaces")
    @classmethod
    def _whole_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"\*|[-a-z0-9]+", name) for name in names):
            raise ValueError('should be whole names of namespaces, or "*" for all')
        return names

    @field_validator("signals")
    @classmethod
    def _not_nested(cls, signals: dict[str, Signal]) -> dict[str, Signal]:
        for name, signal in signals.items():
            for part in signal.combine:
                if part.metricname in signals and signals[part.metricname].combine:
                    raise ValueError(f"{name} may not combine the golden signal {part.metricname}")
        return signals
