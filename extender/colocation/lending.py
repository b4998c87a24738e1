"""What each node lends to batch pods, and which nodes are under pressure.

The engine calls `put_usage` with each poll, and `evaluate` once `due_at` has come. That writes the
amounts into `NodeTable.load`, and a verdict for batch pods into the table's policy columns.

A node in a pool lends what its services leave below the `lend` threshold. Without the agent, only
eviction takes CPU back, so it lends less if the services are forecast to rise while a pod runs. A
node lends nothing without a current reading, under pressure, or in the cool-down after that.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender.colocation.forecast import PeakForecast
from extender.colocation.node_pods import NodePods
from extender.colocation.node_usage import RESOURCES, NodeUsage, UsagePoll, adds_up, is_possible
from extender.colocation.pressure_detector import PressureDetector
from extender.colocation.thresholds import NodeThresholds
from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.index.columns import Column, PolicyColumns
from extender.index.node_load import UNBOUNDED
from extender.model.colocation import (
    FORECAST_WINDOWS,
    LENDING_KEY,
    ColocationConfig,
    LendingFigures,
    LendingReason,
    LendingStatus,
)
from extender.model.node import Node
from extender.model.pod import PodShape
from extender.model.refusal import Refusal
from extender.telemetry.readings import Floats, Mask
from extender.telemetry.recent_pods import is_recent

NO_POOL = -1

_ROWS_PER_FIT = 16
_LEAST_INTERVAL_SECONDS = 1


class Lending:
    """The lending state of every node. Columns with two values to a row have CPU, then memory."""

    def __init__(self, index: Index, config: ColocationConfig) -> None:
        self.config, table = config, index.table
        self.node_pods = NodePods(index)
        self.node_usage = NodeUsage(index, self.node_pods, config)
        self.pool = table.new_column(NO_POOL, np.int64)
        self.reason = table.new_column(LendingReason.NONE, np.uint8)
        self.peak = table.new_column(np.nan, np.float64, 2)
        """The services' forecast peak in the default window, as a part of the node, or NaN."""
        self.thresholds = NodeThresholds(table, self.node_pods, config.max_age_seconds)
        self.pressure = PressureDetector(
            table, self.node_usage, self.node_pods, self.thresholds, config
        )
        self.missing_metrics = table.new_column(False, np.bool_)
        """The nodes that lend nothing because their readings are lost."""
        self.due_at = self._evaluated_at = 0.0
        self._index, self._table = index, table
        self._reserved = table.new_column(0, np.int64, 2)
        self.oversubscribed = table.new_column(False, np.bool_)
        """Batch pods request more than the ceiling leaves. To add one, many would have to go."""
        self._verdicts = table.new_column(0, np.uint8)
        predicts = any(pool.risk for pool in config.pools)
        windows = (config.window_seconds, *FORECAST_WINDOWS)
        self.forecast = PeakForecast(table, windows) if predicts else None
        table.policy_columns[LENDING_KEY] = PolicyColumns(self._verdicts)
        index.listeners += (self.node_pods.count, self._follow_service)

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
            self.thresholds.put_node(row, pools[number])
        if before == NO_POOL:
            self._verdicts.values[row] = Refusal.NO_USAGE
            self.reason.values[row] = LendingReason.UNMEASURED
            # The node's annotations carry the agent's grace and the cool-down across a restart.
            if node.cpu_ceiling:
                self.thresholds.assume_agent(row)
            self.pressure.closed.assume(row, violated=node.lending_reason is LendingReason.PRESSURE)

    def put_usage(self, usage_poll: UsagePoll, asked_at: float, unix_time: float) -> None:
        """Take in a poll, and add it to the forecast's history."""
        node_usage, config = self.node_usage, self.config
        node_usage.put(usage_poll, asked_at, self.pool.values != NO_POOL)
        # A node with no current reading is taken to have one of the greatest age allowed.
        sampled_at = np.fmax(node_usage.at.values, asked_at - config.max_age_seconds)
        self.node_pods.settle(sampled_at - asked_at + unix_time - config.settle_seconds)
        rows = np.flatnonzero(node_usage.reliable.values)
        total, service = node_usage.total.values[rows, 0], node_usage.service.values[rows, 0]
        self.record_history(unix_time, rows, total, total - service)
        self.due_at = 0

    def record_history(
        self, unix_time: float, rows: NDArray[np.integer], total: Floats, batch: Floats
    ) -> None:
        """Add samples of CPU use to the forecast's history."""
        if self.forecast is None:
            return
        size = self.node_usage.size.values[rows, 0]
        plausible = is_possible(total, size, 0) & adds_up(total, batch, size)
        service = np.maximum(total - batch, self._reserved.values[rows, 0])
        self.forecast.record(unix_time, rows[plausible], service[plausible] / size[plausible])

    def refit(self, unix_time: float) -> Iterator[None]:
        """Fit the forecast afresh, yielding every few milliseconds for the caller to pause."""
        if self.forecast is None:
            return
        for start in range(0, len(self.pool.values), _ROWS_PER_FIT):
            rows = np.arange(start, min(start + _ROWS_PER_FIT, len(self.pool.values)))
            risks = self._risks()[rows]
            if risks.any():
                self.forecast.fit(unix_time, rows[risks > 0], risks[risks > 0])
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
        self._evaluated_at = now
        self.thresholds.update(pooled, node_usage, now)
        self.pressure.update(known)
        closed = self.pressure.closed.violated
        self._evaluate_load(known, closed)
        reason = self.reason.values
        reason.fill(LendingReason.NONE)
        reason[pooled] = LendingReason.UNMEASURED
        reason[known] = LendingReason.FIXED_MARGIN
        reason[~np.isnan(self.peak.values[:, 0])] = LendingReason.FORECAST
        reason[known & self.thresholds.has_agent.values] = LendingReason.AGENT
        reason[closed] = LendingReason.PRESSURE
        verdicts = self._verdicts_by_reason()
        changed = verdicts != self._verdicts.values
        self._verdicts.values[:] = verdicts
        return np.flatnonzero(changed & (verdicts != 0))

    def cpu_ceilings(self) -> NDArray[np.int64]:
        """Return the millicores at which the agent is to keep each node's use, or 0 for none."""
        own = self.thresholds
        ceilings = own.evict.values[:, 0] * self.node_usage.size.values[:, 0] * own.has_agent.values
        return np.rint(ceilings).astype(np.int64)

    def status(self, row: int, shape: PodShape) -> LendingStatus | None:
        """Return what a node lends to a pod of this shape and why, or None if it is in no pool."""
        if not (reason := LendingReason(self.reason.values[row])):
            return None
        load, window = self._table.load, shape.qos.window
        peaks = self.peak.values[row] * load.size.values[row]
        if window and (own := load.cpu_peaks.values[row, window]):
            peaks[0] = min(own, peaks[0])
        services, arriving, borrowed = (
            each.values[row].tolist() for each in (load.service, load.arriving, load.borrowed)
        )
        used = [round(each) for each in self.node_usage.total.values[row]]
        forecast = [None if math.isnan(each) else round(each) for each in peaks]
        lendable = load.lendable_to(shape, row).tolist()
        figures = tuple(map(LendingFigures, used, services, forecast, arriving, lendable, borrowed))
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
            "cpuPeaks": load.cpu_peaks,
            "peakLimit": load.peak_limit,
            "throttles": load.throttles,
            "oversubscribed": self.oversubscribed,
            "batchQuota": self.pressure.batch_quota,
            "hot": load.hot,
            "settledBy": self.node_pods.settled_by,
        }

    def freeze(self) -> None:
        """Go by `results` as a snapshot has set them, and never be due again."""
        self._verdicts.values[:] = self._verdicts_by_reason()
        self.node_pods.settle(self.node_pods.settled_by.values)
        self.due_at = self._evaluated_at = math.inf
        self._table.touch(self._index.node_names.all_rows)

    def _verdicts_by_reason(self) -> NDArray[np.uint8]:
        reason, verdicts = self.reason.values, np.zeros_like(self._verdicts.values)
        verdicts[self.oversubscribed.values] = Refusal.NOT_ENOUGH_LENT
        verdicts[reason == LendingReason.UNMEASURED] = Refusal.NO_USAGE
        verdicts[reason == LendingReason.PRESSURE] = Refusal.UNDER_PRESSURE
        return verdicts

    def _risks(self) -> Floats:
        """Return the risk of each row's pool, or 0 for a node that has no forecast."""
        by_pool = np.array([*(pool.risk or 0 for pool in self.config.pools), 0], np.float64)
        return by_pool[self.pool.values]

    def _follow_service(self, allocation: Allocation, node: Node | None, sign: int) -> None:
        """Become due when a service is bound beside batch pods that may be on what it requests."""
        if node is None or sign < 0 or allocation.pod.shape.qos.batch:
            return
        row, load = self._index.node_infos[node.name].row, self._table.load
        is_bound = allocation.state is AllocationState.BOUND
        is_new = is_bound and is_recent(allocation, self.node_pods.settled_by.values[row])
        if is_new and load.throttles.values[row] and load.borrowed.values[row, 0]:
            self.due_at = min(self.due_at, self._evaluated_at + _LEAST_INTERVAL_SECONDS)

    def _evaluate_load(self, known: Mask, closed: Mask) -> None:
        """Write the service load and the amounts to lend into the node table."""
        node_usage, load, measured = self.node_usage, self._table.load, known[:, None]
        touched = np.flatnonzero(known | load.size.values.any(axis=1) | (self._verdicts.values > 0))
        size = load.size.values = node_usage.size.values * measured
        used = np.fmax(node_usage.service.values, self._reserved.values)
        thresholds, exclusive = self.thresholds, self.node_pods.exclusive_cpu.values
        peaks = np.full(load.cpu_peaks.values.shape, np.nan)
        if self.forecast:
            pools = np.where(self._risks() > 0, self.pool.values, NO_POOL)
            peaks[known] = self.forecast.peaks(pools)[known]
        self.peak.values[:, 0] = peaks[:, 0]
        load.cpu_peaks.values = np.rint(np.nan_to_num(peaks) * size[:, :1]).astype(np.int64)
        limit = np.rint(thresholds.evict.values[:, 0] * size[:, 0]).astype(np.int64) - exclusive
        load.peak_limit.values = np.where(known, limit, UNBOUNDED)
        has_agent = known & thresholds.has_agent.values
        load.throttles.values = has_agent.astype(np.int64)
        quota = self.pressure.batch_quota.values
        self.oversubscribed.values = has_agent & (load.borrowed.values[:, 0] > quota)

        idle = np.where(measured & ~closed[:, None], thresholds.lend.values * size - used, 0)
        amounts = np.rint(idle).astype(np.int64)
        shortest = np.where(has_agent, UNBOUNDED, limit - load.cpu_peaks.values[:, :2].min(axis=1))
        amounts[:, 0] = np.minimum(amounts[:, 0] - exclusive, shortest)
        load.lendable.values = np.where(measured, amounts.clip(0), UNBOUNDED)
        load.service.values = (used * measured).astype(np.int64)
        load.overuse.values = (node_usage.overuse.values * measured).astype(np.int64)
        # A batch pod without a series passes for a service, and yet must keep none away.
        hot = thresholds.hot.values * size + node_usage.unmeasured.values
        load.hot.values = np.where(measured, hot.astype(np.int64), UNBOUNDED)
        self._table.touch(touched)
