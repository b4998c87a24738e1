"""CPU-hours lent by the forecast, beside the best fixed margin at the same rate of overload."""

from bisect import bisect
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from app.settings.colocation import ColocationSettings, CpuLimits, NodePool
from app.simulate.load_series import LoadSeries
from app.simulate.synthetic_load import (
    KNOWN_DAYS,
    STEP_SECONDS,
    STEPS_PER_DAY,
    LoadVariation,
    service_load,
)
from extender.colocation.forecast import REFIT_SECONDS, PeakForecast
from extender.colocation.node_status import has_moved
from extender.index.node_table import NodeTable
from extender.telemetry.readings import Floats

MIN_LENDING_RATIO = 1.2
TUNING_SEED = 1
"""The method and its defaults were chosen on this load, and on no other."""

_CORES = 64
_FIRST_JUDGED = KNOWN_DAYS * STEPS_PER_DAY
_SETTINGS, _POOL = ColocationSettings(), NodePool.model_validate({"nodeSelector": {}})
_LINES = np.linspace(0, 1, 10_001)


class LendingCase(NamedTuple):
    nodes: int = 1000
    seed: int = 2026
    variation: LoadVariation = LoadVariation()
    risk: float = _POOL.risk
    window_seconds: float = _SETTINGS.window_seconds
    limits: CpuLimits = _POOL.cpu
    per_node: bool = False
    """Each node has a fixed margin of its own, from its first week."""
    series: LoadSeries | None = None
    """Measured load, in place of the synthetic. What follows its first week is judged."""
    services: int = 1
    """A node's load is the mean of so many of those series."""

    def load(self) -> Floats:
        if self.series is None:
            return service_load(self.seed, self.nodes, self.variation)
        self.series.require((KNOWN_DAYS + 1) * 86400, "a week of history and a day to judge")
        shares = self.series.shares.clip(max=1)
        nodes = np.array_split(shares, max(len(shares) // self.services, 1))
        return np.array([each.mean(axis=0) for each in nodes])


VARIATIONS = {
    "A margin for each node": LendingCase(per_node=True),
    "Tides and noise alone": LendingCase(variation=LoadVariation(spikes=False, shift=False)),
    "With spikes alone": LendingCase(variation=LoadVariation(shift=False)),
    "With the shift alone": LendingCase(variation=LoadVariation(spikes=False)),
    "Risk 0.01": LendingCase(risk=0.01),
    "Risk 0.05": LendingCase(risk=0.05),
    "Window of 2 h": LendingCase(window_seconds=7200),
    "Window of 1 h": LendingCase(window_seconds=3600),
    "Window of 10 min": LendingCase(window_seconds=600),
    "Lend to 75%, evict at 80%": LendingCase(
        limits=CpuLimits.model_validate({"lendPercent": 75, "evictPercent": 80})
    ),
}


SERIES_VARIATIONS = {
    "A margin for each node": LendingCase(per_node=True),
    "Six services to a node": LendingCase(services=6),
    "Both of those": LendingCase(per_node=True, services=6),
    "Window of 1 h": LendingCase(window_seconds=3600),
    "Window of 10 min": LendingCase(window_seconds=600),
}


class LendingOutcome(NamedTuple):
    overload: float
    """The share of all moments at which a node lent more than the coming window left."""
    hours: float
    fixed_hours: float
    writes_per_hour: float

    @property
    def ratio(self) -> float:
        return self.hours / self.fixed_hours if self.fixed_hours else 1


def compare(case: LendingCase) -> LendingOutcome:
    """Compare lending by forecast with the best fixed margin.

    All that is lent is taken to be used at once, and for the whole window.

    The fixed margin is chosen with hindsight, on the very load that it is judged on. It is rounded
    in its favour, and pays nothing for writing seldom.
    """
    load = case.load()
    window, evict = round(case.window_seconds / STEP_SECONDS), case.limits.evict_percent / 100
    peaks = sliding_window_view(load[:, 1:], window, axis=1).max(axis=2)
    left = evict - peaks[:, _FIRST_JUDGED:]
    steps = range(_FIRST_JUDGED, _FIRST_JUDGED + left.shape[1])

    def judge(lent: Floats) -> tuple[float, float]:
        overloads = np.count_nonzero(lent > left.clip(0))
        return overloads / lent.size, float(lent.mean()) * _CORES * 24 * 7

    lent, writes = _lend_by_forecast(case, load, steps)
    overload, hours = judge(lent)
    current, known = load[:, steps.start : steps.stop], slice(_FIRST_JUDGED - window)
    if case.per_node:
        current = current + np.quantile(peaks[:, known] - load[:, known], 1 - case.risk, 1)[:, None]
    line = bisect(_LINES, overload, key=lambda line: judge((line - current).clip(0))[0])
    fixed_hours = judge((_LINES[min(line, len(_LINES) - 1)] - current).clip(0))[1]
    return LendingOutcome(overload, hours, fixed_hours, writes / lent.size * 3600 / STEP_SECONDS)


def _lend_by_forecast(case: LendingCase, load: Floats, steps: range) -> tuple[Floats, int]:
    """Return what is lent, and the number of writes.

    A node lends the lesser of what is wanted and what its status says.
    """
    table = NodeTable()
    rows = np.array([table.take_row() for _ in load])
    forecast, risks = PeakForecast(table, [case.window_seconds]), np.full(len(rows), case.risk)
    pools = np.zeros(len(table.open), np.int64)
    lend, evict = (case.limits.lend_percent / 100, case.limits.evict_percent / 100)
    lent, writes = np.zeros((len(rows), len(steps))), 0
    published, rises_at = np.zeros((2, len(rows)))
    for step in range(steps.stop):
        now = step * STEP_SECONDS
        forecast.record(now, rows, load[:, step])
        if step < steps.start:
            continue
        if now % REFIT_SECONDS == 0:
            forecast.fit(now, rows, risks)
        wanted = np.fmin(lend - load[:, step], evict - forecast.peaks(pools)[rows, 0]).clip(0)
        moved = has_moved(published, wanted, rises_at <= now)
        published[moved], rises_at[moved] = wanted[moved], now + _SETTINGS.cooldown_seconds
        lent[:, step - steps.start] = np.minimum(published, wanted)
        writes += int(moved.sum())
    return lent, writes
