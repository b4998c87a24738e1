"""What part of the cluster each queue has used, with the past decaying by a half-life.

The engine calls `count` as time passes. The result goes into the usage matrix, where it lowers the
weight of a queue that has had more than its part. The status writer stores a `UsageRecord` on each
Queue, so that the history survives a restart.
"""

from typing import NamedTuple

import numpy as np

from extender.index.node_table import grown
from extender.kernels.fair_share import USAGE_SCALE
from extender.kernels.queue_usage import BOUND, PAST_USAGE
from extender.queues.fair_share import FairShare

_STEPS_PER_HALF_LIFE = 24
"""Shares follow usage in steps. Otherwise the last GPU would change hands again and again."""


class UsageRecord(NamedTuple):
    """One queue's decayed usage, as it is stored."""

    parts: dict[str, float]
    """The queue's part of the cluster, from 0 to 1, by resource."""
    at: float
    """When it was counted, in Unix time."""


class PastUsage:
    """A moving average of each queue's part of the cluster. A half-life of 0 turns it off."""

    def __init__(self, fair_share: FairShare, half_life_seconds: float) -> None:
        self._fair_share = fair_share
        self._usage = fair_share.queues.usage
        self._half_life = half_life_seconds
        self._parts = np.zeros((0, 0))
        self._counted_at = np.zeros(0)
        """By row, in Unix time. NaN for a queue that has no history."""
        self._apply_at = 0.0

    @property
    def step_seconds(self) -> float:
        """How often the shares take up the average."""
        return self._half_life / _STEPS_PER_HALF_LIFE

    def restore(self, name: str, record: UsageRecord | None) -> None:
        """Set a queue's history. Since the record, it is taken to have had what it has now."""
        row = self._usage.row(name)
        parts = {self._usage.resource(k): v for k, v in (record.parts if record else {}).items()}
        self._grow()
        self._parts[:, row] = [parts.get(resource, 0) for resource in range(len(self._parts))]
        self._counted_at[row] = record.at if record else np.nan
        self._apply_at = 0

    def record(self, name: str) -> UsageRecord | None:
        """Return a queue's history for storing, or None if it has none."""
        row = self._usage.rows.get(name, len(self._counted_at))
        if row >= len(self._counted_at) or np.isnan(self._counted_at[row]):
            return None
        own = dict(enumerate(self._parts[:, row].tolist()))
        parts = {key: own[at] for key, at in self._usage.resources.items() if own.get(at)}
        return UsageRecord(parts, float(self._counted_at[row]))

    def forget(self, rows: list[int], resources: list[int]) -> None:
        """Clear the rows and resources that `QueueUsage` has freed."""
        self._grow()
        self._parts[:, rows] = self._parts[resources] = 0
        self._counted_at[rows] = np.nan

    def applied(self, name: str) -> dict[str, float]:
        """Return the parts that the shares now rest on, which lag the record by up to a step."""
        parts = self._usage.matrix[PAST_USAGE, :, self._usage.row(name)].tolist()
        # The middle of a step survives being cut to a whole number again.
        resources = self._usage.resources.items()
        return {key: (parts[at] + 0.5) / USAGE_SCALE for key, at in resources if parts[at]}

    def count(self, unix_time: float) -> None:
        """Bring the averages up to this time, and pass them on to the shares once a step."""
        if not (self._half_life and self._fair_share.queues.tree.by_name):
            return
        self._fair_share.refresh()
        self._grow()
        totals = self._fair_share.totals[:, None]
        present = np.minimum(self._usage.matrix[BOUND] / np.maximum(totals, 1), totals > 0)
        elapsed = np.maximum(np.nan_to_num(unix_time - self._counted_at), 0)
        self._parts = present + (self._parts - present) * 0.5 ** (elapsed / self._half_life)
        self._counted_at[:] = unix_time
        if unix_time >= self._apply_at:
            self._apply_at = unix_time + self.step_seconds
            self._usage.matrix[PAST_USAGE] = self._parts * USAGE_SCALE
            self._fair_share.forget_shares()

    def _grow(self) -> None:
        resources, rows = np.subtract(self._usage.matrix.shape[1:], self._parts.shape)
        if resources or rows:
            self._parts = grown(self._parts, resources, rows)
            self._counted_at = np.pad(self._counted_at, (0, rows), constant_values=np.nan)
