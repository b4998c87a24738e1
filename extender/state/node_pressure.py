"""What is remembered of the nodes under pressure, and of the workloads that caused it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from extender.index.node_table import NodeTable
from extender.state.timers import doubled

_MAX_BACKOFF_SECONDS = 6 * 3600


@dataclass(slots=True)
class PressureState:
    """One spell of pressure on a node, from its start until the node lends again."""

    present: frozenset[str]
    """The UIDs that were on the node at the start."""
    note: str = ""
    """Why batch pods are not evicted."""


class OveruseBackoff(NamedTuple):
    """A wait for the pods of a controller, one of which used far more than it requested."""

    until: float
    attempts: int


class NodePressure:
    """The state of `engine/evict/node_pressure.py`."""

    def __init__(self, table: NodeTable, backoff_seconds: float) -> None:
        self.by_row = table.new_column(None, np.object_)
        self.due_at = table.new_column(0, np.float64)
        self.backoffs: dict[str, OveruseBackoff] = {}
        """By a controller's UID."""
        self._backoff_seconds = backoff_seconds

    def note_overuse(self, owner: str, now: float) -> None:
        until, attempts = self.backoffs.get(owner, (0, 0))
        if owner and now >= until:
            seconds = doubled(self._backoff_seconds, attempts, _MAX_BACKOFF_SECONDS)
            self.backoffs[owner] = OveruseBackoff(now + seconds, attempts + 1)

    def forget_old(self, now: float) -> None:
        kept = self.backoffs.items()
        self.backoffs = {uid: each for uid, each in kept if now < each.until + _MAX_BACKOFF_SECONDS}
