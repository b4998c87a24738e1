"""What is remembered of each node from its first pressure until it lends again."""

from dataclasses import dataclass, field

import numpy as np

from extender.index.table import Table
from extender.signals.readings import Floats


@dataclass(slots=True)
class Strain:
    found: frozenset[str]
    """The UIDs that were there."""
    freed: dict[str, Floats] = field(default_factory=dict)
    """By UID: what the pods that are leaving use, for as long as readings may include it."""
    gone_at: dict[str, float] = field(default_factory=dict)
    looked_at: float = 0
    note: str = ""
    """Why batch pods stay."""


class Strains:
    def __init__(self, table: Table) -> None:
        self.by_row = table.new_column(None, np.object_)
        self.due_at = table.new_column(0, np.float64)
