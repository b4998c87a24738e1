"""Read measured CPU load from a CSV file: the column `seconds`, and each service's percentages."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.errors import UserError
from app.simulate.csv_tables import CsvRow, decimal_mark, read_header, read_rows
from app.simulate.synthetic_load import STEP_SECONDS

_TIME = "seconds"
_TWICE = "appears twice; give each time one row, and each service a column"
_MAX_GAP_SECONDS = 6 * 3600
_MAX_PERCENT = 1000
"""A pod may use more than it requests, but a larger number is in another unit."""


class LoadSeries(NamedTuple):
    """The series of one file, in steps of `synthetic_load.STEP_SECONDS`."""

    path: Path
    names: list[str]
    shares: NDArray[np.float64]
    """A row for each series, in which 1 stands for 100%."""

    def require(self, seconds: float, purpose: str) -> None:
        """Raise unless the series are so long."""
        if (length := self.shares.shape[1] * STEP_SECONDS) < seconds:
            hours = f"{length / 3600:.4g} h of load, but {purpose} needs {seconds / 3600:.4g} h"
            raise UserError(f"{self.path} has {hours}")


def read_series(path: Path) -> LoadSeries:
    """Read the series. A value holds until the next, and so also across an empty cell."""
    names = [name for name in read_header(path, [_TIME]) if name.casefold() not in ("", _TIME)]
    if not names:
        raise UserError(f"{path} has only the column {_TIME}; add one of CPU % for each service")
    rows = read_rows(path, [_TIME], names)
    mark = decimal_mark(rows, [_TIME, *names])
    rows.sort(key=lambda row: row.seconds(_TIME, mark))
    times = np.array([row.seconds(_TIME, mark) for row in rows])
    gaps = np.diff(times)
    if not len(gaps):
        raise UserError(f"{path} has one row; a series needs more")
    for row, gap in zip(rows[1:], gaps, strict=True):
        if not 0 < gap <= _MAX_GAP_SECONDS:
            cause = f"is {gap / 3600:.4g} h after the row before" if gap else _TWICE
            raise row.error(f"the time {row.cells[_TIME]} {cause}")
    steps = np.arange(times[0], times[-1] + np.median(gaps), STEP_SECONDS)
    shares = []
    for name in names:
        percents = np.array([_percent(row, name) for row in rows])
        if not (known := ~np.isnan(percents)).any():
            raise UserError(f"{path}: the column {name} is empty")
        if (gap := np.diff([times[0], *times[known], times[-1]]).max()) > _MAX_GAP_SECONDS:
            raise UserError(f"{path}: the column {name} has no value for {gap / 3600:.4g} h")
        last = np.searchsorted(times[known], steps, side="right") - 1
        shares.append(percents[known][last.clip(0)] / 100)
    if np.max(shares) <= 0.01:
        raise UserError(f"{path} has no value above 1; write percentages, such as 35 for 0.35")
    return LoadSeries(path, names, np.array(shares))


def _percent(row: CsvRow, name: str) -> float:
    text = row.cells[name]
    try:
        percent = float(text.removesuffix("%").replace(",", ".") or math.nan)
    except ValueError:
        percent = -1
    if percent < 0 or percent > _MAX_PERCENT:
        raise row.error(f"{name} is {text[:40]!r}; write a percentage, from 0 to {_MAX_PERCENT}")
    return percent
