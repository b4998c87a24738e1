"""What each node uses, split into services and batch pods, by the readings that are sound."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.claims import Claim
from extender.index.cluster import Index
from extender.index.load import footprint
from extender.model.pod import Pod
from extender.model.resources import CPU, MEMORY
from extender.model.telemetry import Cause
from extender.signals.occupants import Occupants
from extender.signals.readings import Floats, Mask, Poll, Readings

RESOURCES = (CPU, MEMORY)

_LEAST = np.array([0, 16 << 20])
"""No node runs on this. A counter is stuck, or the unit is wrong."""
_SLACK = 0.1
"""Of the node: samples that were taken at different times may disagree by so much."""


class Usage(NamedTuple):
    """One answer of the source, in millicores and bytes."""

    nodes: Sequence[Poll]
    pods: Sequence[Mapping[str, float]] = ({}, {})
    """By `namespace/name`."""


def is_plausible(total: Floats, batch: Floats, size: NDArray[np.int64], at: int) -> Mask:
    """`at` is the resource's place in a pair."""
    in_range = (total > _LEAST[at]) & (total <= size * (1 + _SLACK)) & (size > 0)
    return np.asarray(in_range & (batch >= 0) & (batch <= total + size * _SLACK))


class Gauges:
    """Only a reading that Berth could evict on is one that it lends on."""

    def __init__(self, index: Index, occupants: Occupants) -> None:
        table = index.table
        self.size = table.new_column(0, np.int64, 2)
        self.total, self.batch, self.overuse = (
            table.new_column(0, np.float64, 2) for _ in range(3)
        )
        self.at = table.new_column(np.nan, np.float64)
        self.sure = table.new_column(False, np.bool_)
        """The reading is from the last poll."""
        self.troubles: dict[Cause, str] = {}
        self._index, self._occupants = index, occupants
        self._readings = Readings(index, {})
        self._pods: Sequence[Mapping[str, float]] = ({}, {})
        self._lingering: dict[str, Claim] = {}
        """The batch pods of the last poll. One that has gone stays in the averages for a while."""

    def put(self, usage: Usage, asked_at: float, oldest: float) -> None:
        self.troubles = {}
        for name, poll in zip(RESOURCES, usage.nodes, strict=True):
            self._readings.put(name, poll, asked_at)
            self.troubles |= self._readings.troubles(name)
        readings = [self._readings.of(name, oldest) for name in RESOURCES]
        if not any(poll.trouble for poll in usage.nodes):
            self._pods = usage.pods
        batch, overuse = self._sum_pods()
        absurd = np.zeros(len(batch), np.bool_)
        for at, (poll, reading) in enumerate(zip(usage.nodes, readings, strict=True)):
            size = self.size.values[:, at]
            absurd |= reading.sure & ~is_plausible(reading.high, batch[:, at], size, at)
            rows = self._index.directory.rows_of(poll.nodes)[~np.isfinite(poll.values)]
            absurd[rows[rows >= 0]] = True
        self.sure.values[:] = sure = readings[0].sure & readings[1].sure & ~absurd
        totals = np.column_stack([each.high for each in readings])
        for column, values in ((self.total, totals), (self.batch, batch), (self.overuse, overuse)):
            np.copyto(column.values, values, where=sure[:, None])
        np.copyto(self.at.values, np.minimum(readings[0].at, readings[1].at), where=sure)
        self.at.values[absurd] = np.nan
        if count := int(absurd.sum()):
            words = f"{count} node(s) report a use that they cannot have; check the units"
            self.troubles[Cause.ABSURD] = words
        if count := max(self._readings.count_stale(name, oldest) for name in RESOURCES):
            self.troubles[Cause.STALE] = f"{count} node(s) have only samples that are too old"

    def lost(self, oldest: float) -> Mask:
        """Return the rows that lack a reading through a fault, and not for want of an exporter."""
        measured = np.any([self._readings.of(name, oldest).known for name in RESOURCES], axis=0)
        faulty = measured | self._readings.lost(RESOURCES, oldest)
        return np.asarray(faulty & ~(self.at.values > oldest))

    def use_of(self, pod: Pod) -> Floats:
        """Return what a batch pod used at the last whole poll, or else what it asked for."""
        measured = np.array([each.get(pod.key, np.nan) for each in self._pods])
        return np.where(np.isfinite(measured), measured, footprint(pod.demand))

    def _sum_pods(self) -> tuple[Floats, Floats]:
        """Return their use and overuse by row. One without a series counts as a service."""
        present, (cpu, memory) = self._occupants.borrowers, self._pods
        gone = self._lingering.keys() - present.keys()
        kept = {key: self._lingering[key] for key in gone if key in cpu or key in memory}
        self._lingering = claims = present | kept
        rows = self._index.directory.rows_of([each.node for each in claims.values()])
        sizes = np.array([footprint(each.pod.demand) for each in present.values()]).reshape(-1, 2)
        batch, overuse = np.zeros((2, *self.batch.values.shape))
        for at, by_key in enumerate(self._pods):
            used = np.fromiter(map(by_key.get, claims, repeat(0)), np.float64, len(claims))
            used[~np.isfinite(used)] = 0
            np.add.at(batch[:, at], rows[rows >= 0], used[rows >= 0])
            np.add.at(
                overuse[:, at], rows[: len(sizes)], (used[: len(sizes)] - sizes[:, at]).clip(0)
            )
        return batch, overuse
