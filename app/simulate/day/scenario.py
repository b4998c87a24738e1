"""The keys of a scenario file. docs/benchmarks/simulator.md describes each."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import StatusObject
from app.dialects.decoding.quantity import parse_quantity
from app.dialects.queues import BERTH, read_queue
from app.errors import UserError
from app.files import read_documents
from app.settings.loading import describe_error, normalize_settings_keys, parse_settings
from app.settings.strict import Name, StrictModel, normalize_keys
from app.simulate.key_lines import KeyLines
from extender.model.queue import Queue

EXAMPLE = Path(__file__).with_name("example.yaml")


class JobKind(StrEnum):
    WEB = "web"
    INFERENCE = "inference"
    TRAINING = "training"
    BATCH = "batch"
    REALTIME = "realtime"

    @property
    def is_service(self) -> bool:
        return self in (JobKind.WEB, JobKind.INFERENCE)


def _checked_quantity(given: str | int | float) -> str:
    if not 0 < parse_quantity(given, milli=True) < 1 << 60:
        raise ValueError("should be above 0, and below 1Pi")
    return str(given)


_Quantity = Annotated[str | int | float, AfterValidator(_checked_quantity)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Count = Annotated[int, Field(ge=1, le=10_000)]
_Minutes = Annotated[float, Field(ge=0.1, le=100_000)]


def _refuse_duplicates(what: str, names: list[str]) -> None:
    if twins := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"the {what} {twins[0]} appears twice")


class _Keys(StrictModel):
    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, given: object) -> object:
        return normalize_keys(cls, given) if isinstance(given, dict) else given


class NodeGroup(_Keys):
    name: Name
    count: _Count = 1
    cpu: _Quantity
    memory: _Quantity
    gpus: int = Field(0, ge=0, le=16)
    links: Literal["switch", "pairs", "pcie"] = "pcie"
    labels: dict[Name, str] = Field(default_factory=dict)


class ScenarioDataset(_Keys):
    name: Name
    partitions: _Count = 1
    copies: _Count = 1
    node_selector: dict[Name, str] = Field(default_factory=dict)


class ScenarioQueue(_Keys):
    """A Queue in a scenario. Its values are checked as those of any Queue."""

    name: Name
    parent: Any = None
    quota: Any = None
    limit: Any = None
    weight: Any = None
    priority: Any = None
    min_runtime: Any = None
    namespaces: Any = None
    namespace_selector: Any = None

    def read(self) -> Queue:
        spec = self.model_dump(by_alias=True, exclude={"name"}, exclude_none=True)
        manifest = {"metadata": {"name": self.name}, "spec": spec}
        return read_queue(BERTH, *salvage(manifest, StatusObject))

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if problem := self.read().error:
            raise ValueError(problem.removeprefix("spec."))
        return self


class ScenarioWorkload(_Keys):
    name: Name
    kind: JobKind
    queue: str = ""
    priority: int = Field(0, ge=-(10**9), le=10**9)
    cpu: _Quantity
    memory: _Quantity
    gpus: float = Field(0, ge=0, le=16)
    node_selector: dict[Name, str] = Field(default_factory=dict)
    annotations: dict[Name, str] = Field(default_factory=dict)
    anti_affinity: Name | None = None
    spread: Name | None = None
    """Each is a node label, and is about the pods of this workload."""
    data: str = ""
    peak_hour: float | None = Field(None, ge=0, le=24)
    replicas: _Count = 1
    low: _Share = 0.2
    high: _Share = 0.7
    per_day: float = Field(0, gt=0, le=100_000)
    minutes: _Minutes = 60
    tasks: _Count = 1
    members: tuple[_Count, ...] = Field((1,), min_length=1)
    checkpoint_minutes: _Minutes | None = None

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        of_jobs = {"per_day", "minutes", "tasks", "members", "checkpoint_minutes"}
        foreign = of_jobs if self.kind.is_service else {"replicas", "low", "high"}
        if stray := sorted(foreign & self.model_fields_set):
            raise ValueError(f"{to_camel(stray[0])} does not apply to the kind {self.kind}")
        if not (self.kind.is_service or self.per_day):
            raise ValueError("perDay is missing")
        if self.gpus > 1 and not self.gpus.is_integer():
            raise ValueError(f"gpus should be a whole number or a part of one, not {self.gpus:g}")
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) should not be above high ({self.high:g})")
        return self


class Assumptions(_Keys):
    """The constants of the simulation that a scenario may change."""

    overload_percent: float = Field(80, ge=1, le=100)
    unlinked_slowdown: float = Field(1.3, ge=1, le=100)
    remote_slowdown: float = Field(1.3, ge=1, le=100)
    realtime_wait_seconds: float = Field(60, ge=0)
    gang_timeout_minutes: _Minutes = 30
    cgroup_agent: bool = True
    saved_job_minutes: float = Field(120, ge=1, le=100_000)


class Scenario(_Keys):
    """A whole scenario file."""

    seed: int = Field(1, ge=0)
    hours: int = Field(24, ge=1, le=168)
    nodes: tuple[NodeGroup, ...] = ()
    nodes_per_rack: _Count = 4
    datasets: tuple[ScenarioDataset, ...] = ()
    queues: tuple[ScenarioQueue, ...] = ()
    workloads: tuple[ScenarioWorkload, ...] = ()
    assumptions: Assumptions = Assumptions()
    settings: Annotated[dict[str, Any], AfterValidator(normalize_settings_keys)] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        _refuse_duplicates("node group", [each.name for each in self.nodes])
        _refuse_duplicates("dataset", datasets := [each.name for each in self.datasets])
        _refuse_duplicates("workload", [each.name for each in self.workloads])
        _refuse_duplicates("queue", [each.name for each in self.queues])
        for each in self.workloads:
            if each.data and each.data not in datasets:
                raise ValueError(f"workload {each.name} has data {each.data}, which is no dataset")
        return self


def read_scenario(path: Path | None, **instead: int | None) -> Scenario:
    """Read a scenario, or make an empty one. `instead` has each flag's override, or None."""
    scenario = _read(path) if path else Scenario()
    return scenario.model_copy(update={key: n for key, n in instead.items() if n is not None})


def _read(path: Path) -> Scenario:
    documents = read_documents(path)
    if len(documents) != 1 or not isinstance(documents[0], dict) or "apiVersion" in documents[0]:
        hint = "`berth simulate day --example` prints one, and --snapshot takes a saved cluster"
        raise UserError(f"{path} should hold one scenario; {hint}")
    outline = KeyLines(path)
    try:
        scenario = Scenario.model_validate(documents[0])
    except ValidationError as error:
        first = error.errors()[0]
        cause = describe_error(first, Scenario) if first["loc"] else str(first["ctx"]["error"])
        raise UserError(f"{outline.place_of(first['loc'])}: {cause}") from None
    parse_settings(scenario.settings, lambda keys: outline.place_of(["settings", *keys]))
    return scenario
