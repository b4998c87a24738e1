"""The latest reading of each metric on each node, and golden signals made from those.

`Telemetry` and co-location each put their polls into a `Readings`. A golden signal is a weighted
mean of several metrics, each scaled to the range 0 to 100.

A node that a poll leaves out keeps its last reading until that is too old, but the reading is no
longer *reliable*. Any known reading can keep pods off a node; only a reliable one can evict.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.node_table import NodeTable
from extender.model.gpu_health import withdrawn_uuids
from extender.model.gpus import GpuId
from extender.model.telemetry import GoldenSignalPart, PollErrorCause

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
GpuValues = Sequence[tuple[GpuId, float]]

_GOLDEN_RANGE = 100
"""The top of a golden signal's range. Not 1, since TAS's own CRD has only whole targets."""


class Poll(NamedTuple):
    """One answer of a source, with an entry for each series. A failure has no series."""

    nodes: Sequence[str] = ()
    values: Sequence[float] = ()
    ages_seconds: Sequence[float] = ()
    error: tuple[PollErrorCause, str] | None = None
    gpus: Sequence[GpuId] = ()
    """For a metric of GPUs, the one that each series is about. A node reads as its highest."""


class Reading(NamedTuple):
    """One metric on every node, by row, with NaN where it is unknown."""

    low: Floats
    high: Floats
    """The lowest and highest value, which differ where a node has several series."""
    at: Floats
    """When the value was sampled."""
    reliable: Mask
    """The last poll had no error, and exactly one number for the node."""
    by_gpu: Mapping[int, GpuValues] = {}
    """All series of the rows for which the source has named a GPU."""

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.at)


class _Series:
    """The stored columns of one metric."""

    def __init__(self, table: NodeTable) -> None:
        self.low, self.high, self.at = (table.new_column(np.nan, np.float64) for _ in range(3))
        self.reliable = table.new_column(False, np.bool_)
        self.reported = table.new_column(False, np.bool_)
        """Whether the source has ever had a series for the node."""
        self.by_gpu = table.new_column(None, np.object_)
        self.failed = True
        self.errors: dict[PollErrorCause, str] = {}


class Readings:
    """The stored readings of all metrics."""

    def __init__(self, index: Index, golden: Mapping[str, Sequence[GoldenSignalPart]]) -> None:
        self._index, self._table = index, index.table
        self._golden = golden
        self._series: dict[str, _Series] = {}

    def __contains__(self, metric: str) -> bool:
        return metric in self._series

    def polled_for(self, metrics: Iterable[str]) -> list[str]:
        """Return the metrics to poll for these, with each golden signal replaced by its parts."""
        parts = (self._golden.get(name) or [GoldenSignalPart(name)] for name in metrics)
        return list(dict.fromkeys(part.metric for each in parts for part in each))

    def keep_only(self, metrics: Iterable[str]) -> None:
        self._series = {name: self._series[name] for name in metrics if name in self._series}

    def errors(self, metric: str) -> dict[PollErrorCause, str]:
        return self._series[metric].errors if metric in self._series else {}

    def put(self, metric: str, poll: Poll, asked_at: float) -> None:
        series = self._series[metric] = self._series.get(metric) or _Series(self._table)
        rows = self._index.node_names.rows_of(poll.nodes)
        values, ages = np.array(poll.values, np.float64), np.array(poll.ages_seconds, np.float64)
        size, here, finite = len(series.at.values), rows >= 0, np.isfinite(values)
        counts = np.bincount(rows[here], minlength=size)
        usable = here & finite & np.isfinite(ages)
        read = rows[usable]
        for column, pick, numbers in (
            (series.low, np.fmin, values),
            (series.high, np.fmax, values),
            (series.at, np.fmin, asked_at - ages.clip(0)),
        ):
            column.values[read] = np.nan
            pick.at(column.values, read, numbers[usable])
        series.by_gpu.values[read] = None
        if poll.gpus:
            series.low.values[read], counts = series.high.values[read], counts.clip(max=1)
            for row, own in _by_gpu(poll, rows, usable).items():
                series.by_gpu.values[row] = own
        series.reported.values[rows[here]], series.failed = True, poll.error is not None
        series.reliable.values[:] = False
        series.reliable.values[read] = (counts[read] == 1) & (poll.error is None)
        series.errors = dict([poll.error] if poll.error else [])
        if bad := len(np.unique(rows[here & ~finite])):
            series.errors[PollErrorCause.NOT_FINITE] = f"it is NaN or infinite for {bad} node(s)"
        if undated := len(np.unique(rows[here & ~np.isfinite(ages)])):
            words = f"the series that dates it, such as ageOf, is missing for {undated} node(s)"
            series.errors[PollErrorCause.UNDATED] = words
        if several := np.count_nonzero(counts > 1):
            advice = "aggregate them in a signal"
            series.errors[PollErrorCause.DUPLICATES] = (
                f"{several} node(s) have duplicate series; {advice}"
            )

    def as_poll(self, metric: str, now: float) -> Poll:
        """Return a poll that would give the same readings, for a snapshot."""
        series = self._series[metric]
        low, high, at, _, by_gpu = reading = self.of(metric, -np.inf)
        found = [
            (row, gpu, float(value))
            for row in np.flatnonzero(reading.known).tolist()
            for gpu, value in by_gpu.get(row)
            or [(GpuId(), each) for each in sorted({low[row], high[row]})]
        ]
        rows = np.array([row for row, _, _ in found], np.int32)
        return Poll(
            self._index.node_names.names_of(rows),
            [value for _, _, value in found],
            (now - at[rows]).tolist(),
            next(iter(series.errors.items()), None) if series.failed else None,
            [gpu for _, gpu, _ in found] if by_gpu else (),
        )

    def of(self, metric: str, oldest: float) -> Reading:
        """Return a metric's reading. What was sampled at or before `oldest` is unknown."""
        if metric in self._golden:
            return _blend([(part, self.of(part.metric, oldest)) for part in self._golden[metric]])
        series = self._series.get(metric) or _Series(self._table)
        fresh = series.at.values > oldest
        low, high, at = (
            np.where(fresh, column.values, np.nan)
            for column in (series.low, series.high, series.at)
        )
        named = np.flatnonzero(series.by_gpu.values).tolist()
        by_gpu = {row: series.by_gpu.values[row] for row in named if fresh[row]}
        return Reading(low, high, at, series.reliable.values & fresh, by_gpu)

    def of_offered_gpus(self, metric: str, oldest: float) -> Reading:
        """Return a metric's reading without the GPUs that kubelet is known to have withdrawn."""
        reading, by_gpu = self.of(metric, oldest), {}
        for row, values in reading.by_gpu.items():
            if node := self._table.nodes[row]:
                withdrawn = withdrawn_uuids(node)
                kept = [
                    (node.identify(gpu), value)
                    for gpu, value in values
                    if gpu.uuid not in withdrawn
                ]
                by_gpu[row] = kept
                reading.low[row] = reading.high[row] = max((v for _, v in kept), default=np.nan)
                if not kept:
                    reading.at[row], reading.reliable[row] = np.nan, False
        return reading._replace(by_gpu=by_gpu)

    def lost(self, metrics: Iterable[str], oldest: float) -> Mask:
        """Mark the rows that lack a reading through a failure, and not for want of an exporter."""
        lost = np.zeros(len(self._table.open), np.bool_)
        for metric in self.polled_for(metrics):
            series = self._series.get(metric) or _Series(self._table)
            lost |= ~(series.at.values > oldest) & (series.reported.values | series.failed)
        return lost

    def count_stale(self, metric: str, oldest: float) -> int:
        """Count the nodes for which the source still gives a sample that is too old."""
        series = self._series.get(metric)
        return int((series.reliable.values & (series.at.values <= oldest)).sum()) if series else 0


def _by_gpu(poll: Poll, rows: NDArray[np.int32], usable: Mask) -> dict[int, GpuValues]:
    """Return the usable series of the rows for which some series names a GPU."""
    named = rows[usable & np.array([gpu.is_known for gpu in poll.gpus])]
    found: dict[int, list[tuple[GpuId, float]]] = {}
    for at in np.flatnonzero(usable & np.isin(rows, named)).tolist():
        found.setdefault(int(rows[at]), []).append((poll.gpus[at], poll.values[at]))
    return dict(found)


def _blend(parts: list[tuple[GoldenSignalPart, Reading]]) -> Reading:
    """Return the weighted mean of the scaled parts. It is as old as the oldest of them."""
    weights = [part.weight for part, _ in parts]
    low, high = np.average([_normalised(*each) for each in parts], axis=0, weights=weights)
    at = np.min([reading.at for _, reading in parts], axis=0)
    # Rounding keeps a sum of thirds from passing a target that it only meets.
    low, high = (np.round(each * _GOLDEN_RANGE, 6) for each in (low, high))
    return Reading(low, high, at, np.all([reading.reliable for _, reading in parts], axis=0))


def _normalised(part: GoldenSignalPart, reading: Reading) -> Floats:
    """Scale a reading's low and high values to the range 0 to 1. A range of no width gives 0."""
    ends = np.array([reading.low, reading.high])
    extremes = (pick.reduce(ends.ravel(), initial=np.nan) for pick in (np.fmin, np.fmax))
    least, most = part.bounds or extremes
    # In halves, so that no difference of finite numbers overflows.
    halves, least, most = ends.clip(least, most) / 2, least / 2, most / 2
    shares: Floats = (most - halves[::-1] if part.inverted else halves - least) / (
        most - least or 1
    )
    return shares
