"""What is remembered of the nodes under pressure, and of the workloads that caused it."""

from dataclasses import dataclass

import numpy as np

from extender.engine.backlog import Backoff
from extender.index.table import Table
from extender.model.pod import Pod
from extender.model.refusal import Obstacle, Refusal

_MAX_PAUSE_SECONDS = 6 * 3600
_OVERRAN = Obstacle(Refusal.BACKED_OFF, "a pod of its controller used far more than it requested")


@dataclass(slots=True)
class Strain:
    """Lasts from a node's first pressure until it lends again."""

    found: frozenset[str]
    """The UIDs that were there."""
    note: str = ""
    """Why batch pods stay."""


class Strains:
    def __init__(self, table: Table) -> None:
        self.by_row = table.new_column(None, np.object_)
        self.due_at = table.new_column(0, np.float64)
        self.overruns: dict[str, Backoff] = {}
        """By a controller's UID: its new pods would only overrun another node, so they wait."""

    def note_overrun(self, pod: Pod, seconds: float, now: float) -> None:
        last = self.overruns.get(pod.tenure.owner)
        if pod.tenure.owner and not (last and now < last.until):
            strikes = last.strikes if last else 0
            until = now + min(seconds * 2 ** min(strikes, 16), _MAX_PAUSE_SECONDS)
            self.overruns[pod.tenure.owner] = Backoff(until, strikes + 1, _OVERRAN)

    def forget_old(self, now: float) -> None:
        kept = self.overruns.items()
        self.overruns = {uid: each for uid, each in kept if now < each.until + _MAX_PAUSE_SECONDS}
