"""The bound on a victim search.

Effort is counted and not timed, so that the same cluster always gives the same victims.
"""

from collections.abc import Iterable

from extender.index.node_table import NodeTable
from extender.model.pod import Pod

_EFFORT, _EFFORT_PER_MEMBER = 1500, 120
_EFFORT_OF_CLUSTER_RULES = 4
"""How many times the usual effort a member gets, as each of its places may need a new scan."""


class Effort:
    """What one search has spent, in writes to the index or what takes as long."""

    def __init__(self, table: NodeTable, pods: Iterable[Pod], at_most: float, scale: int) -> None:
        """`scale` multiplies the part of the bound that does not grow with the preemptor."""
        members = sum(
            _EFFORT_OF_CLUSTER_RULES if pod.inter_pod or pod.volume_claims else 1 for pod in pods
        )
        self._bound = min(_EFFORT * scale + _EFFORT_PER_MEMBER * members, at_most)
        self._table, self._first_version, self._other = table, table.version, 0

    @property
    def spent(self) -> int:
        return self._other + self._table.version - self._first_version

    @property
    def exhausted(self) -> bool:
        return self.spent > self._bound

    def add(self, amount: int) -> None:
        """Count work other than writes, which count by themselves."""
        self._other += amount
