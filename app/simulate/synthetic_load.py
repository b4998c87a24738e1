"""Made-up service load, as shares of a node: daily cycles, noise, spikes and a shifting peak."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

STEP_SECONDS = 120
STEPS_PER_DAY = 86400 // STEP_SECONDS
KNOWN_DAYS, JUDGED_DAYS = 7, 7

_Floats = NDArray[np.float64]
_SHIFT_DAY = KNOWN_DAYS + 2
_NOISE_SECONDS = 1200


class LoadVariation(NamedTuple):
    """Which irregular parts the load has."""

    spikes: bool = True
    shift: bool = True


def service_load(seed: int, nodes: int, variation: LoadVariation = LoadVariation()) -> _Floats:  # noqa: B008
    """Return a row for each node and a column for each step."""
    cycles, noises, spikes = np.random.default_rng(seed).spawn(3)
    days = np.arange((KNOWN_DAYS + JUDGED_DAYS) * STEPS_PER_DAY) / STEPS_PER_DAY
    load = _daily_cycles(cycles, nodes, days, shift=variation.shift) * noise(
        noises, nodes, len(days)
    )
    if variation.spikes:
        load += random_spikes(spikes, nodes, len(days))
    return load.clip(0.01, 1)


def _daily_cycles(rng: np.random.Generator, nodes: int, days: _Floats, *, shift: bool) -> _Floats:
    """Return each node's smooth load.

    A quarter of the nodes are nearly flat, a third peak twice, and half have quiet weekends.
    """

    def each(low: float, high: float) -> _Floats:
        return rng.uniform(low, high, (nodes, 1))

    moved = each(1, 3) * np.sign(each(-1, 1)) * (days >= _SHIFT_DAY) * shift
    hours = days * 24 - moved - rng.normal(15, 3, (nodes, 1))
    shape = bump(hours, each(2, 5)) + (each(0, 3) < 1) * 0.6 * bump(hours + 7, each(1, 2))
    height = np.where(each(0, 4) < 1, each(0, 0.05), each(0.2, 0.5))
    midnights = np.arange(KNOWN_DAYS + JUDGED_DAYS + 1)
    by_day = rng.normal(1, 0.07, (nodes, len(midnights)))
    by_day *= np.where((each(0, 2) < 1) & (midnights % 7 >= 5), 0.7, 1)
    scale = np.array([np.interp(days - 0.5, midnights, own) for own in by_day])
    return np.asarray(each(0.05, 0.2) + height * scale * shape / shape.max(axis=1, keepdims=True))


def bump(hours: _Floats, width: _Floats) -> _Floats:
    return np.asarray(np.exp(-0.5 * (((hours + 12) % 24 - 12) / width) ** 2))


def noise(rng: np.random.Generator, nodes: int, steps: int) -> _Floats:
    """Return a factor that wanders by 3 to 10%, and jitters by 2% from step to step."""
    memory = np.exp(-STEP_SECONDS / _NOISE_SECONDS)
    wander = rng.normal(0, np.sqrt(1 - memory**2), (steps, nodes))
    for step in range(1, steps):
        wander[step] += memory * wander[step - 1]
    jitter = rng.normal(0, 0.02, (nodes, steps))
    return np.asarray(1 + wander.T * rng.uniform(0.03, 0.1, (nodes, 1)) + jitter)


def random_spikes(rng: np.random.Generator, nodes: int, steps: int) -> _Floats:
    """Return spikes at any hour, each 10 to 25% of the node for 4 to 30 minutes."""
    spikes = np.zeros((nodes, steps))
    for own, per_day in zip(spikes, rng.exponential(0.5, nodes), strict=True):
        for start in rng.integers(steps, size=rng.poisson(per_day * steps / STEPS_PER_DAY)):
            own[start : start + rng.integers(2, 16)] += rng.uniform(0.1, 0.25)
    return spikes
