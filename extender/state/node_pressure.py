"""What is remembered of the nodes under pressure, and of the workloads that caused it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from extender.index.node_table import NodeTable

_MAX_PAUSE_SECONDS = 6 * 3600


@dataclass(slots=True)
class PressureState:
    """Lasts from a node's first pressure until it lends again."""

    found: frozenset[str]
    """The UIDs that were there."""
    note: str = ""
    """Why batch pods stay."""


class OveruseBackoff(NamedTuple):
    """The controller's other pods would only overrun another node, so they wait until then."""

    until: float
    attempts: int


class NodePressure:
    def __init__(self, table: NodeTable, pause_seconds: float) -> None:
        self.by_row = table.new_column(None, np.object_)
        self.due_at = table.new_column(0, np.float64)
        self.overruns: dict[str, OveruseBackoff] = {}
        """By a controller's UID."""
        self._pause_seconds = pause_seconds

    def note_overrun(self, owner: str, now: float) -> None:
        until, attempts = self.overruns.get(owner, (0, 0))
        if owner and now >= until:
            seconds = min(self._pause_seconds * 2 ** min(attempts, 16), _MAX_PAUSE_SECONDS)
            self.overruns[owner] = OveruseBackoff(now + seconds, attempts + 1)

    def forget_old(self, now: float) -> None:
        kept = self.overruns.items()
        self.overruns = {uid: each for uid, each in kept if now < each.until + _MAX_PAUSE_SECONDS}
