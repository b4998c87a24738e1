"""A day's nodes and jobs, fixed beforehand so that every scheduler meets the same."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from app.simulate import synthetic_load
from app.simulate.day.scenario import JobKind
from app.simulate.load_series import LoadSeries
from extender.model.gang import GroupSpec, Membership
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.queue import Queue
from extender.model.volumes import StorageObject

STEP_SECONDS = 60
"""How often use is measured."""
DAY_SECONDS = 86400
PAST_SECONDS = 7 * DAY_SECONDS
STEADY = 0
"""The load curve of every pod that is not a service's."""

_JOB_USE = 0.9
_PEAK_WIDTH_HOURS = 3.5
_SPREAD = 0.6
"""The standard deviation of the logarithm of run times."""

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class SimulatedJob:
    """A job, or one replica of a service. It makes progress only while all of its pods run."""

    name: str
    workload: str
    kind: JobKind
    pods: tuple[Pod, ...]
    """The pods' templates. One that has a node is running when the day begins."""
    arrives: int = 0
    seconds: float = math.inf
    """How long its work takes at full speed."""
    leaves: float = math.inf
    """When a replica is scaled away."""
    checkpoint_seconds: float = math.inf
    load_curve: int = STEADY

    @property
    def queue(self) -> str:
        return self.pods[0].traits.queue


@dataclass
class Script:
    """The nodes, Queues, jobs, storage and load curves of one day."""

    seed: int
    seconds: int
    nodes: list[Node] = field(default_factory=list)
    queues: dict[str, Queue] = field(default_factory=dict)
    jobs: list[SimulatedJob] = field(default_factory=list)
    storage: list[StorageObject] = field(default_factory=list)
    namespaces: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each one's labels."""
    notes: list[str] = field(default_factory=list)
    """What a reader of the results should know about the input."""
    series: LoadSeries | None = None
    """Measured load, in place of the made-up curves. The day is the end of it."""
    _drawn: list[str] = field(default_factory=list, init=False)
    load_curves: list[Floats] = field(init=False)
    """The share of its requested CPU that a pod uses, from a week before the day on."""

    def __post_init__(self) -> None:
        self.load_curves = [np.full(load_step(self.seconds) + 1, _JOB_USE)]

    @property
    def past_seconds(self) -> int:
        """How much of the load before the day is known."""
        length = (
            self.series.shares.shape[1] * synthetic_load.STEP_SECONDS if self.series else math.inf
        )
        return int(min(length - self.seconds, PAST_SECONDS))

    def rng(self, *names: str) -> np.random.Generator:
        """Return a generator for these names alone, so that one change moves nothing else."""
        return np.random.default_rng([self.seed, *(zlib.crc32(each.encode()) for each in names)])

    def add_load_curve(self, name: str, peak_hour: float | None, low: float, high: float) -> int:
        """Add a service's load, and return the curve's number."""
        rng, steps = self.rng("tide", name), len(self.load_curves[STEADY])
        if self.series:
            levels = self._series_for(name, self.series, rng)
            levels = np.pad(levels, (steps, 1), mode="edge")[-steps:]
        else:
            times = np.arange(steps) * synthetic_load.STEP_SECONDS
            levels = low + (high - low) * daily_peak(times, peak_hour)
            levels *= synthetic_load.noise(rng, 1, steps)[0]
            levels = (levels + synthetic_load.random_spikes(rng, 1, steps)[0]).clip(0.01, 1)
        self.load_curves.append(levels)
        return len(self.load_curves) - 1

    def _series_for(self, name: str, series: LoadSeries, rng: np.random.Generator) -> Floats:
        """Return the column of a service's name, or else draw one that is unused, if any is."""
        left = [each for each in series.names if each not in self._drawn] or series.names
        named = [each for each in series.names if each.casefold() == name.casefold()]
        self._drawn.append(column := named[0] if named else left[rng.integers(len(left))])
        levels = np.asarray(series.shares[series.names.index(column)])
        day = levels[-self.seconds // synthetic_load.STEP_SECONDS :]
        how = "follows" if named else f"has no column of its name, so with seed {self.seed} it drew"
        self.notes.append(
            f"{name or 'The saved load'} {how} {column} of {series.path.name}:"
            f" {day.mean():.0%} on average in the day, and {day.max():.0%} at most."
        )
        return levels


def load_step(seconds: float) -> int:
    return int(seconds + PAST_SECONDS) // synthetic_load.STEP_SECONDS


def daily_peak(seconds: NDArray[np.number], peak_hour: float | None) -> Floats:
    """Return a curve from nearly 0 to 1 at the peak hour, or all 1 if there is none."""
    if peak_hour is None:
        return np.ones(len(seconds))
    return synthetic_load.bump(
        np.asarray(seconds, np.float64) / 3600 - peak_hour, np.array(_PEAK_WIDTH_HOURS)
    )


def arrivals(
    rng: np.random.Generator, seconds: int, per_day: float, peak_hour: float | None = None
) -> list[int]:
    """Draw arrival times from a Poisson process whose peak rate is about four times its lowest."""
    rates = 1 + 3 * daily_peak(np.arange(0, DAY_SECONDS, 60), peak_hour)
    counts = rng.poisson(np.resize(rates / rates.sum() * per_day, seconds // 60))
    minutes = np.repeat(np.arange(len(counts)), counts)
    return sorted((minutes * 60 + rng.integers(60, size=len(minutes))).tolist())


def run_time(rng: np.random.Generator, mean_minutes: float) -> float:
    return max(mean_minutes * 60 * rng.lognormal(-(_SPREAD**2) / 2, _SPREAD), 1)


def as_job(name: str, pods: Sequence[Pod]) -> tuple[Pod, ...]:
    """Make these the pods of a job of their own, and a gang if there are several."""
    gang, own = (GroupSpec(name, len(pods)),), []
    for pod in pods:
        near = pod.gang.topology_requests if pod.gang else ()
        membership = Membership(f"job/{name}", gang, near) if len(pods) > 1 else None
        own.append(replace(pod, gang=membership, traits=replace(pod.traits, owner=name)))
    return tuple(own)
