"""The keys at the top. docs/reference/settings.md describes each."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from app.settings.colocation import ColocationSettings
from app.settings.strict import Name, StrictModel
from app.settings.telemetry import TelemetrySettings

_Path = Annotated[str, Field(pattern=r"^spec(\.[^.\s]+)+$")]
_DOMAIN_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


class WorkloadKind(StrictModel):
    """How to read the gangs of one kind of workload. Paths lead into its `spec`."""

    group: Name
    kind: Name
    gang_per: Literal["workload", "pod", "child"] = "workload"
    min_member: tuple[_Path, ...] = ()
    replicas: _Path | None = None
    roles: _Path | None = None
    role_labels: tuple[Name, ...] = ()
    name_label: Name | None = None
    split_label: Name | None = None


class Settings(StrictModel):
    """The whole settings file."""

    scheduler_names: tuple[str, ...] = ("berth",)
    default_placement: Literal["pack", "spread"] = "pack"
    ignored_resources: tuple[str, ...] = ()
    gpu_resources: tuple[Name, ...] = ()
    gpu_drivers: tuple[Name, ...] = ("gpu.nvidia.com",)
    sharing: bool = True
    holder_namespace: Name = "kube-system"
    holder_image: Name = "registry.k8s.io/pause:3.10"
    share_runtime_class: str = ""
    shortlist: int | None = Field(None, ge=1, le=10_000)
    plan_ahead: bool = True
    ungated_backlog: int = 100
    hold_seconds: float = Field(30, gt=0, le=3600)
    bind_timeout_seconds: int = Field(120, ge=4, le=3600)
    gang_grace_seconds: float = 60
    gang_start_seconds: float = 600
    evictions: Literal["enabled", "dry-run", "disabled"] = "enabled"
    evictions_per_minute: int = Field(120, ge=1, le=100_000)
    consolidation: bool = True
    consolidation_cooldown_seconds: float = Field(600, ge=0)
    order: Literal["size", "age"] = "size"
    starvation_seconds: float = 28 * 86400
    provisioning_class: str = Field(
        "best-effort-atomic-scale-up.autoscaling.x-k8s.io", max_length=253
    )
    provisioning_delay_seconds: float = Field(30, ge=0)
    usage_half_life_seconds: float = Field(0, ge=0)
    usage_strength: float = Field(1, ge=0, le=100)
    topology_levels: tuple[Name, ...] = ()
    workload_kinds: tuple[WorkloadKind, ...] = ()
    telemetry: TelemetrySettings = TelemetrySettings()
    colocation: ColocationSettings = ColocationSettings()
    shadow: bool = False
    self_check_seconds: float = Field(600, ge=0)
    watch_silence_seconds: float = Field(45, ge=2, le=3600)
    max_body_bytes: int = Field(64 << 20, ge=1024)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("scheduler_names")
    @classmethod
    def _distinct_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not (names and all(names)) or len(set(names)) < len(names):
            raise ValueError("should be one or more distinct names")
        return names

    @field_validator("gpu_resources")
    @classmethod
    def _other_vendors(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if any("/" not in name or name == "nvidia.com/gpu" for name in names):
            raise ValueError("should be other vendors' resources, such as amd.com/gpu")
        return names

    @field_validator("provisioning_class")
    @classmethod
    def _class_that_adds_nodes(cls, name: str) -> str:
        if name and not _DOMAIN_NAME.fullmatch(name):
            raise ValueError('should be the name of a provisioning class, or "" for no requests')
        if name == "check-capacity.autoscaling.x-k8s.io":
            raise ValueError("should be a class that adds nodes, which this one never does")
        return name

    @field_validator("workload_kinds")
    @classmethod
    def _distinct_kinds(cls, rows: tuple[WorkloadKind, ...]) -> tuple[WorkloadKind, ...]:
        if len({(row.group, row.kind) for row in rows}) < len(rows):
            raise ValueError("should name each kind once")
        return rows
