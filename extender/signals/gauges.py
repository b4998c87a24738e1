"""What each node uses, split into services and batch pods, by the readings that are sound."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.load import footprint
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
        self.pods: dict[str, Floats] = {}
        """By UID: what each batch pod used at the last poll, with NaN for what was not measured."""
        self.troubles: dict[Cause, str] = {}
        self._index, self._occupants = index, occupants
        self._readings = Readings(index, {})
        self._lingering: dict[str, str] = {}
        """The node of each batch pod that had a series. One that has gone stays in the averages."""

    def put(self, usage: Usage, asked_at: float, oldest: float) -> None:
        self.troubles = {}
        for name, poll in zip(RESOURCES, usage.nodes, strict=True):
            self._readings.put(name, poll, asked_at)
            self.troubles |= self._readings.troubles(name)
        readings = [self._readings.of(name, oldest) for name in RESOURCES]
        batch, overuse = (
            self._sum_pods(usage) if not any(p.trouble for p in usage.nodes) else (0, 0)
        )
        batch = np.broadcast_to(batch, self.batch.values.shape)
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

    def _sum_pods(self, usage: Usage) -> tuple[Floats, Floats]:
        """A batch pod without a series counts as a service, which lends less."""
        borrowers, (cpu, memory) = self._occupants.borrowers, usage.pods
        homes = self._lingering | {key: claim.node for key, claim in borrowers.items()}
        self._lingering = {key: node for key, node in homes.items() if key in cpu or key in memory}
        keys, rows = list(self._lingering), self._index.directory.rows_of(self._lingering.values())
        used = np.column_stack([[each.get(key, np.nan) for key in keys] for each in usage.pods])
        present = [at for at, key in enumerate(keys) if key in borrowers]
        pods = [borrowers[keys[at]].pod for at in present]
        self.pods = {pod.uid: used[at] for pod, at in zip(pods, present, strict=True)}
        sizes = np.array([footprint(pod.demand) for pod in pods]).reshape(-1, 2)
        batch, overuse = np.zeros((2, *self.batch.values.shape))
        used = np.where(np.isfinite(used), used, 0)
        np.add.at(batch, rows[rows >= 0], used[rows >= 0])
        np.add.at(overuse, rows[present], (used[present] - sizes).clip(0))
        return batch, overuse
