"""When a waiting job is expected to start."""

import math
from enum import Flag, auto
from typing import NamedTuple


class Basis(Flag):
    """What an estimate rests on, besides the rules and their timers."""

    STATED = auto()
    """The run times that jobs state."""
    LEARNT = auto()
    """The run times of jobs that have ended."""
    ARRIVALS = auto()
    WAITS = auto()


class StartEstimate(NamedTuple):
    """A range of Unix times, and its middle. A time that cannot be told is infinite."""

    made_at: float
    earliest: float = math.inf
    middle: float = math.inf
    latest: float = math.inf
    basis: Basis = Basis(0)
    looked_until: float = 0
    """Without a middle: how far ahead Berth looked. 0 if it lacks run times to go by."""

    @property
    def is_known(self) -> bool:
        return self.middle < math.inf
