"""What each node lends to batch pods, and which nodes want it back."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender.index.advice import Advice, Column
from extender.index.cluster import Index
from extender.index.load import BOUNDLESS
from extender.model.colocation import LENDING, Figures, Footing, Statement, Terms
from extender.model.node import Node
from extender.model.refusal import Refusal
from extender.model.telemetry import Operator, Threshold
from extender.signals.amounts import lendable
from extender.signals.forecast import Forecast
from extender.signals.gauges import RESOURCES, Gauges, Usage, adds_up, is_possible
from extender.signals.latches import Latch
from extender.signals.occupants import Occupants
from extender.signals.readings import Floats, Mask, Reading

NO_POOL = -1

_ROWS_PER_FIT = 32


class Lending:
    """Columns with two values to a row have CPU, then memory."""

    def __init__(self, index: Index, terms: Terms) -> None:
        self.terms, table = terms, index.table
        self.occupants = Occupants(index)
        self.gauges = Gauges(index, self.occupants, terms)
        self.pool = table.new_column(NO_POOL, np.int64)
        self.footing = table.new_column(Footing.NONE, np.uint8)
        self.peak = table.new_column(np.nan, np.float64, 2)
        """A share of the node, as are the next three."""
        self.lend, self.evict, self._hot = (table.new_column(0, np.float64, 2) for _ in range(3))
        self.pressed = table.new_column(False, np.bool_, 2)
        """It has been above `evict` for long enough, on readings that are good enough to act on."""
        self.blind = table.new_column(False, np.bool_)
        """It lends nothing because its readings are lost."""
        self.due_at = 0.0
        self._index, self._table = index, table
        self._reserved = table.new_column(0, np.int64, 2)
        self._verdicts = table.new_column(0, np.uint8)
        predicts = any(pool.risk for pool in terms.pools)
        self.forecasts = [Forecast(table, terms.window_seconds) for _ in RESOURCES if predicts]
        # What the latches read is 0 at `lend`, and 1 at `evict`.
        closing = Threshold("", Operator.GREATER, 1, 0, clear_seconds=terms.cooldown_seconds)
        pressing = Threshold("", Operator.GREATER, 1, hold_seconds=terms.pressure_seconds)
        self._closed = Latch(table, closing, wary=False)
        self._pressed = [Latch(table, pressing, wary=True) for _ in RESOURCES]
        table.advice[LENDING] = Advice(self._verdicts)
        index.followers.append(self.occupants.count)

    def put_node(self, node: Node) -> None:
        """The first pool that selects the node has it."""
        row, pools = self._index.ledgers[node.name].row, self.terms.pools
        fitting = (
            n for n, pool in enumerate(pools) if pool.selector.items() <= node.labels.items()
        )
        number, before = next(fitting, NO_POOL), self.pool.values[row]
        self.gauges.size.values[row] = size = np.minimum(node.size, BOUNDLESS)
        offered = [node.allocatable.get(name, 0) for name in RESOURCES]
        self._reserved.values[row] = (size - np.minimum(offered, size)).clip(0)
        if number == before:
            return
        self.pool.values[row], self.due_at = number, 0
        if number != NO_POOL:
            limits = np.array(pools[number].limits).T
            self.lend.values[row], self.evict.values[row], self._hot.values[row] = limits
        if before == NO_POOL:
            self._verdicts.values[row] = Refusal.NO_USAGE
            self.footing.values[row] = Footing.UNMEASURED
            # The node's annotation carries the cool-down across a restart.
            self._closed.assume(row, violated=node.footing is Footing.PRESSURE)

    def put_usage(self, usage: Usage, asked_at: float, unix_time: float) -> None:
        gauges, terms = self.gauges, self.terms
        gauges.put(usage, asked_at, self.pool.values != NO_POOL)
        # No reading that is of any use can be older than the latter.
        sampled_at = np.fmax(gauges.at.values, asked_at - terms.max_age_seconds)
        self.occupants.settle(sampled_at - asked_at + unix_time - terms.settle_seconds)
        rows = np.flatnonzero(gauges.sure.values)
        for at in range(len(self.forecasts)):
            total, service = gauges.total.values[rows, at], gauges.service.values[rows, at]
            self.remember(at, unix_time, rows, total, total - service)
        self.due_at = 0

    def remember(
        self, at: int, unix_time: float, rows: NDArray[np.integer], total: Floats, batch: Floats
    ) -> None:
        """Add to one resource's history."""
        size = self.gauges.size.values[rows, at]
        sound = is_possible(total, size, at) & adds_up(total, batch, size)
        service = np.maximum(total - batch, self._reserved.values[rows, at])
        self.forecasts[at].record(unix_time, rows[sound], service[sound] / size[sound])

    def refit(self, unix_time: float) -> Iterator[None]:
        """Fit the forecasts afresh, and pause every few milliseconds."""
        for start in range(0, len(self.pool.values) if self.forecasts else 0, _ROWS_PER_FIT):
            rows = np.arange(start, min(start + _ROWS_PER_FIT, len(self.pool.values)))
            risks = self._risks()[rows]
            for forecast in self.forecasts if risks.any() else ():
                forecast.fit(unix_time, rows[risks > 0], risks[risks > 0])
                yield

    def judge(self, now: float) -> NDArray[np.intp]:
        """Return the rows that batch pods may no longer use at all."""
        gauges, oldest = self.gauges, now - self.terms.max_age_seconds
        pooled = self.pool.values != NO_POOL
        known = pooled & (gauges.at.values > oldest) & gauges.size.values.all(axis=1)
        self.due_at = gauges.at.values[known].min(initial=math.inf) + self.terms.max_age_seconds
        self.blind.values[:] = pooled & gauges.lost(oldest)
        closed = self._judge_pressure(known)
        self._judge_load(known, closed)
        predicted = ~np.isnan(self.peak.values).any(axis=1)
        footing, verdicts = self.footing.values, np.zeros_like(self._verdicts.values)
        footing.fill(Footing.NONE)
        for rows, own, refusal in (
            (pooled, Footing.UNMEASURED, Refusal.NO_USAGE),
            (known, Footing.FIXED_MARGIN, 0),
            (known & predicted, Footing.FORECAST, 0),
            (closed, Footing.PRESSURE, Refusal.UNDER_PRESSURE),
        ):
            footing[rows], verdicts[rows] = own, refusal
        changed = verdicts != self._verdicts.values
        self._verdicts.values[:] = verdicts
        return np.flatnonzero(changed & (verdicts != 0))

    def statement(self, row: int) -> Statement | None:
        if not (footing := Footing(self.footing.values[row])):
            return None
        load = self._table.load
        peaks = self.peak.values[row] * load.size.values[row]
        columns = (load.service, load.arriving, load.lendable, load.borrowed)
        services, *others = (each.values[row].tolist() for each in columns)
        used = [round(each) for each in self.gauges.total.values[row]]
        forecast = [None if math.isnan(each) else round(each) for each in peaks]
        figures = tuple(map(Figures, used, services, forecast, *others))
        return Statement(footing, figures if load.size.values[row].any() else ())

    def results(self) -> dict[str, Column[Any]]:
        """What rules, scores and statements read. Snapshots store these under their names."""
        load = self._table.load
        return {
            "footing": self.footing,
            "size": load.size,
            "used": self.gauges.total,
            "services": load.service,
            "overuse": load.overuse,
            "peak": self.peak,
            "lendable": load.lendable,
            "hot": load.hot,
            "settledBy": self.occupants.settled_by,
        }

    def stand_still(self) -> None:
        """Go by `results` as they have been set, and judge no more."""
        footing, verdicts = self.footing.values, self._verdicts.values
        verdicts[:] = np.where(footing == Footing.UNMEASURED, Refusal.NO_USAGE, 0)
        verdicts[footing == Footing.PRESSURE] = Refusal.UNDER_PRESSURE
        self.occupants.settle(self.occupants.settled_by.values)
        self.due_at = math.inf
        self._table.touch(self._index.directory.all_rows)

    def _risks(self) -> Floats:
        """By row, with 0 for a node that has no forecast."""
        by_pool = np.array([*(pool.risk or 0 for pool in self.terms.pools), 0], np.float64)
        return by_pool[self.pool.values]

    def _judge_pressure(self, known: Mask) -> Mask:
        """Return the rows that are under pressure, or cooling down."""
        gauges, lend = self.gauges, self.lend.values[known]
        strain = np.full(gauges.total.values.shape, np.nan)
        shares = gauges.total.values[known] / gauges.size.values[known]
        strain[known] = np.round((shares - lend) / (self.evict.values[known] - lend), 9)
        at, sure = np.where(known, gauges.at.values, np.nan), gauges.sure.values & known
        for each, (latch, own) in enumerate(zip(self._pressed, strain.T, strict=True)):
            latch.update(Reading(own, own, at, sure), patient=False)
            self.pressed.values[:, each] = latch.beyond_doubt
        worst = strain.max(axis=1)
        self._closed.update(Reading(worst, worst, at, sure), patient=False)
        return self._closed.violated

    def _judge_load(self, known: Mask, closed: Mask) -> None:
        gauges, load, measured = self.gauges, self._table.load, known[:, None]
        touched = np.flatnonzero(known | load.size.values.any(axis=1) | (self._verdicts.values > 0))
        size = load.size.values = gauges.size.values * measured
        used = np.fmax(gauges.service.values, self._reserved.values)
        service = np.where(measured, used / size.clip(1), np.nan)
        pools = np.where(self._risks() > 0, self.pool.values, NO_POOL)
        for at, forecast in enumerate(self.forecasts):
            self.peak.values[:, at] = np.where(known, forecast.peaks(pools), np.nan)
        shares = lendable(service, self.peak.values, self.lend.values, self.evict.values)
        amounts = np.rint(np.where(measured & ~closed[:, None], shares, 0) * size).astype(np.int64)
        amounts[:, 0] = (amounts[:, 0] - self.occupants.exclusive_cpu.values).clip(0)
        load.lendable.values = np.where(measured, amounts, BOUNDLESS)
        load.service.values = (used * measured).astype(np.int64)
        load.overuse.values = (gauges.overuse.values * measured).astype(np.int64)
        # A batch pod without a series passes for a service, and yet must keep none away.
        hot = self._hot.values * size + gauges.unmeasured.values
        load.hot.values = np.where(measured, hot.astype(np.int64), BOUNDLESS)
        self._table.touch(touched)
