"""Forecasts the peak of the services' CPU use on every node, within each of several windows.

`Lending` records each reading, and refits every hour. A forecast is the recent load, plus the rise
that this time of day brought on earlier days, plus a margin for how far that fell short before.

All figures are parts of the node's size, and NaN where unknown.
docs/guides/lending.md has the method.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from extender.index.node_table import NodeTable
from extender.telemetry.readings import Floats

SLOT_SECONDS = 600
SLOTS_PER_DAY = 86400 // SLOT_SECONDS
SLOTS = 7 * SLOTS_PER_DAY
REFIT_SECONDS = 3600

_PERSISTENCE = 0.8
"""How much of today's departure from the pattern is expected to last."""
_SLOTS_AHEAD = 3 * REFIT_SECONDS // SLOT_SECONDS
"""How many slots a fit is good for."""
_LEAST_SAMPLES = SLOTS_PER_DAY

_Rows = NDArray[np.integer]


class PeakForecast:
    """A week of the services' load on each node, and the patterns fitted to it."""

    def __init__(self, table: NodeTable, windows: Sequence[float]) -> None:
        """`windows` are in seconds."""
        self._windows = [math.ceil(each / SLOT_SECONDS) for each in windows]
        self._peaks = table.new_column(np.nan, np.float16, SLOTS)
        """A ring of the highest reading in each slot."""
        self._rises = table.new_column(np.nan, np.float32, len(windows), _SLOTS_AHEAD)
        """What the pattern adds to the recent load, by window and by slot from `_fitted_in` on."""
        self._fitted_in = table.new_column(0, np.int64)
        self._margins = table.new_column(np.nan, np.float64, len(windows))
        self._slot = 0

    def record(self, unix_time: float, rows: _Rows, shares: Floats) -> None:
        """Take in readings of now, or of the past week."""
        slot, peaks = int(unix_time // SLOT_SECONDS), self._peaks.values
        self._advance(slot)
        if slot > self._slot - SLOTS:
            peaks[rows, slot % SLOTS] = np.fmax(peaks[rows, slot % SLOTS], shares)

    def fit(self, unix_time: float, rows: _Rows, risks: Floats) -> None:
        """Learn each row's pattern, and how far it fell short on the days gone by."""
        self._advance(int(unix_time // SLOT_SECONDS))
        peaks = np.roll(self._peaks.values[rows], -self._slot - 1, axis=1).astype(np.float32)
        recent = _middle(*(_delayed(peaks, slots) for slots in range(3)))
        # The median of three lags a slot, and has lost the short spikes that would not recur.
        smoothed = _delayed(recent, -1)
        for at, window in enumerate(self._windows):
            followed = _coming_peak(smoothed, window)
            rises = _daily_pattern(followed - _PERSISTENCE * recent)
            errors = _coming_peak(peaks, window) - rises[:, :SLOTS] - _PERSISTENCE * recent
            self._margins.values[rows, at] = _quantiles(errors, 1 - risks)
            self._rises.values[rows, at] = rises[:, SLOTS - 1 :][:, :_SLOTS_AHEAD]
        self._fitted_in.values[rows] = self._slot

    def peaks(self, pools: NDArray[np.int64]) -> Floats:
        """Return each row's forecasts. `pools` has its pool's number, or -1 for no forecast.

        A week shows a node few of its spikes, so half of its margin is its pool's mean.
        """
        margins, ahead = self._margins.values, self._slot - self._fitted_in.values
        fitted = ~np.isnan(margins[:, 0]) & (ahead < _SLOTS_AHEAD) & (pools >= 0)
        rows, peaks = np.flatnonzero(fitted), np.full(margins.shape, np.nan)
        # A longer window needs more history. Until then, the first stands in for it.
        own, rise = (
            np.where(np.isnan(margins[rows]), each[:, :1], each)
            for each in (margins[rows], self._rises.values[rows, :, ahead[rows]])
        )
        pools = pools[rows]
        shared = np.array([np.bincount(pools, each)[pools] for each in own.T]).T
        margin = (own + shared / np.bincount(pools)[pools, None]) / 2
        recent = _middle(*(self._peaks.values[rows, (self._slot - n) % SLOTS] for n in range(3)))
        peaks[rows] = rise + _PERSISTENCE * recent.astype(np.float64)[:, None] + margin
        return peaks

    def _advance(self, slot: int) -> None:
        if slot > self._slot:
            passed = np.arange(max(self._slot + 1, slot - SLOTS + 1), slot + 1)
            self._peaks.values[:, passed % SLOTS] = np.nan
            self._slot = slot


_Table = NDArray[np.floating]


def _middle(first: _Table, second: _Table, third: _Table) -> _Table:
    """Return the median of three, which ignores a short spike. If any is missing, the greatest."""
    high = np.fmax(first, second)
    middle = np.maximum(np.minimum(first, second), np.minimum(high, third))
    return np.where(np.isnan(middle), np.fmax(high, third), middle)


def _delayed(values: _Table, slots: int) -> _Table:
    delayed = np.roll(values, slots, axis=1)
    delayed[:, slice(slots) if slots >= 0 else slice(slots, None)] = np.nan
    return delayed


def _daily_pattern(values: _Table) -> _Table:
    """Return what earlier days expect of each slot, and of one day more.

    Each day halves the weight of those before it.
    """
    days = values.reshape(len(values), -1, SLOTS_PER_DAY)
    usual = np.full((len(values), days.shape[1] + 1, SLOTS_PER_DAY), np.nan, values.dtype)
    for day in range(days.shape[1]):
        old, new = usual[:, day], days[:, day]
        usual[:, day + 1] = np.where(np.isnan(old + new), np.fmax(old, new), (old + new) / 2)
    return usual.reshape(len(values), -1)


def _coming_peak(values: _Table, slots: int) -> _Table:
    """Return the highest of the `slots` values that follow each, if those are all known."""
    padded = np.pad(values[:, 1:], ((0, 0), (0, slots)), constant_values=np.nan)
    return np.asarray(np.maximum.reduce(np.moveaxis(sliding_window_view(padded, slots, 1), 2, 0)))


def _quantiles(values: _Table, levels: Floats) -> Floats:
    """Return a quantile of each row's known values, at its own level. NaN if those are few."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    places = np.minimum(np.ceil(levels * counts), counts - 1).astype(np.int64)
    found = np.sort(values, axis=1)[np.arange(len(values)), places]
    return np.where(counts >= _LEAST_SAMPLES, found, np.nan)
