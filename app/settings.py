"""The config file. docs/configuration.md describes each key."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from app.errors import UserError
from app.files import read_documents

_Name = Annotated[str, Field(min_length=1)]
_Path = Annotated[str, Field(pattern=r"^spec(\.[^.\s]+)+$")]


class _Strict(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, allow_inf_nan=False
    )


class WorkloadKind(_Strict):
    group: _Name
    kind: _Name
    gang_per: Literal["workload", "pod", "child"] = "workload"
    min_member: tuple[_Path, ...] = ()
    replicas: _Path | None = None
    roles: _Path | None = None
    role_labels: tuple[_Name, ...] = ()
    name_label: _Name | None = None
    split_label: _Name | None = None


class Settings(_Strict):
    scheduler_names: tuple[str, ...] = ("berth",)
    default_placement: Literal["pack", "spread"] = "pack"
    ignored_resources: tuple[str, ...] = ()
    gpu_resources: tuple[_Name, ...] = ()
    gpu_drivers: tuple[_Name, ...] = ("gpu.nvidia.com",)
    holder_namespace: _Name = "kube-system"
    holder_image: _Name = "registry.k8s.io/pause:3.10"
    share_runtime_class: str = ""
    shortlist: int | None = Field(None, ge=1, le=10_000)
    hold_seconds: float = Field(30, gt=0, le=3600)
    bind_timeout_seconds: int = Field(120, ge=4, le=3600)
    gang_grace_seconds: float = 60
    evictions: Literal["enabled", "dry-run", "disabled"] = "enabled"
    evictions_per_minute: int = Field(120, ge=1, le=100_000)
    consolidation: bool = True
    consolidation_cooldown_seconds: float = Field(600, ge=0)
    starvation_seconds: float = 300
    usage_half_life_seconds: float = Field(0, ge=0)
    usage_strength: float = Field(1, ge=0, le=100)
    topology_levels: tuple[_Name, ...] = ()
    workload_kinds: tuple[WorkloadKind, ...] = ()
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

    @field_validator("workload_kinds")
    @classmethod
    def _distinct_kinds(cls, rows: tuple[WorkloadKind, ...]) -> tuple[WorkloadKind, ...]:
        if len({(row.group, row.kind) for row in rows}) < len(rows):
            raise ValueError("should name each kind once")
        return rows


def load_settings(path: Path | None) -> Settings:
    documents = read_documents(path) if path else []
    if not documents:
        return Settings()
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise UserError(f"{path} must hold one mapping of settings, such as `shortlist: 16`")
    given = {str(key): value for key, value in documents[0].items()}
    try:
        # A key with no value keeps its default, but must still be a known one.
        return Settings.model_validate(
            {key: value for key, value in given.items() if value is not None or key not in _KEYS}
        )
    except ValidationError as error:
        raise UserError(f"{path}: " + "; ".join(map(_describe, error.errors()))) from None


_KEYS = [to_camel(name) for name in Settings.model_fields]
_KIND_KEYS = [to_camel(name) for name in WorkloadKind.model_fields]


def _describe(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        keys = _KEYS if len(error["loc"]) == 1 else _KIND_KEYS
        close = get_close_matches(str(error["loc"][-1]), keys, n=1)
        hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(keys)}"
        return f"unknown key {key} ({hint})"
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "string_pattern_mismatch":
        return f"{key}: should be a path such as spec.workers.replicas, not {error['input']!r}"
    message = error["msg"].replace("a valid tuple", "a list")
    message = message.removeprefix("Input ").removeprefix("Value error, ")
    return f"{key}: {message}, not {error['input']!r}"
