"""How much of the cluster each queue has used, with the past counting less and less."""

from typing import NamedTuple

import numpy as np

from extender.index.node_table import grown
from extender.kernels.fair_share import USAGE_SCALE
from extender.kernels.queue_usage import BOUND, PAST_USAGE
from extender.queues.fair_share import FairShare

_STEPS_PER_HALF_LIFE = 24
"""Shares follow usage in steps. Otherwise the last GPU would change hands again and again."""


class UsageRecord(NamedTuple):
    parts: dict[str, float]
    """From 0 to 1, by resource."""
    at: float
    """In Unix time."""


class PastUsage:
    def __init__(self, fair_share: FairShare, half_life_seconds: float) -> None:
        self._fair_share = fair_share
        self._usage = fair_share.queues.usage
        self._half_life = half_life_seconds
        self._parts = np.zeros((0, 0))
        self._counted_at = np.zeros(0)
        """By row. NaN for a queue that has no past."""
        self._apply_at = 0.0

    @property
    def step_seconds(self) -> float:
        return self._half_life / _STEPS_PER_HALF_LIFE

    def restore(self, name: str, record: UsageRecord | None) -> None:
        """Start a queue from what was stored. It is taken to have had since what it has now."""
        row = self._usage.row(name)
        parts = {self._usage.resource(k): v for k, v in (record.parts if record else {}).items()}
        self._grow()
        self._parts[:, row] = [parts.get(resource, 0) for resource in range(len(self._parts))]
        self._counted_at[row] = record.at if record else np.nan
        self._apply_at = 0

    def record(self, name: str) -> UsageRecord | None:
        row = self._usage.rows.get(name, len(self._counted_at))
        if row >= len(self._counted_at) or np.isnan(self._counted_at[row]):
            return None
        own = dict(enumerate(self._parts[:, row].tolist()))
        parts = {key: own[at] for key, at in self._usage.resources.items() if own.get(at)}
        return UsageRecord(parts, float(self._counted_at[row]))

    def forget(self, rows: list[int], resources: list[int]) -> None:
        """Clear what the books have freed."""
        self._grow()
        self._parts[:, rows] = self._parts[resources] = 0
        self._counted_at[rows] = np.nan

    def applied(self, name: str) -> dict[str, float]:
        """Return the parts that the shares rest on, which follow the record in steps."""
        parts = self._usage.matrix[PAST_USAGE, :, self._usage.row(name)].tolist()
        # The middle of a step survives being cut to a whole number again.
        resources = self._usage.resources.items()
        return {key: (parts[at] + 0.5) / USAGE_SCALE for key, at in resources if parts[at]}

    def count(self, unix_time: float) -> None:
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
