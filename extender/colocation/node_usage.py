"""What each node uses, split into services and batch pods.

`Lending` puts each poll here. A reading is taken only if it is complete, possible for the node's
size and consistent with the batch pods' series: Berth lends only on a reading that it could also
evict on. Otherwise the node keeps its last good reading until that is too old, or loses it at once
if the new one is impossible.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.colocation.batch_usage import BatchSplit, BatchUsage, PodUse
from extender.colocation.node_pods import NodePods
from extender.index.cluster import Index
from extender.model.colocation import ColocationConfig
from extender.model.resources import CPU, MEMORY
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Floats, Mask, Poll, Readings

RESOURCES = (CPU, MEMORY)

_LEAST = (0, 16 << 20)
"""No node uses as little as this. A counter is stuck, or the unit is wrong."""
_SLACK = 0.1
"""The part of a node by which samples that were taken at different times may disagree."""


class UsagePoll(NamedTuple):
    """One answer of the source: the nodes' CPU, the nodes' memory, and the pods' use."""

    nodes: Sequence[Poll]
    pods: PodUse = ({}, {})
    includes_cache: bool = False
    """Memory in use includes page cache, which the kernel can reclaim."""


def is_possible(total: Floats, size: NDArray[np.int64], at: int) -> Mask:
    """Mark the totals that a node of that size could have. `at` is 0 for CPU and 1 for memory."""
    return np.asarray((total > _LEAST[at]) & (total <= size * (1 + _SLACK)) & (size > 0))


def adds_up(total: Floats, batch: Floats, size: NDArray[np.int64]) -> Mask:
    """Mark the nodes whose batch use fits within their total."""
    return np.asarray((batch >= 0) & (batch <= total + size * _SLACK))


class NodeUsage:
    """The last good reading of every node."""

    def __init__(self, index: Index, node_pods: NodePods, config: ColocationConfig) -> None:
        table = index.table
        self.size = table.new_column(0, np.int64, 2)
        self.total, self.overuse, self.unmeasured, self.highest_share = (
            table.new_column(0, np.float64, 2) for _ in range(4)
        )
        self.service = table.new_column(np.nan, np.float64, 2)
        """The most that services may use, for lending. Includes batch pods that have no series."""
        self.least_service = table.new_column(0, np.float64, 2)
        """The least that services may use, for evicting. Leaves out all that may be batch work."""
        self.at = table.new_column(np.nan, np.float64)
        """When the reading was sampled, or NaN if there is none."""
        self.reliable = table.new_column(False, np.bool_)
        """The reading is from the last poll."""
        self.includes_cache = False
        self.errors: dict[PollErrorCause, str] = {}
        self.batch_usage = BatchUsage(index, node_pods, config.average_seconds)
        self._index, self._max_age_seconds = index, config.max_age_seconds
        self._readings = Readings(index, {})

    def put(self, usage: UsagePoll, asked_at: float, lenders: Mask) -> None:
        """Take in a poll. `errors` reports bad or missing readings only for the `lenders`."""
        self.errors, self.reliable.values[:] = {}, False
        for name, poll in zip(RESOURCES, usage.nodes, strict=True):
            self._readings.put(name, poll, asked_at)
            self.errors |= self._readings.errors(name)
        if any(poll.error for poll in usage.nodes):
            return
        self.includes_cache = usage.includes_cache
        oldest, size = asked_at - self._max_age_seconds, self.size.values
        readings = [self._readings.of(name, oldest) for name in RESOURCES]
        total, times = (
            np.column_stack(each) for each in zip(*((r.high, r.at) for r in readings), strict=True)
        )
        absurd = np.zeros(len(size), np.bool_)
        for at, (poll, reading) in enumerate(zip(usage.nodes, readings, strict=True)):
            absurd |= reading.reliable & ~is_possible(reading.high, size[:, at], at)
            rows = self._index.node_names.rows_of(poll.nodes)[~np.isfinite(poll.values)]
            absurd[rows[rows >= 0]] = True
        split = self.batch_usage.split(usage.pods, times, asked_at)
        whole = readings[0].reliable & readings[1].reliable
        self.reliable.values[:] = whole & ~absurd & adds_up(total, split.measured, size).all(axis=1)
        self._take(total, split, np.minimum(*times.T))
        self.at.values[absurd] = np.nan
        implausible = absurd | (whole & ~self.reliable.values)
        self._note(
            PollErrorCause.ABSURD, lenders & implausible, "the use cannot be true (check the units)"
        )
        lacking = lenders & ~self.reliable.values & ~implausible
        self._note(
            PollErrorCause.NO_SERIES, lacking, "there is no current reading of both CPU and memory"
        )

    def lost(self, oldest: float) -> Mask:
        """Mark the rows that lack a reading through a failure, and not for want of an exporter."""
        measured = np.any([self._readings.of(name, oldest).known for name in RESOURCES], axis=0)
        failed = measured | self._readings.lost(RESOURCES, oldest)
        return np.asarray(failed & ~(self.at.values > oldest))

    def _take(self, total: Floats, split: BatchSplit, at: Floats) -> None:
        """Store the reliable rows.

        Where a sample may or may not include a pod that has gone, services are taken to be as they
        were.
        """
        most, reliable = total - split.measured, self.reliable.values
        for column, values in (
            (self.total, total),
            (self.service, np.fmin(most, np.maximum(most - split.just_gone, self.service.values))),
            (self.least_service, most - split.doubtful - split.unmeasured),
            (self.overuse, split.overuse),
            (self.unmeasured, split.unmeasured),
            (self.highest_share, split.highest_share),
        ):
            np.copyto(column.values, values, where=reliable[:, None])
        np.copyto(self.at.values, at, where=reliable)

    def _note(self, cause: PollErrorCause, rows: Mask, words: str) -> None:
        if count := int(rows.sum()):
            example = self._index.node_names.names[int(rows.argmax())]
            self.errors[cause] = f"{words} on {count} node(s), such as {example}"
