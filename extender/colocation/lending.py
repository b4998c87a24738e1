"""What each node lends to batch pods, and which nodes are under pressure.

The engine calls `put_usage` with each poll, and `evaluate` once `due_at` has come. That writes the
amounts into `NodeTable.load`, and a verdict for batch pods into the table's policy columns.

A node in a pool lends what its services leave below the `lend` threshold, and less if the forecast
expects them to rise. A node lends nothing without a current reading. Once above `evict`, it lends
nothing until it has been back at or below `lend` for the cool-down.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender.colocation.forecast import PeakForecast
from extender.colocation.node_pods import NodePods
from extender.colocation.node_usage import RESOURCES, NodeUsage, UsagePoll, adds_up, is_possible
from extender.index.cluster import Index
from extender.index.columns import Column, PolicyColumns
from extender.index.node_load import UNBOUNDED
from extender.model.colocation import (
    LENDING_KEY,
    ColocationConfig,
    LendingFigures,
    LendingReason,
    LendingStatus,
)
from extender.model.node import Node
from extender.model.refusal import Refusal
from extender.model.telemetry import Operator, Threshold
from extender.telemetry.readings import Floats, Mask, Reading
from extender.telemetry.thresholds import ThresholdState

NO_POOL = -1

_ROWS_PER_FIT = 32


class Lending:
    """The lending state of every node. Columns with two values to a row have CPU, then memory."""

    def __init__(self, index: Index, config: ColocationConfig) -> None:
        self.config, table = config, index.table
        self.node_pods = NodePods(index)
        self.node_usage = NodeUsage(index, self.node_pods, config)
        self.pool = table.new_column(NO_POOL, np.int64)
        self.reason = table.new_column(LendingReason.NONE, np.uint8)
        self.peak = table.new_column(np.nan, np.float64, 2)
        """The forecast peak of the service load. A part of the node's size, as are the next three.
        """
        self.lend, self.evict, self._hot = (table.new_column(0, np.float64, 2) for _ in range(3))
        self.under_pressure = table.new_column(False, np.bool_, 2)
        """Use has been above `evict` for long enough, on readings that are fit to evict on."""
        self.missing_metrics = table.new_column(False, np.bool_)
        """The nodes that lend nothing because their readings are lost."""
        self.due_at = 0.0
        self._index, self._table = index, table
        self._reserved = table.new_column(0, np.int64, 2)
        self._verdicts = table.new_column(0, np.uint8)
        predicts = any(pool.risk for pool in config.pools)
        self.forecasts = [PeakForecast(table, config.window_seconds) for _ in RESOURCES if predicts]
        # These rules read a level that is 0 at `lend`, and 1 at `evict`.
        closing = Threshold("", Operator.GREATER, 1, 0, clear_seconds=config.cooldown_seconds)
        pressing = Threshold("", Operator.GREATER, 1, hold_seconds=config.pressure_seconds)
        self._closed = ThresholdState(table, closing, strict=False)
        self._pressure = [ThresholdState(table, pressing, strict=True) for _ in RESOURCES]
        table.policy_columns[LENDING_KEY] = PolicyColumns(self._verdicts)
        index.listeners.append(self.node_pods.count)

    def put_node(self, node: Node) -> None:
        """Put a node in the first pool that selects it, and note its size."""
        row, pools = self._index.node_infos[node.name].row, self.config.pools
        fitting = (
            n for n, pool in enumerate(pools) if pool.selector.items() <= node.labels.items()
        )
        number, before = next(fitting, NO_POOL), self.pool.values[row]
        self.node_usage.size.values[row] = size = np.minimum(node.size, UNBOUNDED)
        offered = [node.allocatable.get(name, 0) for name in RESOURCES]
        self._reserved.values[row] = (size - np.minimum(offered, size)).clip(0)
        if number == before:
            return
        self.pool.values[row], self.due_at = number, 0
        if number != NO_POOL:
            limits = np.array(pools[number].thresholds).T
            self.lend.values[row], self.evict.values[row], self._hot.values[row] = limits
        if before == NO_POOL:
            self._verdicts.values[row] = Refusal.NO_USAGE
            self.reason.values[row] = LendingReason.UNMEASURED
            # The node's annotation carries the cool-down across a restart.
            self._closed.assume(row, violated=node.lending_reason is LendingReason.PRESSURE)

    def put_usage(self, usage_poll: UsagePoll, asked_at: float, unix_time: float) -> None:
        """Take in a poll, and add it to the forecasts' history."""
        node_usage, config = self.node_usage, self.config
        node_usage.put(usage_poll, asked_at, self.pool.values != NO_POOL)
        # A node with no current reading is taken to have one of the greatest age allowed.
        sampled_at = np.fmax(node_usage.at.values, asked_at - config.max_age_seconds)
        self.node_pods.settle(sampled_at - asked_at + unix_time - config.settle_seconds)
        rows = np.flatnonzero(node_usage.reliable.values)
        for at in range(len(self.forecasts)):
            total, service = node_usage.total.values[rows, at], node_usage.service.values[rows, at]
            self.record_history(at, unix_time, rows, total, total - service)
        self.due_at = 0

    def record_history(
        self, at: int, unix_time: float, rows: NDArray[np.integer], total: Floats, batch: Floats
    ) -> None:
        """Add samples to one resource's history. `at` is 0 for CPU and 1 for memory."""
        size = self.node_usage.size.values[rows, at]
        plausible = is_possible(total, size, at) & adds_up(total, batch, size)
        service = np.maximum(total - batch, self._reserved.values[rows, at])
        self.forecasts[at].record(unix_time, rows[plausible], service[plausible] / size[plausible])

    def refit(self, unix_time: float) -> Iterator[None]:
        """Fit the forecasts afresh, yielding every few milliseconds for the caller to pause."""
        for start in range(0, len(self.pool.values) if self.forecasts else 0, _ROWS_PER_FIT):
            rows = np.arange(start, min(start + _ROWS_PER_FIT, len(self.pool.values)))
            risks = self._risks()[rows]
            for forecast in self.forecasts if risks.any() else ():
                forecast.fit(unix_time, rows[risks > 0], risks[risks > 0])
                yield

    def evaluate(self, now: float) -> NDArray[np.intp]:
        """Recompute what each node lends. Return the rows that batch pods may no longer use."""
        node_usage, oldest = self.node_usage, now - self.config.max_age_seconds
        pooled = self.pool.values != NO_POOL
        known = pooled & (node_usage.at.values > oldest) & node_usage.size.values.all(axis=1)
        self.due_at = (
            node_usage.at.values[known].min(initial=math.inf) + self.config.max_age_seconds
        )
        self.missing_metrics.values[:] = pooled & node_usage.lost(oldest)
        closed = self._evaluate_pressure(known)
        self._evaluate_load(known, closed)
        predicted = ~np.isnan(self.peak.values).any(axis=1)
        reason = self.reason.values
        reason.fill(LendingReason.NONE)
        reason[pooled] = LendingReason.UNMEASURED
        reason[known] = LendingReason.FIXED_MARGIN
        reason[known & predicted] = LendingReason.FORECAST
        reason[closed] = LendingReason.PRESSURE
        verdicts = self._verdicts_by_reason()
        changed = verdicts != self._verdicts.values
        self._verdicts.values[:] = verdicts
        return np.flatnonzero(changed & (verdicts != 0))

    def status(self, row: int) -> LendingStatus | None:
        """Return what a node lends and why, or None if it is in no pool."""
        if not (reason := LendingReason(self.reason.values[row])):
            return None
        load = self._table.load
        peaks = self.peak.values[row] * load.size.values[row]
        columns = (load.service, load.arriving, load.lendable, load.borrowed)
        services, *others = (each.values[row].tolist() for each in columns)
        used = [round(each) for each in self.node_usage.total.values[row]]
        forecast = [None if math.isnan(each) else round(each) for each in peaks]
        figures = tuple(map(LendingFigures, used, services, forecast, *others))
        return LendingStatus(reason, figures if load.size.values[row].any() else ())

    def results(self) -> dict[str, Column[Any]]:
        """Return the columns that rules, scores and `status` read, by their names in a snapshot."""
        load = self._table.load
        return {
            "footing": self.reason,
            "size": load.size,
            "used": self.node_usage.total,
            "services": load.service,
            "overuse": load.overuse,
            "peak": self.peak,
            "lendable": load.lendable,
            "hot": load.hot,
            "settledBy": self.node_pods.settled_by,
        }

    def freeze(self) -> None:
        """Go by `results` as a snapshot has set them, and never be due again."""
        self._verdicts.values[:] = self._verdicts_by_reason()
        self.node_pods.settle(self.node_pods.settled_by.values)
        self.due_at = math.inf
        self._table.touch(self._index.node_names.all_rows)

    def _verdicts_by_reason(self) -> NDArray[np.uint8]:
        reason, verdicts = self.reason.values, np.zeros_like(self._verdicts.values)
        verdicts[reason == LendingReason.UNMEASURED] = Refusal.NO_USAGE
        verdicts[reason == LendingReason.PRESSURE] = Refusal.UNDER_PRESSURE
        return verdicts

    def _risks(self) -> Floats:
        """Return the risk of each row's pool, or 0 for a node that has no forecast."""
        by_pool = np.array([*(pool.risk or 0 for pool in self.config.pools), 0], np.float64)
        return by_pool[self.pool.values]

    def _evaluate_pressure(self, known: Mask) -> Mask:
        """Update `under_pressure`, and mark the rows that are above `evict` or cooling down."""
        node_usage, lend = self.node_usage, self.lend.values[known]
        levels = np.full(node_usage.total.values.shape, np.nan)
        shares = node_usage.total.values[known] / node_usage.size.values[known]
        levels[known] = np.round((shares - lend) / (self.evict.values[known] - lend), 9)
        at = np.where(known, node_usage.at.values, np.nan)
        reliable = node_usage.reliable.values & known
        for each, (threshold, own) in enumerate(zip(self._pressure, levels.T, strict=True)):
            threshold.update(Reading(own, own, at, reliable), keep_inherited=False)
            self.under_pressure.values[:, each] = threshold.confirmed
        if node_usage.includes_cache:
            self.under_pressure.values[:, 1] = False
        worst = levels.max(axis=1)
        self._closed.update(Reading(worst, worst, at, reliable), keep_inherited=False)
        return self._closed.violated

    def _evaluate_load(self, known: Mask, closed: Mask) -> None:
        """Write the service load and the amounts to lend into the node table."""
        node_usage, load, measured = self.node_usage, self._table.load, known[:, None]
        touched = np.flatnonzero(known | load.size.values.any(axis=1) | (self._verdicts.values > 0))
        size = load.size.values = node_usage.size.values * measured
        used = np.fmax(node_usage.service.values, self._reserved.values)
        service = np.where(measured, used / size.clip(1), np.nan)
        pools = np.where(self._risks() > 0, self.pool.values, NO_POOL)
        for at, forecast in enumerate(self.forecasts):
            self.peak.values[:, at] = np.where(known, forecast.peaks(pools), np.nan)
        shares = lendable(service, self.peak.values, self.lend.values, self.evict.values)
        amounts = np.rint(np.where(measured & ~closed[:, None], shares, 0) * size).astype(np.int64)
        amounts[:, 0] = (amounts[:, 0] - self.node_pods.exclusive_cpu.values).clip(0)
        load.lendable.values = np.where(measured, amounts, UNBOUNDED)
        load.service.values = (used * measured).astype(np.int64)
        load.overuse.values = (node_usage.overuse.values * measured).astype(np.int64)
        # A batch pod without a series passes for a service, and yet must keep none away.
        hot = self._hot.values * size + node_usage.unmeasured.values
        load.hot.values = np.where(measured, hot.astype(np.int64), UNBOUNDED)
        self._table.touch(touched)


def lendable(service: Floats, peak: Floats, lend: Floats | float, evict: Floats | float) -> Floats:
    """Return the part of a node to lend: what is left below `lend` now, and `evict` at the peak."""
    return np.asarray(np.fmin(lend - service, evict - peak).clip(0))
