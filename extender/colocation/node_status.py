"""Decides which nodes' statuses need new batch resources written to them.

A writer in `app` asks what is `due`, and reports back with `written`. Small changes are not
written, and a rise waits for the cool-down, so that a large cluster causes few writes. Berth
withdraws only resources that it published itself, which a node's `lending_reason` shows.
"""

import numpy as np

from extender.colocation.lending import Lending
from extender.index.cluster import Index
from extender.model.colocation import BatchResources, LendingReason
from extender.model.node import Node
from extender.model.resources import BATCH_RESOURCES
from extender.telemetry.readings import Floats, Mask

_ABSENT = -1
_RETRY_SECONDS = 5
_RELATIVE_STEP, _LEAST_STEP, _CEILING_STEP = 0.1, 0.03, 0.01


class PublishedResources:
    """The batch resources that each node's status shows now."""

    def __init__(self, index: Index, lending: Lending | None) -> None:
        table = index.table
        self._index, self._lending = index, lending
        self._reason = table.new_column(LendingReason.NONE, np.uint8)
        self._amounts = table.new_column(_ABSENT, np.int64, 2)
        self._ceiling = table.new_column(0, np.int64)
        self._rises_at, self._retry_at = (table.new_column(-np.inf, np.float64) for _ in range(2))
        self._watched_since = table.new_column(np.nan, np.float64)

    def put_node(self, node: Node) -> None:
        row = self._index.node_infos[node.name].row
        self._reason.values[row], self._ceiling.values[row] = node.lending_reason, node.cpu_ceiling
        self._amounts.values[row] = [
            node.allocatable.get(name, _ABSENT) for name in BATCH_RESOURCES
        ]

    def due(self, now: float, most: int) -> list[BatchResources]:
        """Return up to `most` writes, first those for nodes that show more than they lend."""
        if not (self._lending or self._reason.values.any()):
            return []
        load, published = self._index.table.load, self._amounts.values
        measured = load.size.values[:, 0] > 0
        wanted = np.where(measured[:, None], load.lendable.values, _ABSENT)
        reason = self._lending.reason.values if self._lending else np.zeros(len(wanted), np.uint8)
        ceiling = self._lending.cpu_ceilings() if self._lending else np.zeros(len(wanted), np.int64)
        due, old_ceiling = reason != self._reason.values, self._ceiling.values
        if self._lending:
            size, may_rise = load.size.values.clip(1), (self._rises_at.values <= now)[:, None]
            moved = has_moved(published / size, wanted / size, may_rise) & measured[:, None]
            pooled = reason != LendingReason.NONE
            due |= pooled & (moved | ((published == _ABSENT) != (wanted == _ABSENT))).any(axis=1)
            step = self._lending.node_usage.size.values[:, 0] * _CEILING_STEP
            rise = ceiling - old_ceiling
            due |= pooled & ((-rise > step) | (may_rise[:, 0] & (rise > step)))
            # After a start, a node keeps its figures for as long as a reading would have lasted.
            since = self._watched_since.values
            since[:] = np.where(pooled, np.where(measured, -np.inf, np.fmin(since, now)), np.nan)
            due &= ~(now < since + self._lending.config.max_age_seconds)
        rows = np.flatnonzero(due & (self._retry_at.values <= now))
        falls = (wanted[rows] < published[rows]).any(axis=1) | (ceiling < old_ceiling)[rows]
        rows = rows[np.lexsort((self._rises_at.values[rows], ~falls))][:most].tolist()
        names = self._index.node_names.names
        return [
            BatchResources(
                names[row],
                LendingReason(reason[row]),
                tuple(wanted[row].tolist()) if measured[row] else None,
                ceiling.item(row),
            )
            for row in rows
        ]

    def written(self, resources: BatchResources, now: float, *, succeeded: bool) -> None:
        """Record a write's outcome. A success counts at once, before the watch shows it."""
        if resources.node not in self._index.nodes:
            return
        row = self._index.node_infos[resources.node].row
        if not succeeded:
            self._retry_at.values[row] = now + _RETRY_SECONDS
            return
        self._reason.values[row] = resources.reason
        self._ceiling.values[row] = resources.cpu_ceiling
        self._amounts.values[row] = resources.amounts or _ABSENT
        if self._lending:
            self._rises_at.values[row] = now + self._lending.config.cooldown_seconds


def has_moved(published: Floats, wanted: Floats, may_rise: Mask) -> Mask:
    """Mark the amounts, as parts of the node, that have changed enough to be worth a write."""
    step = np.maximum(published * _RELATIVE_STEP, _LEAST_STEP)
    return np.asarray((wanted < published - step) | (may_rise & (wanted > published + step)))
